"""Sets `keel tune` beside a much wider search and a first guess, on ten jobs for H100s.

It needs no GPU: all steps' times are forecasts. The searches' own times are processor time.
Exits 1 if a target is missed.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from _race import KEEL, verdict

MODELS = {
    "Llama 1B": "llama, with: {vocab: 128256, hidden: 2048, ffn: 8192, layers: 16, heads: 32,"
    " kv_heads: 8}",
    "Llama 8B": "llama, with: {vocab: 128256, hidden: 4096, ffn: 14336, layers: 32, heads: 32,"
    " kv_heads: 8, tied: false}",
    "Qwen3 32B": "qwen3, with: {vocab: 151936, hidden: 5120, ffn: 25600, layers: 64, heads: 64,"
    " kv_heads: 8, head_dim: 128, tied: false}",
    "Llama 70B": "llama, with: {vocab: 128256, hidden: 8192, ffn: 28672, layers: 80, heads: 64,"
    " kv_heads: 8, tied: false}",
    "Llama 405B": "llama, with: {vocab: 128256, hidden: 16384, ffn: 53248, layers: 126,"
    " heads: 128, kv_heads: 8, tied: false}",
    "OLMoE 7B": "olmoe, with: {vocab: 50304, hidden: 2048, expert_ffn: 1024, layers: 16,"
    " heads: 16, experts: 64, active_experts: 8, tied: false}",
    "Mixtral 8x7B": "mixtral, with: {vocab: 32000, hidden: 4096, ffn: 14336, layers: 32,"
    " heads: 32, kv_heads: 8, experts: 8, active_experts: 2, tied: false}",
    "Qwen3 30B-A3B": "qwen3_moe, with: {vocab: 151936, hidden: 2048, expert_ffn: 768, layers: 48,"
    " heads: 32, kv_heads: 4, head_dim: 128, experts: 128, active_experts: 8, tied: false}",
    "Qwen3 235B-A22B": "qwen3_moe, with: {vocab: 151936, hidden: 4096, expert_ffn: 1536,"
    " layers: 94, heads: 64, kv_heads: 4, head_dim: 128, experts: 128, active_experts: 8,"
    " tied: false}",
}


@dataclass(frozen=True)
class Job:
    model: str
    ranks: int
    batch: int
    length: int
    guess: str  # `parallel`, as a manual would advise, at a micro-batch of 1
    recompute: str = "none"

    @property
    def name(self) -> str:
        return f"{self.model} on {self.ranks}"

    def spec(self) -> str:
        return (
            f"model: {{from: {MODELS[self.model]}}}\n"
            f"data: {{train: {{random: 1000000}}, seq_len: {self.length}}}\n"
            f"train: {{steps: 1000, batch: {self.batch}, precision: bf16}}\n"
            "optimizer: {name: adamw}\n"
        )


SHARDED = "data: {zero: 3}"
TENSOR = "tensor: {degree: 8, sequence: true}"
STAGED_EXPERTS = "pipeline: {degree: 8, schedule: zero_bubble}, expert: {degree: 8}"
JOBS = (
    Job("Llama 1B", 8, 256, 2048, "data: {zero: 1}"),
    Job("Llama 8B", 8, 16, 8192, SHARDED),
    Job("Llama 8B", 32, 32, 65536, f"context: {{degree: 8}}, {SHARDED}"),
    Job("Qwen3 32B", 24, 192, 4096, SHARDED, "full"),
    Job("Llama 70B", 128, 512, 8192, f"{TENSOR}, pipeline: {{degree: 4}}, data: {{zero: 1}}"),
    Job("Llama 405B", 512, 512, 8192, f"{TENSOR}, {SHARDED}", "full"),
    Job("OLMoE 7B", 8, 128, 4096, SHARDED),
    Job("Mixtral 8x7B", 32, 256, 4096, f"expert: {{degree: 8}}, {SHARDED}"),
    Job("Qwen3 30B-A3B", 256, 1024, 4096, f"expert: {{degree: 8}}, {SHARDED}"),
    Job("Qwen3 235B-A22B", 64, 512, 4096, f"{STAGED_EXPERTS}, data: {{zero: 1}}", "full"),
)


def processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def ask(command: str, spec: Path, job: Job, *words: str) -> tuple[Any, float]:
    """The command's JSON, and its processor time."""
    line = [str(KEEL), command, str(spec), *words, "--ranks", str(job.ranks)]
    line += ["--machine", "h100", "--json"]
    before = processor_seconds()
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{line!r} ended with {done.returncode}:\n{done.stderr}")
    return json.loads(done.stdout), processor_seconds() - before


def compare(job: Job, spec: Path, effort: float) -> bool:
    spec.write_text(job.spec())
    print(job.name, flush=True)
    settings = (f"parallel={{{job.guess}}}", f"recompute.name={job.recompute}")
    guess, _ = ask("plan", spec, job, *settings, "train.micro_batch=1")
    print(f"  first guess {guess['step_seconds']:7.3f} s", "" if guess["fits"] else "(too large)")
    steps = []
    times = []
    for label, flags in (("tuned", ()), ("wider", ("--effort", str(effort)))):
        tuning, seconds = ask("tune", spec, job, *flags)
        best = tuning["candidates"][0]
        steps.append(best["step_seconds"])
        times.append(seconds)
        print(
            f"  {label:11} {steps[-1]:7.3f} s, from {tuning['plans']} plans in {seconds:.0f} s:",
            *best["overrides"],
            flush=True,
        )
    met = [
        verdict("tuned over wider", steps[0] / steps[1], most=1.05),
        verdict("processor seconds", times[0], most=60),
    ]
    if guess["fits"]:
        met.append(verdict("tuned over the guess", steps[0] / guess["step_seconds"], most=1))
    return all(met)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--effort", type=float, default=5, help="of the wider search")
    parser.add_argument("--only", default="", help="the jobs whose names contain this")
    options = parser.parse_args()
    jobs = [job for job in JOBS if options.only in job.name]
    if not jobs:
        parser.error(f"--only matches none of {', '.join(job.name for job in JOBS)}")
    with tempfile.TemporaryDirectory() as folder:
        met = [compare(job, Path(folder) / "job.yaml", options.effort) for job in jobs]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
