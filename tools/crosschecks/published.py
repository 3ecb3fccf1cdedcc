"""GPT-2, BERT and SmolLM2 as published: token ids, losses, gradients, training and export."""

import argparse
import sys
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from _harness import Unavailable, run_cases
from _models import BATCH, STEPS, Subject, causal_row, check_model, masked_row
from _texts import check_chat, check_ids, odd_text, source_text
from huggingface_hub import snapshot_download

FILES = [
    "*config.json",
    "model.safetensors",
    "tokenizer.json",
    "special_tokens_map.json",
    "chat_template.jinja",
]
SUBJECTS = ["The old miller", "A quiet student from the north", "Nobody", "Her youngest brother"]
DEEDS = [
    "walked to the river before sunrise.",
    "has read all of the letters twice.",
    "could open the heavy door.",
    "was waiting for the last train in the rain.",
    "knew the way home.",
]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--text", type=Path, help="a text of your own to compare token ids on")
parser.add_argument("--ids-only", action="store_true", help="leave the weights alone")


def download(name: str, weights: bool = True) -> Path:
    unwanted = ["*/*"] if weights else ["*/*", "*.safetensors"]
    try:
        return Path(snapshot_download(name, allow_patterns=FILES, ignore_patterns=unwanted))
    except Exception as error:  # the client's errors have no common base
        raise Unavailable(f"{name} could not be downloaded: {error}") from error


def check(name: str, model_class: Any, scratch: Path) -> None:
    options = parser.parse_args()
    ids_only = options.ids_only or model_class is None
    folder = download(name, weights=not ids_only)
    texts = {"code": source_text(), "odd text": odd_text(60_000)}
    if options.text:
        texts[options.text.name] = options.text.read_text()
    check_ids(folder / "tokenizer.json", texts, scratch)
    if ids_only:
        return

    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    if tokenizer.chat_template:
        check_chat(folder, tokenizer, tokenizer.eos_token, scratch)
    sentences = [tokenizer(f"{who} {did}")["input_ids"] for did in DEEDS for who in SUBJECTS]
    mask = tokenizer.mask_token_id
    rows = [causal_row(ids) if mask is None else masked_row(ids, mask) for ids in sentences]
    assert len(rows) == STEPS * BATCH
    settings = {} if model_class is hf.LlamaForCausalLM else {"dropout": 0}
    check_model(Subject(folder, model_class, rows, settings, 2e-5, torch.float32), scratch)


CASES = {
    "gpt2": lambda at: check("openai-community/gpt2", hf.GPT2LMHeadModel, at),
    "bert": lambda at: check("google-bert/bert-base-uncased", hf.BertForMaskedLM, at),
    "smollm2": lambda at: check("HuggingFaceTB/SmolLM2-135M-Instruct", hf.LlamaForCausalLM, at),
    "roberta-ids": lambda at: check("FacebookAI/roberta-base", None, at),
    "xlm-roberta-ids": lambda at: check("FacebookAI/xlm-roberta-base", None, at),
    "t5-ids": lambda at: check("google-t5/t5-small", None, at),
}

if __name__ == "__main__":
    sys.exit(run_cases(CASES, parser))
