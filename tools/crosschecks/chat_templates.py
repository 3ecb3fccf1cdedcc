"""Every chat template that TRL ships, with tools and reasoning: ids and masks against Transformers.

Under some of them, a marker in any field of a row has to be in the ids, or the row refused.
"""

import argparse
import csv
import datetime
import importlib.metadata
import itertools
import json
import re
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import pyarrow
import pyarrow.parquet
import transformers as hf
from _harness import ROOT, Failure, Row, keel, run_cases, write_rows, write_spec
from _marked_rows import MARKER, MarkedRows
from _texts import source_text
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

DATE = datetime.datetime(2031, 3, 9)
LEAST_SHARE_EQUAL = 0.95
SPECIAL = {"bos_token": "<bos>", "eos_token": "<eos>", "pad_token": "<pad>", "unk_token": "<unk>"}
TAG = re.compile(r"<[|｜][^<>\s'\"]+>|<\w+\|>|</?\w+_of_\w+>|\[/?[A-Z_]{4,}\]")
PRINTED_PART = re.compile("['\"]type['\"]")
TRACED = "smollm2 qwen2_5 qwen3 qwen3_coder llama3_1 gemma3 gemma4 gptoss glm4moe mistral_v3".split()
FORMS = {"messages": 12, "parts": 5, "completion": 4, "sharegpt": 4, "alpaca": 2}

# Only the assistant says "zebra", and only the others say "quince".
PARAMETERS = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "description": "The town, as in 'Zürich' <CH>"},
        "days": {"type": "integer", "description": "How far ahead", "default": 1},
        "units": {"type": "array", "items": {"type": "string", "enum": ["°C", "°F"]}},
    },
    "required": ["city"],
}
FORECAST = {"name": "forecast", "description": "A quince of a forecast", "parameters": PARAMETERS}
TOOLS = [{"type": "function", "function": FORECAST}]


def says(role: str, content: Any, **more: Any) -> Row:
    return {"role": role, "content": content, **more}


def call(number: int, **arguments: Any) -> Row:
    function = {"name": "forecast", "arguments": arguments}
    return {"id": f"call0000{number}", "type": "function", "function": function}


def result(number: int, content: str) -> Row:
    return says("tool", content, name="forecast", tool_call_id=f"call0000{number}")


def parts(text: str) -> list[Row]:
    return [{"type": "text", "text": text}]


ASK = says("user", 'Is "quince" a café?\n')
ANSWER = says("assistant", " No, zebra <3.\n\n1. It's ½ ")
THOUGHT = says("assistant", "A zebra.", reasoning_content="\nThe zebra, surely.\n")
ONE_CALL = [call(1, city='zebra "é"', days=2, units=["°C"], exact=True, within=1.5)]
TWO_CALLS = [call(1, city="zebra"), call(2, city="zebra\nhill", near={"lat": None})]
ROWS: dict[str, Row] = {
    "one exchange": {"messages": [ASK, ANSWER]},
    "system": {"messages": [says("system", " Be a quince. "), ASK, ANSWER, ASK, ANSWER]},
    "reasoning": {"messages": [ASK, THOUGHT, ASK, THOUGHT]},
    "reasoning in content": {
        "messages": [ASK, says("assistant", "<think>\nzebra\n</think>\n\nzebra")] * 2,
        "chat_template_kwargs": {"enable_thinking": False},
    },
    "tool call": {
        "tools": TOOLS,
        "messages": [ASK, says("assistant", "", tool_calls=ONE_CALL), result(1, "quince"), ANSWER],
    },
    "calls with reasoning": {
        "tools": TOOLS,
        "chat_template_kwargs": {"enable_thinking": True},
        "messages": [
            says("system", "quince"),
            ASK,
            says("assistant", None, thinking="zebra?", tool_calls=TWO_CALLS),
            result(1, '{"quince": 1}'),
            result(2, "quince"),
            THOUGHT,
            ASK,
            says("assistant", "zebra", tool_calls=[call(3)]),
        ],
    },
    "content lists": {
        "messages": [says("user", parts("quince ") * 2), says("assistant", parts("zebra ") * 2)] * 2
    },
}


