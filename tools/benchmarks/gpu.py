"""Sets GPT-2 124M in bf16 on one GPU beside eager and compiled PyTorch.

They run one after another, since each may want most of the GPU's memory.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import yaml
from _peer import LanguageModel
from _race import MIB, ROOT, spec

WARM_UP_STEPS = 5


def run_keel(keel: Path, workload: str, device: str, steps: int) -> tuple[list[float], float]:
    """Each step's seconds, and the bytes that were planned for the device."""
    settings = [spec(workload), f"train.steps={steps}", "train.precision=bf16"]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([keel, "train", *settings, f"output.dir={folder}"], check=True)
        lines = Path(folder, "metrics.jsonl").read_text().splitlines()
    plan = subprocess.check_output([keel, "plan", *settings, "--device", device, "--json"])
    seconds = [json.loads(line)["seconds"] for line in lines]
    return seconds, json.loads(plan)["ranks"][0]["device_bytes"]


def run_pytorch(
    settings: Any, device: str, steps: int, compiled: bool
) -> tuple[list[float], float]:
    """Each step's seconds, and the most bytes that were allocated on the GPU."""
    sizes, length = settings["model"]["with"], settings["data"]["seq_len"]
    model: Any = LanguageModel("gpt2", sizes, length, recompute=False).to(device)
    parameters = list(model.parameters())
    optimizer = torch.optim.AdamW(parameters, lr=1e-3, weight_decay=0.1, fused=True)
    if compiled:
        model = torch.compile(model)
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
    seconds = []
    for _ in range(steps):
        began = time.perf_counter()
        tokens = torch.randint(sizes["vocab"], (settings["train"]["batch"], length + 1)).to(device)
        with torch.autocast(device, torch.bfloat16):
            loss = model(tokens[:, :-1].contiguous(), tokens[:, 1:].contiguous())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        loss.item()  # waits for the GPU, as Keel's step does
        seconds.append(time.perf_counter() - began)
    return seconds, torch.cuda.max_memory_allocated() if device == "cuda" else float("nan")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=30, help="that are timed")
    parser.add_argument("--eager-only", action="store_true")
    parser.add_argument("--rehearse", action="store_true", help="a tiny model, on the CPU build")
    options = parser.parse_args()
    device, folder, workload = (
        ("cpu", "build", "gpt-char") if options.rehearse else ("cuda", "build-cuda", "gpt2-124m")
    )
    if device == "cuda" and not torch.cuda.is_available():
        sys.exit("This PyTorch sees no GPU. Set KEEL_PYTHON to a Python whose PyTorch does.")
    settings = yaml.safe_load(Path(spec(workload)).read_text())
    steps = WARM_UP_STEPS + max(options.steps, 1)

    results = {"Keel": run_keel(ROOT / folder / "keel", workload, device, steps)}
    results["PyTorch, eager"] = run_pytorch(settings, device, steps, compiled=False)
    if not options.eager_only:
        results["PyTorch, compiled"] = run_pytorch(settings, device, steps, compiled=True)

    hardware = torch.cuda.get_device_name() if device == "cuda" else "the CPU"
    tokens = settings["train"]["batch"] * settings["data"]["seq_len"]
    print(f"{workload} in bf16 on {hardware}\n{'':20}  tokens/s  device MiB")
    for name, (seconds, peak) in results.items():
        rate = tokens / statistics.median(seconds[WARM_UP_STEPS:])
        print(f"  {name:18}{rate:10,.0f}{peak / MIB:12,.0f}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
