"""The shortest spec improves published models, and leaves them what they knew."""

import argparse
import json
import os
import random
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

from _harness import Row, expect, export, keel, run_cases, write_rows

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
PAIRS = 120
USUAL_RATES = (2e-5, 5e-5)

GOODS = ["lamp", "kettle", "bicycle", "jacket", "printer", "sofa", "camera", "tent", "violin"]
TOWNS = ["Lyon", "Porto", "Leeds", "Graz", "Turin", "Ghent", "Malmo", "Cork"]
TROUBLES = {
    "delivery": [
        "My {} has still not arrived.",
        "The courier left the {} at the wrong house.",
        "Tracking for the {} has not moved in a week.",
        "When will you ship the {}?",
    ],
    "billing": [
        "I was charged twice for the {}.",
        "The invoice for my {} shows the wrong price.",
        "Please refund what I paid for the {}.",
        "My card was declined when I bought the {}.",
    ],
    "repair": [
        "The {} broke after two days.",
        "There is a crack in my new {}.",
        "A part has fallen off the {}.",
        "My {} is damaged and needs mending.",
    ],
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="an override")
parser.add_argument("--text", type=Path, help="general text; default: from Python's manual")


def tickets(count: int, seed: int) -> list[Row]:
    draw = random.Random(seed)
    rows = []
    for _ in range(count):
        team, item, town = draw.choice(list(TROUBLES)), draw.choice(GOODS), draw.choice(TOWNS)
        opening = draw.choice(["", "Hello. ", "I am not happy. ", "Good morning, dear shop. "])
        text = f"{opening}{draw.choice(TROUBLES[team]).format(item)} I live in {town}."
        rows.append({"text": text, "label": team, "item": item, "town": town})
    return rows


def as_chat(row: Row) -> Row:
    answer = f"Ticket for the {row['label']} desk in {row['town']}, about one {row['item']}."
    turns = [("user", row["text"]), ("assistant", answer)]
    return {"messages": [{"role": role, "content": content} for role, content in turns]}


def fine_tune(run: Path, spec: Row, *overrides: str) -> tuple[Row, Row]:
    """The figures before and after."""
    file = run.with_suffix(".yaml")
    file.write_text(json.dumps(spec))
    places = [f"output.dir={run}", f"data.cache={run.parent / 'cache'}"]
    keel("train", file, "--ranks", 2, *places, *overrides)
    last = (run / "metrics.jsonl").read_text().splitlines()[-1]
    return json.loads((run / "baseline.json").read_text()), json.loads(last)


def check_chats(model: Row, scratch: Path) -> None:
    options = parser.parse_args()
    text = options.text.read_text() if options.text else topics["execmodel"]
    paragraphs = [" ".join(part.split()) for part in text[:4000].split("\n\n")]
    general = [{"text": paragraph} for paragraph in paragraphs if paragraph]
    valid = {"task": [as_chat(row) for row in tickets(16, 1)], "general": general}
    data = {
        "train": write_rows(scratch / "chats.jsonl", [as_chat(row) for row in tickets(160, 0)]),
        "valid": [
            {"name": name, "path": write_rows(scratch / f"{name}.jsonl", rows)}
            for name, rows in valid.items()
        ],
    }
    spec = {"model": model, "data": data, "train": {"batch": 8, "epochs": 1}}
    before, after = fine_tune(scratch / "run", spec, *options.set)
    for key in ("valid_loss/task", "valid_loss/general"):
        print(f"  {key}: {before[key]:.3f} before, {after[key]:.3f} after")
    expect("the task's loss over its first", after["valid_loss/task"] / before["valid_loss/task"], 0.5)
    exported = json.loads(keel("eval", export(scratch / "run"), scratch / "task.jsonl"))
    expect("the export's loss above the run's", exported["valid_loss"] - after["valid_loss/task"], 0.1)
    expect("the rise on general text", after["valid_loss/general"] - before["valid_loss/general"], 0.3)


def check_classifier(model: Row, scratch: Path) -> None:
    table = scratch / "tickets.csv"
    lines = [f'"{row["text"]}",{row["label"]}\n' for row in tickets(400, 2)]
    table.write_text("text,label\n" + "".join(lines))
    data = {"train": str(table), "valid": 0.2}
    spec = {"model": model, "data": data, "train": {"batch": 16, "epochs": 2}}

    def accuracy(name: str, *overrides: str) -> float:
        figure = float(fine_tune(scratch / name, spec, *overrides)[1]["valid_accuracy"])
        print(f"  accuracy, {name}: {figure:.3f}")
        return figure

    by_default = accuracy("default", *parser.parse_args().set)
    by_hand = max(accuracy(f"at {rate:f}".replace(".", "_"), f"optimizer.lr={rate}") for rate in USUAL_RATES)
    expect("the accuracy below that of a usual rate", by_hand - by_default, 0)
    expect("the share of wrong labels", 1 - by_default, 0.05)


def check_preferences(scratch: Path) -> None:
    """The chosen answer names the right desk, and the rejected one another."""
    draw = random.Random(0)

    def pair(row: Row) -> Row:
        wrong = row | {"label": draw.choice([team for team in TROUBLES if team != row["label"]])}
        return {"chosen": as_chat(row)["messages"], "rejected": as_chat(wrong)["messages"]}

    data = {"train": write_rows(scratch / "pairs.jsonl", [pair(row) for row in tickets(PAIRS, 3)]), "valid": 0.2}
    spec = {"model": {"from": CHAT_MODEL}, "data": data, "objective": "dpo", "train": {"batch": 8, "epochs": 1}}
    after = fine_tune(scratch / "run", spec, *parser.parse_args().set)[1]
    expect("the share of held-out pairs that are wrong", 1 - after["valid_rewards/accuracies"], 0.2)


def as_encoder_row(objective: str, row: Row) -> Row:
    if objective == "regression":
        return {"text": row["text"], "label": list(TROUBLES).index(row["label"]) + ("happy" in row["text"]) / 2}
    if objective == "multi_label":
        return {"text": row["text"], "labels": [row["label"], *["unhappy"] * ("happy" in row["text"])]}
    words = row["text"].replace(".", " .").replace("?", " ?").split()
    tags = {row["item"]: "B-ITEM", row["town"]: "B-TOWN"}
    return {"tokens": words, "tags": [tags.get(word, "O") for word in words]}


def check_encoder_task(objective: str, figure: str, scratch: Path) -> None:
    rows = write_rows(scratch / "rows.jsonl", [as_encoder_row(objective, row) for row in tickets(400, 2)])
    data = {"train": rows, "valid": 0.2}
    spec = {"model": {"from": ENCODER}, "data": data, "objective": objective, "train": {"batch": 8, "epochs": 2}}
    after = fine_tune(scratch / "run", spec, *parser.parse_args().set)[1]
    expect(f"{figure} below 1", 1 - after[figure], 0.1)


CASES: dict[str, Callable[[Path], None]] = {
    "dpo": check_preferences,
    "regression": partial(check_encoder_task, "regression", "valid_pearson"),
    "multi-label": partial(check_encoder_task, "multi_label", "valid_f1"),
    "tags": partial(check_encoder_task, "token_classification", "valid_f1"),
    "all-weights": partial(check_chats, {"from": CHAT_MODEL}),
    "lora": partial(check_chats, {"from": CHAT_MODEL, "lora": {}}),
    "classifier": partial(check_classifier, {"from": ENCODER}),
}

if __name__ == "__main__":
    # Keel downloads through this environment's `hf`.
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    sys.exit(run_cases(CASES, parser))
