"""Losses with several terms, on ragged rows and several layouts, against PyTorch."""

import argparse
import json
import random
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from _harness import Row, expect, export, keel, run_cases, train, write_rows, write_spec
from safetensors.torch import load_file
from torch.nn import functional

VOCAB = 23
TAGS = 5
BATCH = 4
LONG_STEP = 2.0**16  # dwarfs the weights, so that the gradient can be read from one SGD step
LAYOUTS: list[tuple[int, Row]] = [
    (1, {}),
    (2, {"data": {"zero": 2}}),
    (2, {"tensor": {"degree": 2, "sequence": True}}),
    (2, {"pipeline": {"degree": 2}}),
]
Weights = dict[str, torch.Tensor]
Terms = dict[str, torch.Tensor]

BODY: Row = {
    "embed": {"op": "embedding", "in": "x", "rows": VOCAB, "features": 8, "init": {"normal": 1}},
    "mix": {"op": "linear", "in": "embed", "features": 8},
    "act": {"op": "tanh", "in": "mix"},
    "words": {"op": "linear", "in": "act", "features": VOCAB, "split": "vocab"},
    "capped": {"op": "soft_cap", "in": "words", "cap": 2},
    "tagger": {"op": "linear", "in": "act", "features": TAGS},
    "lm": {"op": "cross_entropy", "in": ["capped", "next"]},
    "tag": {"op": "cross_entropy", "in": ["tagger", "tags"]},
}


def parts_of(weights: Weights, rows: list[Row]) -> tuple[Terms, torch.Tensor, torch.Tensor]:
    """The two cross-entropies, and both heads' logits where the next token counts."""
    x, following, tags = (
        torch.tensor([value for row in rows for value in row[name]])
        for name in ("x", "next", "tags")
    )
    hidden = torch.tanh(weights["embed.weight"][x] @ weights["mix.weight"].T)
    words = 2 * torch.tanh(hidden @ weights["words.weight"].T / 2)
    tagger = hidden @ weights["tagger.weight"].T
    terms = {
        "lm": functional.cross_entropy(words, following),
        "tag": functional.cross_entropy(tagger, tags),
    }
    return terms, words[following != -100], tagger[following != -100]


def added(weights: Weights, rows: list[Row]) -> tuple[torch.Tensor, Terms]:
    terms, _, _ = parts_of(weights, rows)
    terms["half"] = 0.5 * terms.pop("tag")
    return terms["lm"] + terms["half"], terms


def weighted(weights: Weights, rows: list[Row]) -> tuple[torch.Tensor, Terms]:
    terms, words, _ = parts_of(weights, rows)
    terms["z"] = words.logsumexp(-1).square().mean()
    return terms["lm"] + 0.3 * terms["tag"] + 0.1 * terms["z"], terms


def composed(weights: Weights, rows: list[Row]) -> tuple[torch.Tensor, Terms]:
    terms, _, tagger = parts_of(weights, rows)
    odd = (tagger.softmax(-1).log() - tagger.detach()) / tagger.exp()
    terms["odd"] = odd.mean()
    return terms["lm"] + terms["tag"] - 0.2 * terms["odd"], terms


MODELS: dict[str, tuple[Row, Any, Callable[[Weights, list[Row]], tuple[torch.Tensor, Terms]]]] = {
    "added": (
        {
            "half": {"op": "scale", "in": "tag", "factor": 0.5},
            "both": {"op": "add", "in": ["lm", "half"]},
            "averaged": {"op": "mean", "in": "both"},
        },
        "averaged",
        added,
    ),
    "weighted": (
        {"lse": {"op": "logsumexp", "in": "capped"}, "z": {"op": "square", "in": "lse"}},
        {
            "lm": "lm",
            "tag": {"node": "tag", "weight": 0.3},
            "z": {"node": "z", "weight": 0.1, "count": "next"},
        },
        weighted,
    ),
    "composed": (
        {
            "shares": {"op": "softmax", "in": "tagger"},
            "logs": {"op": "log", "in": "shares"},
            "fixed": {"op": "stop_gradient", "in": "tagger"},
            "less": {"op": "subtract", "in": ["logs", "fixed"]},
            "raised": {"op": "exp", "in": "tagger"},
            "odd": {"op": "divide", "in": ["less", "raised"]},
        },
        {"lm": "lm", "tag": "tag", "odd": {"node": "odd", "weight": -0.2, "count": "next"}},
        composed,
    ),
}


def ragged_rows() -> list[Row]:
    draw = random.Random(0)

    def labels(classes: int, length: int, share: float) -> list[int]:
        return [draw.randrange(classes) if draw.random() < share else -100 for _ in range(length)]

    return [
        {
            "x": draw.choices(range(VOCAB), k=length),
            "next": labels(VOCAB, length, 0.8),
            "tags": labels(TAGS, length, 0.4),
        }
        for length in (9, 3, 12, 6)
    ]


def weights_of(run: Path) -> Weights:
    stored = load_file(export(run, "--plain") / "model.safetensors")
    return {name: tensor.double() for name, tensor in stored.items()}


def check(name: str, scratch: Path) -> None:
    nodes, loss, reference = MODELS[name]
    ids = {"dtype": "int32", "shape": ["batch", "seq"]}
    model = {
        "init": {"normal": 0.5},
        "inputs": {"x": ids, "next": ids, "tags": ids},
        "nodes": BODY | nodes,
        "loss": loss,
    }
    (scratch / "model.yaml").write_text(json.dumps(model))
    rows = ragged_rows()
    data = write_rows(scratch / "rows.jsonl", rows)

    def spec(length: int, rate: float, parallel: Row) -> Row:
        return {
            "model": {"from": str(scratch / "model.yaml")},
            "data": {"train": data, "valid": data, "seq_len": length},
            "train": {"batch": BATCH, "micro_batch": 1, "steps": 1},
            "optimizer": {"name": "sgd", "lr": rate},
            "parallel": parallel,
        }

    train(scratch / "first", spec(12, 0, {}))
    first = {key: weight.requires_grad_() for key, weight in weights_of(scratch / "first").items()}
    total, terms = reference(first, rows)
    total.backward()
    expected = {"loss": total.item()} | {f"loss_{key}": term.item() for key, term in terms.items()}
    evaluated = json.loads(keel("eval", write_spec(scratch / "first", spec(12, 0, {}))))
    expect("evaluation", max(abs(evaluated[f"valid_{k}"] - v) for k, v in expected.items()), 1e-5)

    for index, (ranks, parallel) in enumerate(LAYOUTS):
        for length in (12, 31):
            run = scratch / f"run-{index}-{length}"
            logged = train(run, spec(length, LONG_STEP, parallel), ranks)[0]
            stepped = weights_of(run)
            errors = [abs(logged[key] / value - 1) for key, value in expected.items()]
            for key, weight in first.items():
                gradient = (weight.detach() - stepped[key]) / LONG_STEP
                errors.append(((gradient - weight.grad).norm() / weight.grad.norm()).item())
            expect(f"terms and gradients at length {length} with {parallel}", max(errors), 1e-5)


if __name__ == "__main__":
    torch.set_num_threads(1)  # the models are too small to share
    cases: dict[str, Callable[[Path], None]] = {name: partial(check, name) for name in MODELS}
    sys.exit(run_cases(cases, argparse.ArgumentParser(description=__doc__)))
