"""A contender in Transformers: the Qwen3.5 of a benchmark spec."""

import argparse
import json
import time
from pathlib import Path

import torch
import transformers
import yaml


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spec", type=Path)
    parser.add_argument("folder", type=Path, help="for metrics.jsonl")
    parser.add_argument("length", type=int)
    options = parser.parse_args()
    spec = yaml.safe_load(options.spec.read_text())
    sizes, batch = spec["model"]["with"], spec["train"]["batch"]
    config = transformers.Qwen3_5TextConfig(
        vocab_size=sizes["vocab"],
        hidden_size=sizes["hidden"],
        intermediate_size=sizes["ffn"],
        num_hidden_layers=sizes["layers"],
        num_attention_heads=sizes["heads"],
        num_key_value_heads=sizes["kv_heads"],
        head_dim=sizes["head_dim"],
        linear_num_key_heads=sizes["key_heads"],
        linear_num_value_heads=sizes["value_heads"],
        linear_key_head_dim=sizes["key_dim"],
        linear_value_head_dim=sizes["key_dim"],
        tie_word_embeddings=True,
        use_cache=False,
    )
    model = transformers.AutoModelForCausalLM.from_config(config)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)

    options.folder.mkdir(exist_ok=True)
    with open(options.folder / "metrics.jsonl", "w") as steps:
        while True:
            ids = torch.randint(sizes["vocab"], (batch, options.length))
            began = time.perf_counter()
            model(ids, labels=ids).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
            optimizer.step()
            optimizer.zero_grad()
            step = {"seconds": time.perf_counter() - began, "tokens": ids.numel()}
            print(json.dumps(step), file=steps, flush=True)


if __name__ == "__main__":
    main()
