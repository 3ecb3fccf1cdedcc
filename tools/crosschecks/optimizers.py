"""Twenty steps of each optimizer on a small Llama, against PyTorch's optimizers."""

import argparse
import random
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from _harness import Row, expect, export, run_cases, train
from _models import BATCH, Subject, causal_row, loss_of

STEPS = 20
VOCAB = 61
DECAY = 0.1
CLIP = 1.0


def small_llama(scratch: Path) -> Subject:
    """It has no key bias, whose gradient is all rounding and which Adam would magnify."""
    torch.manual_seed(0)
    config = hf.LlamaConfig(
        vocab_size=VOCAB,
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=2,
        num_attention_heads=2,
        mlp_bias=True,
        initializer_range=0.1,
    )
    hf.LlamaForCausalLM(config).save_pretrained(scratch / "base")
    draw = random.Random(0)
    rows = [causal_row(draw.choices(range(VOCAB), k=32)) for _ in range(STEPS * BATCH)]
    return Subject(scratch / "base", hf.LlamaForCausalLM, rows)


def check(name: str, theirs: Callable[..., Any], options: Row, scratch: Path) -> None:
    subject = small_llama(scratch)
    settings = {"name": name, "weight_decay": DECAY, "clip_norm": CLIP, **options}
    metrics = train(scratch / "run", subject.spec(scratch, STEPS, settings))
    ours = dict(subject.load(export(scratch / "run")).named_parameters())

    model = subject.load(subject.folder)
    first = {key: p.detach().clone() for key, p in model.named_parameters()}
    groups = [{"params": [p], "weight_decay": DECAY * (p.dim() > 1)} for p in model.parameters()]
    optimizer = theirs(groups, **options)
    norm_errors = []
    for step in range(STEPS):
        optimizer.zero_grad()
        loss_of(model, subject.rows[step * BATCH : (step + 1) * BATCH]).backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP).item()
        norm_errors.append(abs(metrics[step]["grad_norm"] / norm - 1))
        optimizer.step()
    expect("gradient norms", max(norm_errors), 1e-4)

    errors = {
        key: ((ours[key] - p).norm() / (p - first[key]).norm()).item()
        for key, p in model.named_parameters()
    }
    worst = max(errors, key=lambda key: errors[key])
    expect(f"worst of {len(errors)} changes of weights, {worst}", errors[worst], 1e-4)


# PyTorch runs Muon in bf16, so only the test suite's fp64 reference checks that.
CASES: dict[str, Callable[[Path], None]] = {
    "sgd": partial(check, "sgd", torch.optim.SGD, {"lr": 0.5}),
    "momentum": partial(check, "momentum", torch.optim.SGD, {"lr": 0.1, "momentum": 0.9}),
    "nesterov": partial(
        check, "momentum", torch.optim.SGD, {"lr": 0.1, "momentum": 0.8, "nesterov": True}
    ),
    "adam": partial(check, "adam", torch.optim.Adam, {"lr": 0.002}),
    "adamw": partial(check, "adamw", torch.optim.AdamW, {"lr": 0.002}),
    "adamw-options": partial(
        check, "adamw", torch.optim.AdamW, {"lr": 0.002, "betas": (0.8, 0.95), "eps": 1e-4}
    ),
}

if __name__ == "__main__":
    torch.set_num_threads(1)  # the model is too small to share
    sys.exit(run_cases(CASES, argparse.ArgumentParser(description=__doc__)))
