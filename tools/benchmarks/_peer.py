"""A contender in PyTorch, as lean as an expert would write it.

It trains the model of a benchmark spec with one GEMM for Q, K and V and one for gate and up, fused
attention, fused AdamW and a tied head. Under a launcher it uses DistributedDataParallel.
"""

import argparse
import json
import os
import time
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint


class GptLayer(nn.Module):
    def __init__(self, sizes: dict[str, Any]) -> None:
        super().__init__()
        width, bias = sizes["hidden"], sizes["bias"]
        self.heads = sizes["heads"]
        self.attention_norm = nn.LayerNorm(width, bias=bias)
        self.qkv = nn.Linear(width, 3 * width, bias)
        self.out = nn.Linear(width, width, bias)
        self.mlp_norm = nn.LayerNorm(width, bias=bias)
        self.up = nn.Linear(width, 4 * width, bias)
        self.down = nn.Linear(4 * width, width, bias)

    def forward(self, x: Tensor) -> Tensor:
        heads = self.qkv(self.attention_norm(x)).unflatten(2, (3 * self.heads, -1))
        q, k, v = (part.transpose(1, 2) for part in heads.split(self.heads, dim=2))
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.mlp_norm(x))))


class LlamaLayer(nn.Module):
    def __init__(self, sizes: dict[str, Any], length: int) -> None:
        super().__init__()
        width = sizes["hidden"]
        head_dim = width // sizes["heads"]
        self.heads = (sizes["heads"], sizes["kv_heads"], sizes["kv_heads"])
        self.attention_norm = nn.RMSNorm(width, eps=1e-5)
        self.qkv = nn.Linear(width, sum(self.heads) * head_dim, False)
        self.out = nn.Linear(width, width, False)
        self.mlp_norm = nn.RMSNorm(width, eps=1e-5)
        self.gate_up = nn.Linear(width, 2 * sizes["ffn"], False)
        self.down = nn.Linear(sizes["ffn"], width, False)
        frequencies = 10000.0 ** (-torch.arange(0, head_dim, 2) / head_dim)
        angles = torch.outer(torch.arange(length), frequencies)[:, None]
        self.cos, self.sin = angles.cos(), angles.sin()

    def rotate(self, x: Tensor) -> Tensor:
        a, b = x.chunk(2, dim=-1)
        return torch.cat((a * self.cos - b * self.sin, b * self.cos + a * self.sin), dim=-1)

    def forward(self, x: Tensor) -> Tensor:
        heads = self.qkv(self.attention_norm(x)).unflatten(2, (sum(self.heads), -1))
        q, k, v = heads.split(self.heads, dim=2)
        q, k, v = (part.transpose(1, 2) for part in (self.rotate(q), self.rotate(k), v))
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        gate, up = self.gate_up(self.mlp_norm(x)).chunk(2, dim=-1)
        return x + self.down(F.silu(gate) * up)


class LanguageModel(nn.Module):
    def __init__(self, family: str, sizes: dict[str, Any], length: int, recompute: bool) -> None:
        super().__init__()
        width, is_gpt = sizes["hidden"], family == "gpt2"
        self.recompute = recompute
        self.tokens = nn.Embedding(sizes["vocab"], width)
        self.positions = nn.Parameter(torch.empty(length, width)) if is_gpt else None
        self.layers = nn.ModuleList(
            GptLayer(sizes) if is_gpt else LlamaLayer(sizes, length) for _ in range(sizes["layers"])
        )
        self.norm = nn.LayerNorm(width, bias=sizes["bias"]) if is_gpt else nn.RMSNorm(width, 1e-5)
        for parameter in self.parameters():
            if parameter.dim() > 1:
                nn.init.normal_(parameter, std=0.02)

    def forward(self, ids: Tensor, labels: Tensor) -> Tensor:
        x = self.tokens(ids)
        if self.positions is not None:
            x = x + self.positions
        for layer in self.layers:
            x = checkpoint(layer, x, use_reentrant=False) if self.recompute else layer(x)
        logits = F.linear(self.norm(x), self.tokens.weight)
        return F.cross_entropy(logits.flatten(0, 1), labels.flatten())


def from_launcher(fallback: int, *names: str) -> int:
    return next((int(os.environ[name]) for name in names if name in os.environ), fallback)


def main() -> None:
    import yaml  # here, since a machine that runs a GPU bundle may have PyTorch alone

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spec", type=Path)
    parser.add_argument("folder", type=Path, help="for metrics.jsonl")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--checkpoint", action="store_true", help="recompute each layer")
    parser.add_argument("--autocast", action="store_true", help="multiply in bf16")
    options = parser.parse_args()
    spec = yaml.safe_load(options.spec.read_text())
    sizes, length, batch = spec["model"]["with"], spec["data"]["seq_len"], spec["train"]["batch"]
    rank = from_launcher(0, "OMPI_COMM_WORLD_RANK", "PMI_RANK")
    ranks = from_launcher(1, "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")
    options.folder.mkdir(exist_ok=True)

    model: Any = LanguageModel(spec["model"]["from"], sizes, length, options.checkpoint)
    parameters = list(model.parameters())
    groups = [
        {"params": [p for p in parameters if p.dim() > 1], "weight_decay": 0.1},
        {"params": [p for p in parameters if p.dim() == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=1e-3, fused=True)
    if ranks > 1:
        meeting = (options.folder / "meeting").as_uri()
        torch.distributed.init_process_group("gloo", meeting, rank=rank, world_size=ranks)
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    if options.compile:
        model = torch.compile(model)

    with open(options.folder / "metrics.jsonl" if rank == 0 else os.devnull, "w") as steps:
        while True:
            tokens = torch.randint(sizes["vocab"], (batch // ranks, length + 1))
            ids, labels = tokens[:, :-1].contiguous(), tokens[:, 1:].contiguous()
            began = time.perf_counter()
            with torch.autocast("cpu", torch.bfloat16, enabled=options.autocast):
                loss = model(ids, labels)
            loss.backward()
            nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
            optimizer.step()
            optimizer.zero_grad()
            seconds = time.perf_counter() - began
            step = {"loss": loss.item(), "seconds": seconds, "tokens": batch * length}
            print(json.dumps(step), file=steps, flush=True)


if __name__ == "__main__":
    main()
