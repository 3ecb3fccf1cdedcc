"""GRPO gives TRL's prompts, advantages, loss, metrics and gradients, on the completions that Keel drew."""

import argparse
import json
import logging
import runpy
import sys
import warnings
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import datasets
import tokenizers
import torch
import transformers
import trl
from _harness import Failure, Row, expect, export, run_cases, train, write_rows
from _models import LONG_STEP, expect_gradients

SAMPLES = 4
MAX_TOKENS = 9
PROMPTS = ["a", "b cd", "dd a b cab", "cc", "b cd a"]
TEMPLATE = (
    "{% for m in messages %}{{ '<turn>' + m.content + '<end>' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<turn> ' }}{% endif %}"
)
REWARD = """
import json, sys

def score(text, goal):
    return None if goal is None or text.startswith("b") else -abs(text.count("a") - goal)

if __name__ == "__main__":
    for line in map(json.loads, sys.stdin):
        print(json.dumps(score(line["completion"], line["row"]["goal"])))
"""


@dataclass
class Case:
    options: Row = field(default_factory=dict)
    chats: bool = False
    mixture: bool = False
    by_length: bool = False  # whether a second reward scores what the first does not


def make_model(folder: Path, seed: int, mixture: bool) -> Path:
    """With so few tokens, completions end at any length."""
    vocabulary = {token: number for number, token in enumerate(["<turn>", "<end>", *"abcde "])}
    letters = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    letters.decoder = tokenizers.decoders.Fuse()
    letters.add_special_tokens(["<turn>", "<end>"])
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=letters, pad_token="<end>", eos_token="<end>", chat_template=TEMPLATE
    ).save_pretrained(folder)
    family = transformers.MixtralConfig if mixture else transformers.LlamaConfig
    config = family(
        vocab_size=len(vocabulary),
        hidden_size=16,
        intermediate_size=24,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=1,
        initializer_range=0.2,
        bos_token_id=None,
        eos_token_id=vocabulary["<end>"],
        **({"num_local_experts": 4, "router_aux_loss_coef": 0.0} if mixture else {}),
    )
    torch.manual_seed(seed)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return folder


def trainer_for(case: Case, start: Path, rows: list[Row], rollouts: list[Row], script: Path) -> Any:
    score = runpy.run_path(str(script))["score"]

    def command(completions: list[Any], goal: list[int | None], **_: Any) -> list[float | None]:
        texts = [each[0]["content"] if case.chats else each for each in completions]
        return [score(*pair) for pair in zip(texts, goal, strict=True)]

    def length(completion_ids: list[list[int]], **_: Any) -> list[float]:
        return [min(len(ids), 4) / max(len(ids), 4) for ids in completion_ids]

    def replay(prompts: list[Any], trainer: Any) -> Row:
        return {key: [each[key] for each in rollouts] for key in ("completion_ids", "logprobs")} | {
            "prompt_ids": trainer._tokenize_prompts(prompts)[0]
        }

    arguments = trl.GRPOConfig(
        output_dir=str(start.parent / "trl"),
        bf16=False,
        use_cpu=True,
        report_to=[],
        per_device_train_batch_size=len(rollouts),
        num_generations=SAMPLES,
        max_completion_length=MAX_TOKENS,
        reward_weights=[1.0, 0.5][: 1 + case.by_length],
        router_aux_loss_coef=0.0,
        **{"loss_type" if key == "loss" else key: value for key, value in case.options.items()},
        **({"epsilon_high": 5.0} if case.options.get("loss") == "cispo" else {}),
    )
    return trl.GRPOTrainer(
        model=str(start),
        args=arguments,
        reward_funcs=[command, length][: 1 + case.by_length],
        train_dataset=datasets.Dataset.from_list(rows),
        rollout_func=replay,
    )


