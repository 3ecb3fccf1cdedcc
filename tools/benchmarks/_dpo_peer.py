"""A contender in TRL's DPOTrainer, which trains on one batch of pairs without end."""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import datasets
import peft
import torch
import transformers
import trl


class StepLog(transformers.TrainerCallback):  # type: ignore[misc]
    def __init__(self, file: Path) -> None:
        self._file = file
        self._began = 0.0

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self._began = time.perf_counter()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        with self._file.open("a") as steps:
            print(json.dumps({"seconds": time.perf_counter() - self._began}), file=steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spec", type=Path, help="unused")
    parser.add_argument("folder", type=Path, help="for metrics.jsonl")
    parser.add_argument("model")
    parser.add_argument("pairs", type=Path)
    parser.add_argument("way", choices=["default", "lean"])
    parser.add_argument("--lora-rank", type=int, default=0)
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    pairs = [json.loads(line) for line in options.pairs.read_text().splitlines()]
    lean = options.way == "lean"
    arguments = trl.DPOConfig(
        output_dir=str(options.folder),
        model_init_kwargs={"dtype": torch.float32},
        bf16=False,
        use_cpu=True,
        max_steps=1_000_000,
        per_device_train_batch_size=1 if lean else len(pairs),
        gradient_accumulation_steps=len(pairs) if lean else 1,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
        **({"precompute_ref_log_probs": True, "gradient_checkpointing": False} if lean else {}),
    )
    rank = options.lora_rank
    trl.DPOTrainer(
        model=options.model,
        args=arguments,
        train_dataset=datasets.Dataset.from_list(pairs),
        peft_config=peft.LoraConfig(r=rank, target_modules="all-linear") if rank else None,
        callbacks=[StepLog(options.folder / "metrics.jsonl")],
    ).train()


if __name__ == "__main__":
    main()
