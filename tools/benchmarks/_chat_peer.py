"""A contender in Transformers and PEFT, which trains on one batch of ragged rows without end."""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
import yaml

Row = dict[str, list[int]]


def padded(rows: list[Row]) -> dict[str, torch.Tensor]:
    length = max(len(row["input_ids"]) for row in rows)

    def column(values: list[list[int]], filler: int) -> torch.Tensor:
        return torch.tensor([each + [filler] * (length - len(each)) for each in values])

    return {
        "input_ids": column([row["input_ids"] for row in rows], 0),
        "labels": column([row["labels"] for row in rows], -100),
        "attention_mask": column([[1] * len(row["input_ids"]) for row in rows], 0),
    }


def micro_batches(rows: list[Row], way: str, size: int) -> list[dict[str, torch.Tensor]]:
    if way == "single":
        return [{key: torch.tensor([values]) for key, values in row.items()} for row in rows]
    # Grouping by length is the best that dynamic padding can do.
    rows = sorted(rows, key=lambda row: len(row["input_ids"]))
    collate = padded if way == "padded" else transformers.DataCollatorWithFlattening()
    return [collate(rows[first : first + size]) for first in range(0, len(rows), size)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spec", type=Path)
    parser.add_argument("folder", type=Path, help="for metrics.jsonl")
    parser.add_argument("rows", type=Path)
    parser.add_argument("way", choices=["padded", "single", "flattened"])
    parser.add_argument("--micro-batch", type=int, default=4)
    parser.add_argument("--lora-rank", type=int, default=0)
    parser.add_argument("--nf4", action="store_true", help="quantise with bitsandbytes")
    options = parser.parse_args()
    sizes = yaml.safe_load(options.spec.read_text())["model"]["with"]
    rows = [json.loads(line) for line in options.rows.read_text().splitlines()]
    options.folder.mkdir(exist_ok=True)

    config = transformers.LlamaConfig(
        vocab_size=sizes["vocab"],
        hidden_size=sizes["hidden"],
        intermediate_size=sizes["ffn"],
        num_hidden_layers=sizes["layers"],
        num_attention_heads=sizes["heads"],
        num_key_value_heads=sizes["kv_heads"],
        tie_word_embeddings=True,
        use_cache=False,
    )
    model: Any = transformers.LlamaForCausalLM(config)
    if options.nf4:
        model.save_pretrained(options.folder / "base")
        nf4 = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
        model = type(model).from_pretrained(options.folder / "base", quantization_config=nf4).train()
    if options.lora_rank:
        adapters = peft.LoraConfig(r=options.lora_rank, target_modules="all-linear")
        model = peft.get_peft_model(model, adapters)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, lr=1e-4, fused=True)
    batches = micro_batches(rows, options.way, options.micro_batch)
    counted = sum(label != -100 for row in rows for label in row["labels"][1:])
    tokens = sum(len(row["input_ids"]) for row in rows)

    with open(options.folder / "metrics.jsonl", "w") as steps:
        while True:
            began = time.perf_counter()
            for batch in batches:
                model(**batch, num_items_in_batch=counted).loss.backward()
            torch.nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
            optimizer.step()
            optimizer.zero_grad()
            step = {"seconds": time.perf_counter() - began, "tokens": tokens}
            print(json.dumps(step), file=steps, flush=True)


if __name__ == "__main__":
    main()
