"""Tags, regression and multiple labels give Transformers' losses, gradients and predictions."""

import argparse
import json
import random
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from _harness import Failure, Row, expect, export, keel, run_cases, train, write_rows
from _models import LONG_STEP, expect_gradients

WORDS = "Anna went to Paris with the unbelievable Dr. O'Neil , naïve 東京 .".split()
TAGS = ["B-LOC", "B-PER", "I-LOC", "I-PER", "O"]
TOPICS = ["art", "food", "sport"]
ROWS = 24


def make_encoder(folder: Path, family: str) -> Path:
    pieces = tokenizers.BertWordPieceTokenizer()
    pieces.train_from_iterator([" ".join(WORDS)], 60, min_frequency=1, show_progress=False)
    tokenizer = transformers.BertTokenizer(vocab=pieces.get_vocab())
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(
        family,
        vocab_size=len(tokenizer),
        pad_token_id=0,
        hidden_dropout_prob=0,
        attention_probs_dropout_prob=0,
        initializer_range=0.3,
        **sizes,
    )
    torch.manual_seed(0)
    transformers.AutoModelForMaskedLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def rows_for(objective: str) -> list[Row]:
    draw = random.Random(0)
    rows: list[Row] = []
    for _ in range(ROWS):
        words = draw.choices(WORDS, k=draw.randint(1, 12))
        if objective == "token_classification":
            rows.append({"tokens": words, "ner_tags": draw.choices(TAGS, k=len(words))})
        elif objective == "regression":
            rows.append({"text": " ".join(words), "label": draw.uniform(-1, 3)})
        else:
            rows.append({"text": " ".join(words), "labels": draw.sample(TOPICS, draw.randint(0, 3))})
    return rows


def entities(tags: list[str]) -> set[tuple[int, int, str]]:
    """As conlleval finds them: I opens one too, after another type."""
    found: list[tuple[int, int, str]] = []
    for at, tag in enumerate(tags):
        if tag[0] == "I" and found and found[-1][1:] == (at, tag[2:]):
            found[-1] = (found[-1][0], at + 1, tag[2:])
        elif tag != "O":
            found.append((at, at + 1, tag[2:]))
    return set(found)


def f1(predicted: list[set[Any]], true: list[set[Any]]) -> float:
    hits = sum(len(one & other) for one, other in zip(predicted, true, strict=True))
    return 2 * hits / sum(map(len, predicted + true))


def tags_by(model: Any, tokenizer: Any, rows: list[Row]) -> tuple[Any, list[Any], Row]:
    """Like the next two: the loss, each row's prediction, and the metrics."""
    batch = tokenizer([row["tokens"] for row in rows], is_split_into_words=True, padding=True, return_tensors="pt")
    labels = torch.full_like(batch.input_ids, -100)
    for index, row in enumerate(rows):
        for word, tag in enumerate(row["ner_tags"]):
            labels[index, batch.word_ids(index).index(word)] = model.config.label2id[tag]
    output = model(**batch, labels=labels)
    best = output.logits.argmax(-1)
    tags = [[model.config.id2label[n] for n in best[i, labels[i] >= 0].tolist()] for i in range(len(rows))]
    true = [entities(row["ner_tags"]) for row in rows]
    return output.loss, tags, {"valid_f1": f1([entities(each) for each in tags], true)}


def numbers_by(model: Any, tokenizer: Any, rows: list[Row]) -> tuple[Any, list[Any], Row]:
    batch = tokenizer([row["text"] for row in rows], padding=True, return_tensors="pt")
    labels = torch.tensor([row["label"] for row in rows])
    output = model(**batch, labels=labels)
    pearson = torch.corrcoef(torch.stack([output.logits[:, 0], labels]))[0, 1].item()
    return output.loss, output.logits[:, 0].tolist(), {"valid_pearson": pearson}


def topics_by(model: Any, tokenizer: Any, rows: list[Row]) -> tuple[Any, list[Any], Row]:
    batch = tokenizer([row["text"] for row in rows], padding=True, return_tensors="pt")
    labels = torch.tensor([[float(topic in row["labels"]) for topic in TOPICS] for row in rows])
    output = model(**batch, labels=labels)
    names = model.config.id2label
    topics = [[names[n] for n, logit in enumerate(logits) if logit > 0] for logits in output.logits]
    metric = f1([set(each) for each in topics], [set(row["labels"]) for row in rows])
    return output.loss, topics, {"valid_f1": metric}


TASKS = {
    "token_classification": (transformers.AutoModelForTokenClassification, tags_by, "tags"),
    "regression": (transformers.AutoModelForSequenceClassification, numbers_by, "label"),
    "multi_label": (transformers.AutoModelForSequenceClassification, topics_by, "labels"),
}


def check(objective: str, family: str, scratch: Path) -> None:
    model_class, results_by, column = TASKS[objective]
    rows = rows_for(objective)
    file = write_rows(scratch / "rows.jsonl", rows)
    spec = {
        "model": {"from": str(make_encoder(scratch / "base", family))},
        "data": {"train": file, "valid": file},
        "objective": objective,
        "train": {"batch": ROWS, "micro_batch": 5, "steps": 1},
        "optimizer": {"name": "sgd", "lr": 0},
    }
    logged = train(scratch / "first", spec)[0]
    first = export(scratch / "first")
    model, report = model_class.from_pretrained(first, output_loading_info=True)
    if any(report.values()):
        raise Failure(f"Transformers loads the export with {report}")
    loss, predictions, metrics = results_by(model, transformers.AutoTokenizer.from_pretrained(first), rows)
    loss.backward()
    expect("loss", abs(logged["loss"] / loss.item() - 1), 1e-5)
    for name, value in metrics.items():
        expect(f"{name}, which is {value:.3f}", abs(logged[name] - value), 1e-4)
    own = [json.loads(line)[column] for line in keel("predict", first, file).splitlines()]
    errors = [abs(a - b) if isinstance(b, float) else a != b for a, b in zip(own, predictions, strict=True)]
    expect("predictions", max(errors), 1e-4)

    # The export says by itself what it is.
    again = {"model": {"from": str(first)}, "objective": None, "optimizer": {"name": "sgd", "lr": LONG_STEP}}
    train(scratch / "step", spec | again | {"data": {"train": file}})
    expect_gradients(model, model_class.from_pretrained(export(scratch / "step")))


if __name__ == "__main__":
    torch.set_num_threads(1)  # the models are too small to share
    cases: dict[str, Callable[[Path], None]] = {
        f"{task}-{family}": partial(check, task, family) for task in TASKS for family in ("bert", "roberta")
    }
    sys.exit(run_cases(cases, argparse.ArgumentParser(description=__doc__)))
