"""Published models: token ids, losses, gradients, training and export."""

import argparse
import sys
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from _harness import Failure, Unavailable, expect, export, run_cases, train
from _models import (
    BATCH,
    FP32,
    STEPS,
    Subject,
    causal_row,
    check_loss,
    check_model,
    loss_of,
    masked_row,
)
from _texts import check_chat, check_ids, odd_text, source_text
from huggingface_hub import snapshot_download

FILES = [
    "*config.json",
    "model*.safetensors*",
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
    if model_class is hf.RobertaForMaskedLM:  # which has one token type
        rows = [{**row, "token_type_ids": [0] * len(row["input_ids"])} for row in rows]
    if model_class in (hf.ModernBertForMaskedLM, hf.DistilBertForMaskedLM):  # which have none
        rows = [{key: row[key] for key in ("input_ids", "labels")} for row in rows]
    assert len(rows) == STEPS * BATCH
    settings = {} if model_class is hf.LlamaForCausalLM else {"dropout": 0}
    check_model(Subject(folder, model_class, rows, settings, 2e-5, torch.float32), scratch)


def granite(scratch: Path) -> None:
    """A mixture of 1.3B parameters: its loss, then LoRA on one rank and on two expert ranks."""
    if parser.parse_args().ids_only:
        raise Unavailable("it needs the weights")
    folder = download("ibm-granite/granite-3.1-1b-a400m-instruct")
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    question = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "What is the capital of Italy?"},
    ]
    prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True)["input_ids"]
    rows = []
    for answer in ("Arr, that be Rome.", "Arr, that be Rome, matey!"):
        chat = [*question, {"role": "assistant", "content": answer}]
        ids = tokenizer.apply_chat_template(chat)["input_ids"]
        rows.append({"input_ids": ids, "labels": [-100] * len(prompt) + ids[len(prompt) :]})
    subject = Subject(folder, hf.GraniteMoeForCausalLM, rows, {"attention_dropout": 0})
    subject.dtype = torch.float32
    spec = subject.spec(scratch, 4, {"name": "adam", "lr": 2e-3})
    spec["model"]["lora"] = {"rank": 4, "alpha": 8}
    plain = train(scratch / "plain", spec)
    split = train(scratch / "split", {**spec, "parallel": {"expert": {"degree": 2}}}, ranks=2)
    with torch.no_grad():
        reference = loss_of(subject.load(folder, exactly=False), rows).item()
    expect("loss", abs(plain[0]["loss"] - reference), 1e-4)
    gaps = [abs(one["loss"] - two["loss"]) for one, two in zip(plain, split, strict=True)]
    expect("losses on two expert ranks", max(gaps), 1e-3)
    tuned = subject.load(export(scratch / "split", *FP32))
    check_loss("exported loss", tuned, rows, split[-1])
    output = tuned.generate(torch.tensor([prompt]), max_new_tokens=10, do_sample=False)
    said = tokenizer.decode(output[0, len(prompt) :])
    print(f"  the export answers {said!r}")
    if "Rome" not in said:
        raise Failure("the export does not know the answer")


CASES = {
    "gpt2": lambda at: check("openai-community/gpt2", hf.GPT2LMHeadModel, at),
    "bert": lambda at: check("google-bert/bert-base-uncased", hf.BertForMaskedLM, at),
    "smollm2": lambda at: check("HuggingFaceTB/SmolLM2-135M-Instruct", hf.LlamaForCausalLM, at),
    "roberta": lambda at: check("FacebookAI/roberta-base", hf.RobertaForMaskedLM, at),
    "modernbert": lambda at: check("answerdotai/ModernBERT-base", hf.ModernBertForMaskedLM, at),
    "distilbert": lambda at: check("distilbert/distilbert-base-uncased", hf.DistilBertForMaskedLM, at),
    "granite": granite,
    "xlm-roberta-ids": lambda at: check("FacebookAI/xlm-roberta-base", None, at),
    "t5-ids": lambda at: check("google-t5/t5-small", None, at),
}

if __name__ == "__main__":
    sys.exit(run_cases(CASES, parser))
