"""Tokenizers with settings beside them, as folders and as exports, against AutoTokenizer."""

import argparse
import json
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import transformers as hf
from _harness import Failure, Row, export, keel, run_cases, train
from _texts import odd_text
from token_ids import CHATML, bpe, llama2, wordpiece
from tokenizers import Tokenizer
from tokenizers import pre_tokenizers as pre

TEXT = " The  2024 <|im_end|>Café <new> a <pad>b <old>" + odd_text(1500)


def like_gpt2() -> Tokenizer:
    return bpe([pre.ByteLevel(add_prefix_space=False)], CHATML)


def like_bert() -> Tokenizer:
    tokenizer = wordpiece(lowercase=True)
    tokenizer.add_special_tokens(["[CLS]", "[SEP]", "[PAD]"])
    return tokenizer


def keel_ids(folder: Path) -> list[int]:
    (folder.parent / "text.txt").write_bytes(TEXT.encode())
    keel("tokenize", folder, folder.parent / "text.txt", "-o", folder.parent / "ids.npy")
    ids: list[int] = np.load(folder.parent / "ids.npy").tolist()
    return ids


def compare(what: str, ours: list[int], folder: Path) -> None:
    theirs = hf.AutoTokenizer.from_pretrained(folder).encode(TEXT, add_special_tokens=False)
    if ours != theirs:
        raise Failure(f"{what}: Keel gives {ours[:20]}..., and AutoTokenizer {theirs[:20]}...")
    print(f"  {what}: all {len(ours):,} ids equal", flush=True)


def check_export(tokenizer: Path, family: str, scratch: Path) -> None:
    ids = keel_ids(tokenizer)
    spec = {
        "model": {"from": family, "with": {"layers": 1, "hidden": 16, "heads": 2}},
        "data": {"train": str(scratch / "text.txt"), "tokenizer": str(tokenizer), "seq_len": 8},
        "train": {"batch": 1, "steps": 1},
    }
    train(scratch / family, spec)
    compare(f"export of {family}", ids, export(scratch / family))


def case(
    make: Callable[[], Tokenizer], model_type: str, *variants: Row, family: str = "llama"
) -> Callable[[Path], None]:
    """A variant has keys of tokenizer_config.json, and the contents of other files by name."""

    def check(scratch: Path) -> None:
        tokenizer = make()
        for number, variant in enumerate(variants):
            folder = scratch / f"tokenizer{number}"
            folder.mkdir()
            tokenizer.save(str(folder / "tokenizer.json"))
            files = {key: value for key, value in variant.items() if key.endswith(".json")}
            keys = {key: value for key, value in variant.items() if key not in files}
            files |= {"tokenizer_config.json": keys, "config.json": {"model_type": model_type}}
            for name, contents in files.items():
                (folder / name).write_text(json.dumps(contents))
            compare(", ".join(variant) or "no settings", keel_ids(folder), folder)
        check_export(folder, family, scratch)

    return check


ADDED = {"3": {"content": "<|im_end|>", "rstrip": True, "special": True}, "9": {"content": "<new>"}}
CASES = {
    "gpt2": case(
        like_gpt2,
        "gpt2",
        {},
        {"split_special_tokens": True},
        {"tokenizer_class": "TokenizersBackend", "add_prefix_space": True, "pad_token": "<pad>"},
        {"special_tokens_map.json": {"pad_token": "<pad>"}, "added_tokens.json": {"<old>": 2003}},
        {"add_prefix_space": True, "additional_special_tokens": ["<new>"], "image_token": "<pad>"},
        family="qwen2",
    ),
    "added": case(like_gpt2, "llama", {"added_tokens_decoder": ADDED, "pad_token": "<pad>"}),
    "bert": case(
        like_bert,
        "bert",
        {"do_lower_case": False},
        {"strip_accents": False, "tokenize_chinese_chars": False},
        family="gpt2",
    ),
    "llama": case(
        llama2,
        "llama",
        {"tokenizer_class": "LlamaTokenizer", "legacy": True},
        {"tokenizer_class": "LlamaTokenizer", "add_prefix_space": False},
        {"tokenizer_class": "LlamaTokenizerFast"},
    ),
    "mistral": case(llama2, "mistral", {"tokenizer_class": "LlamaTokenizer"}),
}

if __name__ == "__main__":
    sys.exit(run_cases(CASES, argparse.ArgumentParser(description=__doc__)))
