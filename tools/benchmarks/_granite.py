"""A contender in Transformers: the Granite of a benchmark spec, with one kernel for its experts."""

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
    parser.add_argument("kernel")
    options = parser.parse_args()
    spec = yaml.safe_load(options.spec.read_text())
    sizes, length, batch = spec["model"]["with"], spec["data"]["seq_len"], spec["train"]["batch"]
    config = transformers.GraniteMoeConfig(
        vocab_size=sizes["vocab"],
        hidden_size=sizes["hidden"],
        intermediate_size=sizes["ffn"],
        num_hidden_layers=sizes["layers"],
        num_attention_heads=sizes["heads"],
        num_key_value_heads=sizes["kv_heads"],
        num_local_experts=sizes["experts"],
        num_experts_per_tok=sizes["active_experts"],
        attention_multiplier=sizes["score_scale"],
        tie_word_embeddings=True,
        use_cache=False,
    )
    model = transformers.AutoModelForCausalLM.from_config(
        config, experts_implementation=options.kernel
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)

    options.folder.mkdir(exist_ok=True)
    with open(options.folder / "metrics.jsonl", "w") as steps:
        while True:
            ids = torch.randint(sizes["vocab"], (batch, length))
            began = time.perf_counter()
            loss = model(ids, labels=ids).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
            optimizer.step()
            optimizer.zero_grad()
            seconds = time.perf_counter() - began
            step = {"loss": loss.item(), "seconds": seconds, "tokens": batch * length}
            print(json.dumps(step), file=steps, flush=True)


if __name__ == "__main__":
    main()