def check(case: Case, scratch: Path) -> None:
    load = transformers.AutoModelForCausalLM.from_pretrained
    start = make_model(scratch / "start", 1, case.mixture)
    other = make_model(scratch / "other", 2, case.mixture) if "beta" in case.options else None
    rows: list[Row] = [
        {"prompt": [{"role": "user", "content": text}] if case.chats else text, "goal": [0, 1, None][index % 3]}
        for index, text in enumerate(PROMPTS)
    ]
    script = scratch / "reward.py"
    script.write_text(REWARD)
    rewards = [{"command": [sys.executable, "-S", script.name]}, {"name": "length", "target": 4, "weight": 0.5}]
    objective = {
        "name": "grpo",
        "samples": SAMPLES,
        "max_tokens": MAX_TOKENS,
        "rewards": rewards[: 1 + case.by_length],
        "reference": other and str(other),
    }
    run = scratch / "run"
    spec = {
        "model": {"from": str(start)},
        "data": {"train": write_rows(scratch / "rows.jsonl", rows)},
        "objective": objective | case.options,
        "train": {"batch": len(rows), "micro_batch": 2, "steps": 1},
        "optimizer": {"name": "sgd", "lr": LONG_STEP},
    }
    logged = train(run, spec)[0]
    rollouts = [json.loads(line) for line in (run / "rollouts.jsonl").read_text().splitlines()]
    if not 0 < logged["completions/clipped_ratio"] < 1:
        raise Failure("some completions should end, and some run to the limit")
    expect("logprob_mismatch", logged["logprob_mismatch"], 0)

    trainer = trainer_for(case, start, rows, rollouts, script)
    if other:
        trainer.ref_model.load_state_dict(load(other).state_dict())
    trainer.model.train()
    trainer.current_gradient_accumulation_steps = 1
    batch = trainer._generate_and_score_completions([row for row in rows for _ in range(SAMPLES)])
    prompts = [ids[mask > 0].tolist() for ids, mask in zip(batch["prompt_ids"], batch["prompt_mask"], strict=True)]
    if prompts != [each["prompt_ids"] for each in rollouts]:
        raise Failure("the prompts' ids differ")
    advantages = torch.tensor([each["advantage"] for each in rollouts])
    expect("advantages", (advantages - batch["advantages"]).abs().max().item(), 1e-5)
    loss = trainer.compute_loss(trainer.model, batch)
    loss.backward()
    expect("loss", abs(logged["loss"] - loss.item()), 1e-5)
    theirs = trainer._metrics["train"]
    if case.options.get("scale_rewards") == "batch":
        del theirs["frac_reward_zero_std"]  # which TRL then takes from the batch, not the groups
    shared = [key for key in logged if key in theirs]
    if len(shared) < 10:
        raise Failure(f"only the metrics {shared} have TRL's names")
    errors = {key: abs(logged[key] - theirs[key][0]) for key in shared}
    worst = max(errors, key=lambda key: errors[key])
    expect(f"worst of {len(shared)} metrics, {worst}", errors[worst], 1e-5)
    expect_gradients(trainer.model, load(export(run)))


CASES = {
    "dense": Case(),
    "mixture": Case({"temperature": 0.8}, chats=True, mixture=True, by_length=True),
    "kl": Case({"loss": "grpo", "beta": 0.3, "temperature": 1.3}, chats=True, by_length=True),
    "dr_grpo": Case({"loss": "dr_grpo", "scale_rewards": "none"}),
    "bnpo": Case({"loss": "bnpo", "scale_rewards": "batch", "mask_truncated_completions": True}),
    "cispo": Case({"loss": "cispo"}),
    "sapo": Case({"loss": "sapo", "mask_truncated_completions": True}),
    "luspo": Case({"loss": "luspo"}, by_length=True),
}

if __name__ == "__main__":
    torch.set_num_threads(1)  # the models are too small to share
    datasets.disable_progress_bars()
    warnings.simplefilter("ignore")  # that rollout_func is experimental
    logging.disable(logging.WARNING)  # that no reward has scored some completion
    cases = {name: partial(check, case) for name, case in CASES.items()}
    sys.exit(run_cases(cases, argparse.ArgumentParser(description=__doc__)))
