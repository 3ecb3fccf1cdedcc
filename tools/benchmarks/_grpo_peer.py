"""A contender in TRL's GRPOTrainer, which trains on one batch of prompts without end."""

import argparse
import json
from pathlib import Path
from typing import Any

import datasets
import peft
import torch
import trl
from _dpo_peer import StepLog


def length(completions: list[Any], **_: Any) -> list[float]:
    return [len(turns[0]["content"]) / 1000 for turns in completions]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spec", type=Path, help="unused")
    parser.add_argument("folder", type=Path, help="for metrics.jsonl")
    parser.add_argument("model")
    parser.add_argument("prompts", type=Path)
    parser.add_argument("--samples", type=int, required=True)
    parser.add_argument("--max-tokens", type=int, required=True)
    parser.add_argument("--lora-rank", type=int, default=0)
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    prompts = [json.loads(line) for line in options.prompts.read_text().splitlines()]
    arguments = trl.GRPOConfig(
        output_dir=str(options.folder),
        model_init_kwargs={"dtype": torch.float32},
        bf16=False,
        use_cpu=True,
        max_steps=1_000_000,
        num_generations=options.samples,
        max_completion_length=options.max_tokens,
        per_device_train_batch_size=options.samples,
        gradient_accumulation_steps=len(prompts),
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    rank = options.lora_rank
    trl.GRPOTrainer(
        model=options.model,
        reward_funcs=length,
        args=arguments,
        train_dataset=datasets.Dataset.from_list(prompts),
        peft_config=peft.LoraConfig(r=rank, target_modules="all-linear") if rank else None,
        callbacks=[StepLog(options.folder / "metrics.jsonl")],
    ).train()


if __name__ == "__main__":
    main()
