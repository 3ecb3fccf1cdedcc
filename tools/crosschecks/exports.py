"""Predictions, adapters and grown vocabularies against Transformers and PEFT."""

import argparse
import csv
import json
import sys
from pathlib import Path
from typing import Any

import peft
import tokenizers
import torch
import transformers as hf
from _harness import Failure, Row, expect, export, keel, run_cases, train, write_rows

SMALL: Row = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "initializer_range": 0.2,
}
IDS = [5, 6, 2, 8, 2, 10, 11, 7]
REVIEWS = [
    ("a fine film", "good"),
    ('dull, "dull"\nand long', "bad"),
    ("so so", "fair"),
    ("fine " * 40, "good"),
]


def save_tokenizer(folder: Path) -> int:
    words = tokenizers.Tokenizer(tokenizers.models.WordPiece(unk_token="[UNK]"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    special = ["[CLS]", "[PAD]", "[SEP]", "[UNK]"]
    trainer = tokenizers.trainers.WordPieceTrainer(special_tokens=special, show_progress=False)
    words.train_from_iterator([text for text, _ in REVIEWS], trainer)
    words.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0))
    fast: Any = hf.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="[PAD]")
    fast.save_pretrained(folder)
    return len(fast)


def check_predictions(scratch: Path, family: str, positions: int) -> None:
    """From a CSV file to scores, for a model that sees 24 tokens."""
    base = scratch / "base"
    sizes = {"vocab_size": save_tokenizer(base), "max_position_embeddings": positions}
    config = hf.AutoConfig.for_model(family, **SMALL, **sizes, pad_token_id=1)
    hf.AutoModelForMaskedLM.from_config(config).save_pretrained(base)
    table = scratch / "reviews.csv"
    with table.open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *REVIEWS])
    run = scratch / "run"
    spec = {
        "model": {"from": str(base)},
        "data": {"train": str(table), "seq_len": 24},
        "train": {"steps": 3, "batch": 4},
    }
    train(run, spec)
    folder = export(run)
    tokenizer: Any = hf.AutoTokenizer.from_pretrained(folder)
    model: Any = hf.AutoModelForSequenceClassification.from_pretrained(folder).eval()
    texts = [text for text, _ in REVIEWS]
    given = tokenizer(texts, padding=True, truncation=True, max_length=24, return_tensors="pt")
    wanted = model(**given).logits.softmax(-1)
    labels = [model.config.id2label[int(best)] for best in wanted.argmax(-1)]
    for source in (run, folder):
        lines = [json.loads(line) for line in keel("predict", source, table).splitlines()]
        error = (torch.tensor([line["scores"] for line in lines]) - wanted).abs().max()
        expect(f"scores of {source.name}", error.item(), 1e-5)
        if [line["label"] for line in lines] != labels:
            raise Failure(f"the labels are not {labels}")


def train_on_ids(scratch: Path, model: Row, optimizer: Row, ranks: int = 1) -> tuple[Path, float]:
    """Returns the run, and its loss after training."""
    rows = write_rows(scratch / "rows.jsonl", [{"input_ids": IDS, "labels": IDS}])
    spec = {
        "model": {"from": str(scratch / "base"), **model},
        "data": {"train": rows, "valid": rows, "seq_len": len(IDS)},
        "train": {"steps": 4, "batch": 1},
        "optimizer": optimizer,
        "parallel": {"tensor": {"degree": ranks}},
    }
    return scratch / "run", train(scratch / "run", spec, ranks)[-1]["valid_loss"]


def loss_of(model: Any) -> Any:
    return model(input_ids=torch.tensor([IDS]), labels=torch.tensor([IDS])).loss


def check_tied_adapter(scratch: Path, family: str, auto: Any, embedding: str) -> None:
    config = hf.AutoConfig.for_model(family, **SMALL, vocab_size=12, tie_word_embeddings=True)
    auto.from_config(config).save_pretrained(scratch / "base")
    groups = [{"match": embedding, "frozen": False}]
    run, loss = train_on_ids(scratch, {"lora": {"rank": 2}}, {"lr": 0.02, "groups": groups})
    base = auto.from_pretrained(scratch / "base")
    adapted = peft.PeftModel.from_pretrained(base, export(run, "--adapter")).eval()
    expect("adapter's loss", abs(loss_of(adapted).item() - loss), 1e-4)


def check_grown(scratch: Path) -> None:
    """Under tensor parallelism, and with a padding token among the ids."""
    config = hf.AutoConfig.for_model("llama", **SMALL, vocab_size=9, pad_token_id=2)
    model: Any = hf.AutoModelForCausalLM.from_config(config)
    model.save_pretrained(scratch / "base")
    run, _ = train_on_ids(scratch, {"with": {"vocab": 12}}, {"name": "sgd", "lr": 0.1}, ranks=2)
    model.resize_token_embeddings(12)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(4):
        optimizer.zero_grad()
        loss_of(model).backward()
        optimizer.step()
    exported = hf.AutoModelForCausalLM.from_pretrained(export(run)).state_dict()
    error = max((exported[name] - value).abs().max() for name, value in model.state_dict().items())
    # Transformers draws new rows within some 1e-5 of the mean.
    expect("weights", error.item(), 1e-4)


CAUSAL = hf.AutoModelForCausalLM
CASES = {
    "bert-predictions": lambda scratch: check_predictions(scratch, "bert", 24),
    "roberta-predictions": lambda scratch: check_predictions(scratch, "roberta", 26),
    "llama-adapter": lambda scratch: check_tied_adapter(scratch, "llama", CAUSAL, "embed*"),
    "gpt2-adapter": lambda scratch: check_tied_adapter(scratch, "gpt2", CAUSAL, "wte*"),
    "bert-adapter": lambda scratch: check_tied_adapter(
        scratch, "bert", hf.AutoModelForMaskedLM, "*word_embeddings*"
    ),
    "grown": check_grown,
}

if __name__ == "__main__":
    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    torch.manual_seed(0)
    sys.exit(run_cases(CASES, argparse.ArgumentParser(description=__doc__)))
