"""Sets GPT-2 124M in bf16 on one GPU beside eager and compiled PyTorch.

They run one after another, since each may want most of the GPU's memory.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from _peer import LanguageModel
from _race import MIB, ROOT, spec, verdict

WARM_UP_STEPS = 5
H100_BF16_FLOPS = 989e12


@dataclass
class Workload:
    keel: Path
    device: str
    steps: int
    batch: int
    sizes: dict[str, Any]

    def settings(self) -> list[str]:
        return [
            spec("gpt2-124m"),
            *(f"model.with.{name}={json.dumps(value)}" for name, value in self.sizes.items()),
            f"data.seq_len={self.sizes['positions']}",
            f"train.batch={self.batch}",
            f"train.steps={self.steps}",
        ]

    def plan(self, *more: str) -> Any:
        command = [str(self.keel), "plan", *self.settings(), *more, "--device", self.device]
        return json.loads(subprocess.check_output([*command, "--json"]))

    def used_bytes(self) -> float:
        """By all processes on the GPU."""
        if self.device != "cuda":
            return 0
        free, total = torch.cuda.mem_get_info()
        return float(total - free)


@dataclass
class Result:
    seconds: float  # of the median step
    peak_bytes: float
    figures: list[float]  # each step's loss and gradient norm, of Keel's runs

    @staticmethod
    def of(seconds: list[float], peak_bytes: float, figures: list[float]) -> "Result":
        return Result(statistics.median(seconds[WARM_UP_STEPS:]), peak_bytes, figures)


def run_keel(work: Workload, *more: str) -> Result:
    before = peak = work.used_bytes()
    with tempfile.TemporaryDirectory() as folder:
        command = [str(work.keel), "train", *work.settings(), *more, f"output.dir={folder}"]
        with subprocess.Popen(command) as process:
            while process.poll() is None:
                peak = max(peak, work.used_bytes())
                time.sleep(0.1)
        if process.returncode != 0:
            sys.exit(f"keel train ended with status {process.returncode}.")
        steps = list(map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines()))
    figures = [step[key] for step in steps for key in ("loss", "grad_norm")]
    return Result.of([step["seconds"] for step in steps], peak - before, figures)


def run_pytorch(work: Workload, compiled: bool) -> Result:
    device, length = work.device, work.sizes["positions"]
    model: Any = LanguageModel("gpt2", work.sizes, length, recompute=False).to(device)
    parameters = list(model.parameters())
    optimizer = torch.optim.AdamW(parameters, lr=1e-3, weight_decay=0.1, fused=True)
    if compiled:
        model = torch.compile(model)
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
    seconds = []
    for _ in range(work.steps):
        tokens = torch.randint(work.sizes["vocab"], (work.batch, length + 1))
        began = time.perf_counter()
        tokens = tokens.to(device)
        with torch.autocast(device, torch.bfloat16):
            loss = model(tokens[:, :-1].contiguous(), tokens[:, 1:].contiguous())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        loss.item()  # waits for the GPU, as Keel's step does
        seconds.append(time.perf_counter() - began)
    return Result.of(seconds, torch.cuda.max_memory_allocated() if device == "cuda" else 0, [])


def report(work: Workload, results: dict[str, Result], any_speed: bool) -> bool:
    """Prints the figures, and returns whether they meet their targets."""
    hardware = torch.cuda.get_device_name() if work.device == "cuda" else "the CPU"
    length = work.sizes["positions"]
    print(f"{work.batch} x {length} tokens in bf16 on {hardware}")
    print(f"{'':20}   ms a step  tokens/s  device MiB")
    for name, result in results.items():
        rate = work.batch * length / result.seconds
        print(f"  {name:18}{result.seconds * 1e3:12.1f}{rate:10,.0f}{result.peak_bytes / MIB:12,.0f}")
    # Later steps drift apart by rounding alone.
    pairs = zip(results["Keel, exact"].figures[:6], results["Keel, fast"].figures[:6], strict=True)
    gaps = [abs(fast - exact) / exact for exact, fast in pairs]
    gap = max(gaps) if all(map(math.isfinite, gaps)) else math.nan
    met = [verdict("fast, % off exact's first losses and gradient norms", 100 * gap, most=2)]
    if work.device != "cuda":
        return all(met)
    for attention in ("exact", "fast"):
        plan, result = work.plan(f"train.attention={attention}"), results[f"Keel, {attention}"]
        planned = plan["ranks"][0]["device_bytes"] + sum(plan["assumed_bytes"].values())
        met.append(verdict(f"{attention}, memory over the plan's", result.peak_bytes / planned, most=1))
        if "H100" in hardware:
            share = plan["flops"] / result.seconds / H100_BF16_FLOPS
            print(f"  {attention}, share of an H100 SXM's bf16 peak: {share:.0%}")
    if compiled := results.get("PyTorch, compiled"):
        ratio = compiled.seconds / results["Keel, fast"].seconds
        met.append(verdict("fast, speed over compiled PyTorch's", ratio, least=1) or any_speed)
    return all(met)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=30, help="that are timed")
    parser.add_argument("--batch", type=int, default=32, help="examples of 1,024 tokens")
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--eager-only", action="store_true")
    only.add_argument("--compiled-only", action="store_true")
    parser.add_argument("--any-speed", action="store_true", help="being slower is no failure")
    parser.add_argument("--rehearse", action="store_true", help="a tiny model, on the CPU build")
    parser.add_argument("--keel", type=Path, help="default: that of the build")
    options = parser.parse_args()
    steps = WARM_UP_STEPS + max(options.steps, 1)
    if options.rehearse:
        sizes = {"vocab": 65, "hidden": 32, "layers": 2, "heads": 2, "positions": 16, "bias": True}
        work = Workload(options.keel or ROOT / "build/keel", "cpu", steps, 2, sizes)
    elif torch.cuda.is_available():
        sizes = {"vocab": 50304, "hidden": 768, "layers": 12, "heads": 12, "positions": 1024}
        keel = options.keel or ROOT / "build-cuda/keel"
        work = Workload(keel, "cuda", steps, options.batch, {**sizes, "bias": True})
    else:
        sys.exit("This PyTorch sees no GPU. Set KEEL_PYTHON to a Python whose PyTorch does.")

    results = {f"Keel, {how}": run_keel(work, f"train.attention={how}") for how in ("exact", "fast")}
    run_keel(work, "train.attention=fast", f"train.steps={WARM_UP_STEPS + 1}", "--profile")
    if not options.compiled_only:
        results["PyTorch, eager"] = run_pytorch(work, compiled=False)
    if not options.eager_only:
        results["PyTorch, compiled"] = run_pytorch(work, compiled=True)
    return 0 if report(work, results, options.any_speed) else 1


if __name__ == "__main__":
    sys.exit(main())
