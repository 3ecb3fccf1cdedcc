"""Compares token ids and chat formats with the reference tokenizers."""

import json
import random
from pathlib import Path
from typing import Any

import numpy as np
from _harness import ROOT, Failure, Row, expect, keel, write_rows, write_spec
from tokenizers import Tokenizer

FRAGMENTS = [
    *"the Quick brown fox don't I'LL we've 'tis it’s U.S.A. naïve İstanbul STRAẞE ǅ ſ ﬁn".split(),
    *"e\u0301 a\u0323\u0307 \u212b Привет ΟΔΟΣ γειά שלום مَرْحَبًا नमस्ते ไทย 한국어 \u1112\u1161\u11ab".split(),
    *"日本語のテキスト 中文，标点。 𠀀 ｶﾀｶﾅ ＡＢＣ".split(),
    *"😀 👩\u200d👩\u200d👧 👍🏽 🇫🇷 ❤\ufe0f ©™€ ∑≠ — … «a» ¿¡".split(),
    *"0 12 345 6789 3.14159 1,000,000 1e-4 ٣٤٥ ²³ ½ Ⅷ ①".split(),
    *'x+=1; a->b[i]&&c #include<x> "q\\n" __init__ https://a.example/b?c=d ## `$^|~'.split(),
    *[" ", "  ", "     ", "\t", "\n", "\n\n", "\r\n", "\r", " \n ", "\x0b", "\x0c", "\x1c", "\x85"],
    *["\xa0", "\u1680", "\u180e", "\u2003", "\u200b", "\u2028", "\u3000", "\ufeff", "\xad"],
    *["\x00", "\x04", "\x7f", "\ufffd", "\ue000", "z" * 101, "=" * 70],
    *["<|endoftext|>", "<|im_start|>", "<|im_end", "<|eot_id|>", "[MASK]", "[mask]", "<tag>"],
]

CONVERSATIONS = [
    [("user", "What is 2 + 2?"), ("assistant", "It is 4.")],
    [
        ("system", " Be brief. "),
        ("user", "Café?\n"),
        ("assistant", "Oui, merci "),
        ("user", "Sugar?"),
        ("assistant", "No."),
    ],
]


def odd_text(fragments: int) -> str:
    draw = random.Random(0)
    parts = draw.choices(FRAGMENTS, k=fragments)
    return "\n" + "".join(draw.choice(["", " "]) + part for part in parts)


def source_text() -> str:
    files = [*sorted(ROOT.glob("core/data/**/*.?pp")), *sorted(ROOT.glob("docs/*.md"))]
    return "".join(file.read_text() for file in files)


def check_ids(tokenizer: Path, texts: dict[str, str], scratch: Path) -> None:
    reference = Tokenizer.from_file(str(tokenizer))
    for name, text in texts.items():
        (scratch / "text.txt").write_bytes(text.encode())
        keel("tokenize", tokenizer, scratch / "text.txt", "-o", scratch / "ids.npy")
        ours = np.load(scratch / "ids.npy").tolist()
        theirs = reference.encode(text, add_special_tokens=False)
        if ours != theirs.ids:
            pairs = enumerate(zip(ours, theirs.ids, strict=False))
            at = next((i for i, (a, b) in pairs if a != b), min(len(ours), len(theirs)) - 1)
            start = theirs.offsets[at][0]
            raise Failure(f"{name}: token {at} differs, at {text[start : start + 20]!r}")
        print(f"  ids of {name}: all {len(ours):,} equal", flush=True)


def chat_row(tokenizer: Any, messages: list[Row], end_of_turn: str) -> Row:
    """The template's ids, with labels from each of the assistant's headers to its turn's end."""

    def ids_of(turns: list[Row], open_answer: bool) -> list[int]:
        return tokenizer.apply_chat_template(
            turns, add_generation_prompt=open_answer, return_dict=False
        )

    ids = ids_of(messages, False)
    labels = [-100] * len(ids)
    for turn, message in enumerate(messages):
        if message["role"] == "assistant":
            first = len(ids_of(messages[:turn], True))
            last = ids.index(tokenizer.convert_tokens_to_ids(end_of_turn), first) + 1
            labels[first:last] = ids[first:last]
    return {"input_ids": ids, "labels": labels}


def check_chat(folder: Path, tokenizer: Any, end_of_turn: str, scratch: Path) -> None:
    """Keel's loss on the messages is exactly its loss on the reference's ids."""
    chats = [[{"role": role, "content": text} for role, text in turns] for turns in CONVERSATIONS]
    expected = [chat_row(tokenizer, messages, end_of_turn) for messages in chats]
    losses = []
    for rows in (expected, [{"messages": messages} for messages in chats]):
        file = write_rows(scratch / "chat.jsonl", rows)
        length = max(len(row["input_ids"]) for row in expected)
        spec = {
            "model": {"from": str(folder)},
            "data": {"train": file, "valid": file, "seq_len": length},
            "train": {"batch": len(rows), "steps": 1},
        }
        losses.append(json.loads(keel("eval", write_spec(scratch / "chat", spec)))["valid_loss"])
    expect("loss on messages against the template's ids", abs(losses[0] - losses[1]), 0)