def shipped_templates() -> dict[str, str]:
    folder = Path(str(importlib.metadata.distribution("trl").locate_file("trl/chat_templates")))
    return {file.stem: file.read_text() for file in sorted(folder.glob("*.jinja"))}


def make_tokenizer(templates: dict[str, str]) -> Any:
    """Its merges cross the edges of turns, and the templates' tags are special tokens."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=800, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator([source_text()[:50_000], json.dumps(ROWS) * 20], trainer)
    tokenizer.add_special_tokens(sorted(set(TAG.findall("".join(templates.values())))))
    return hf.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **SPECIAL)


def reference(tokenizer: Any, template: str, row: Row) -> Row | None:
    """None if Transformers refuses the row, or shows nothing of its answers."""
    try:
        encoded: Row = tokenizer.apply_chat_template(
            row["messages"],
            tools=row.get("tools"),
            chat_template=template,
            return_assistant_tokens_mask="endgeneration" in template,
            **row.get("chat_template_kwargs", {}),
        )
    except Exception:  # whatever Python raises inside a template
        return None
    return encoded if "zebra" in tokenizer.decode(encoded["input_ids"]) else None


def with_parts_joined(row: Row, wrap: Callable[[str], Any]) -> Row:
    texts = ["".join(part["text"] for part in m["content"]) for m in row["messages"]]
    return {"messages": [says(m["role"], wrap(t)) for m, t in zip(row["messages"], texts, strict=True)]}


def expectation(tokenizer: Any, template: str, key: str) -> Row | None:
    """Keel joins parts where the template would drop some, or print them as Python does."""
    row = ROWS[key]
    if key != "content lists":
        return reference(tokenizer, template, row)
    for wording in (row, with_parts_joined(row, str), with_parts_joined(row, parts)):
        encoded = reference(tokenizer, template, wording)
        text = tokenizer.decode(encoded["input_ids"]) if encoded else ""
        if text.count("zebra") == text.count("quince") == 4 and not PRINTED_PART.search(text):
            return encoded
    return None


def difference(tokenizer: Any, ours: Row, theirs: Row) -> str | None:
    if ours["input_ids"] != theirs["input_ids"]:
        return "the ids differ"
    counted = [int(label != -100) for label in ours["labels"]]
    if "assistant_masks" in theirs:
        return None if counted[1:] == theirs["assistant_masks"][1:] else "the masks differ"
    for counts, run in itertools.groupby(zip(counted, ours["input_ids"], strict=True), lambda x: x[0]):
        text = tokenizer.decode([token for _, token in run])
        if ("quince" if counts else "zebra") in text:
            return f"{text!r} {'counts' if counts else 'does not count'}"
    return None


def write_as(file: Path, rows: list[Row]) -> str:
    """Parquet and CSV give each row the columns of all."""
    columns = list(dict.fromkeys(name for row in rows for name in row))
    if file.suffix == ".jsonl":
        return write_rows(file, rows)
    if file.suffix == ".parquet":
        table = pyarrow.table({name: [row.get(name) for row in rows] for name in columns})
        pyarrow.parquet.write_table(table, file)
        return str(file)
    with file.open("w", newline="") as out:
        writer = csv.DictWriter(out, columns, delimiter="," if file.suffix == ".csv" else "\t")
        writer.writeheader()
        for row in rows:
            writer.writerow({k: v if isinstance(v, str) else json.dumps(v) for k, v in row.items()})
    return str(file)


def preview(scratch: Path, rows: list[Row], ending: str = "jsonl", **more: Any) -> list[Row]:
    data = {"train": write_as(scratch / f"rows.{ending}", rows), "seq_len": 16384, **more}
    spec = {
        "model": {"from": "llama", "with": {"layers": 1, "hidden": 16, "heads": 2}},
        "data": data | {"tokenizer": str(scratch / "tokenizer"), "date": f"{DATE:%Y-%m-%d}"},
        "train": {"batch": 1, "steps": 1},
    }
    shown = keel("preview", write_spec(scratch / "run", spec), "--rows", len(rows), "--json")
    return [json.loads(line) for line in shown.splitlines()]


def check(scratch: Path) -> None:
    templates = shipped_templates()
    tokenizer = make_tokenizer(templates)
    tokenizer.save_pretrained(scratch / "tokenizer")
    tally: Counter[str] = Counter()
    for name, template in templates.items():
        expected = {key: expectation(tokenizer, template, key) for key in ROWS}
        taken = {key: encoded for key, encoded in expected.items() if encoded}
        if not taken:
            raise Failure(f"Transformers takes no row under {name}")
        (scratch / "tokenizer/chat_template.jinja").write_text(template)
        try:
            examples = preview(scratch, [ROWS[key] for key in taken], ignore=["*"])
        except Failure as cause:
            print(f"  {name}: {cause}")
            tally["refused"] += 1
            continue
        faults = [
            f"  {name}, {key}: {fault}"
            for (key, theirs), ours in zip(taken.items(), examples, strict=True)
            if (fault := difference(tokenizer, ours, theirs))
        ]
        print(*faults, sep="\n", end="\n" if faults else "", flush=True)
        tally["different" if faults else "equal"] += 1
        tally["rows"] += len(taken)
        tally["masks"] += sum("assistant_masks" in encoded for encoded in taken.values())
    print(
        f"  of {len(templates)} templates, {tally['equal']} agree, {tally['refused']} are refused and "
        f"{tally['different']} differ; on {tally['rows']} rows, {tally['masks']} with generation blocks"
    )
    if tally["different"] or tally["equal"] < LEAST_SHARE_EQUAL * max(len(templates), 1):
        raise Failure("too few templates agree")


def loses_nothing(tokenizer: Any, template: str, row: Row) -> bool:
    """Whether Transformers shows all of a row that has only messages and tools."""
    if row.keys() - {"messages", "tools"} or '"image"' in json.dumps(row):
        return False
    try:
        text = tokenizer.apply_chat_template(
            row["messages"], tools=row.get("tools"), chat_template=template, tokenize=False
        )
    except Exception:  # whatever Python raises inside a template
        return False
    # A call's name and keys are in the tools too, but its values are nowhere else.
    return set(MARKER.findall(json.dumps(row))) <= set(MARKER.findall(text))


def check_markers(scratch: Path) -> None:
    templates = {name: text for name, text in shipped_templates().items() if name in TRACED}
    tokenizer = make_tokenizer(templates)
    tokenizer.save_pretrained(scratch / "tokenizer")
    endings = ["csv", "tsv"]
    if (ROOT / "build/core/libkeel-parquet.so").exists():
        endings.append("parquet")
    source = MarkedRows(seed=1)
    tally: Counter[str] = Counter()
    for (name, template), (form, count) in itertools.product(templates.items(), FORMS.items()):
        (scratch / "tokenizer/chat_template.jinja").write_text(template)
        taken, examples = [], []
        for row in (source.row(form) for _ in range(count)):
            try:
                (example,) = preview(scratch, [row])
            except Failure as cause:
                if "ended with 2" not in str(cause) or loses_nothing(tokenizer, template, row):
                    raise Failure(f"{name} should take {row}: {cause}") from None
                tally["refused"] += 1
                continue
            markers = set(MARKER.findall(json.dumps(row)))
            if lost := markers - set(MARKER.findall(tokenizer.decode(example["input_ids"]))):
                raise Failure(f"{name} loses {lost} of {row}")
            tally.update(taken=1, markers=len(markers))
            taken.append(row)
            examples.append(example)
        for ending in endings if taken else []:
            if preview(scratch, taken, ending) != examples:
                raise Failure(f"under {name}, {form} rows differ as {ending}")
    print(
        f"  under {len(templates)} templates, {tally['refused']} rows are refused, and "
        f"{tally['taken']} keep all {tally['markers']} markers, also as {', '.join(endings)}"
    )
    if tally["taken"] < tally["refused"]:
        raise Failure("too few rows are taken")


if __name__ == "__main__":
    clock = mock.Mock(now=lambda: DATE)
    with mock.patch("transformers.utils.chat_template_utils.datetime", clock):
        cases = {"trl": check, "markers": check_markers}
        sys.exit(run_cases(cases, argparse.ArgumentParser(description=__doc__)))
