"""Compares each process's peak resident size with what `keel plan` promises.

Each case trains a 135M-parameter Llama from fresh weights, saves, then resumes, trains on and saves
again. Exits 1 if a peak is off by more than 48 MiB, if memory grows with the steps, or if
offload or sharding saves less than it should.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from _race import KEEL, MIB, ROOT, spec

FIRST_STEPS = 1
STEPS = 7
MOST_EXCESS = 48 * MIB
MOST_GROWTH = MIB


@dataclass(frozen=True)
class Case:
    ranks: int
    settings: tuple[str, ...] = ()


CASES = {
    "adamw": Case(1),
    "sgd": Case(1, ("optimizer.name=sgd",)),
    "disk": Case(1, ("optimizer.offload=disk",)),
    "bf16-host": Case(1, ("train.precision=bf16", "optimizer.offload=host")),
    "long": Case(1, ("model.with.layers=2", "data.seq_len=1024", "recompute.name=full")),
    "lora": Case(1, ("model.lora.rank=8",)),
    "background": Case(1, ("output.background_save=true",)),
    "zero-1": Case(2, ("parallel.data.zero=1",)),
    "pipeline": Case(2, ("parallel.pipeline.degree=2",)),
    "long-pipeline": Case(
        2,
        (
            "model.with={vocab: 256, hidden: 32, heads: 4, layers: 32}",
            "parallel.pipeline.degree=2",
            "train.batch=320",
            "train.micro_batch=1",
        ),
    ),
    "zero-3": Case(4, ("parallel.data.zero=3",)),
    "zero-3-sgd": Case(4, ("parallel.data.zero=3", "optimizer.name=sgd")),
    "tensor": Case(
        4, ("parallel.tensor.degree=2", "model.with.heads=18", "model.with.kv_heads=6")
    ),
}


@dataclass(frozen=True)
class Usage:
    planned: int
    peak: int
    growth: int

    def holds(self) -> bool:
        close = abs(self.peak - self.planned) <= MOST_EXCESS
        return close and self.growth <= MOST_GROWTH


def watch(run: Path, command: list[str]) -> int:
    """Runs as one rank: starts keel, and records its resident size after each step."""
    child = subprocess.Popen(command, close_fds=False)
    after_step: dict[int, int] = {}
    while True:
        ended, status, usage = os.wait4(child.pid, os.WNOHANG)
        if ended:
            break
        if (run / "metrics.jsonl").exists():
            step = (run / "metrics.jsonl").read_text().count("\n")
            pages = int(Path(f"/proc/{child.pid}/statm").read_text().split()[1])
            after_step.setdefault(step, pages * os.sysconf("SC_PAGE_SIZE"))
        time.sleep(0.02)
    # The first steps are still touching planned memory, and the last one saves.
    steady = [size for step, size in after_step.items() if FIRST_STEPS + 1 < step < STEPS]
    record = {"peak": usage.ru_maxrss * 1024, "steady": steady}
    rank = next(os.environ[n] for n in ("PMIX_RANK", "PMI_RANK", "SLURM_PROCID") if n in os.environ)
    (run.parent / f"rank-{rank}.json").write_text(json.dumps(record))
    return os.waitstatus_to_exitcode(status)


def output_of(command: list[str]) -> str:
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(result.stderr)
    return result.stdout


def measure(keel: Path, case: Case, folder: Path) -> tuple[list[Usage], dict[str, int]]:
    """Each rank's usage, and the parts of rank 0's plan."""
    run = folder / "run"
    settings = [
        spec("smollm2-135m"),
        "data.seq_len=8",
        f"train.batch={case.ranks}",
        f"train.steps={STEPS}",
        f"output.dir={run}",
        *case.settings,
    ]
    plan = json.loads(output_of([str(keel), "plan", *settings, "--ranks", str(case.ranks), "--json"]))
    launcher = [str(ROOT / "tools/lib/launch"), str(case.ranks)]
    train = [*launcher, sys.executable, __file__, "--watch", str(run), str(keel), "train", *settings]
    runs = []
    for stop_at in (FIRST_STEPS, STEPS):
        output_of([*train, f"train.stop_at={stop_at}"])
        runs.append([json.loads((folder / f"rank-{r}.json").read_text()) for r in range(case.ranks)])
    usages = [
        Usage(
            planned=rank["device_bytes"] + rank["host_bytes"],
            peak=max(fresh["peak"], resumed["peak"]),
            growth=resumed["steady"][-1] - resumed["steady"][0],
        )
        for rank, fresh, resumed in zip(plan["ranks"], *runs, strict=True)
    ]
    return usages, plan["ranks"][0]["parts"]


def savings_hold(peaks: dict[str, int], planned: dict[str, int], parts: dict[str, int]) -> bool:
    """SGD has no state, so AdamW's peak less SGD's is the state, whatever else a process holds."""
    state = peaks["adamw"] - peaks["sgd"]
    removed = (peaks["adamw"] - peaks["disk"]) / state
    state_share = (peaks["zero-3"] - peaks["zero-3-sgd"]) / state
    whole = parts["parameters"] + parts["gradients"]
    # Libraries and MPI are no parameters: a rank of SGD alone shows how much they take.
    libraries = peaks["sgd"] - planned["sgd"]
    weights_share = (peaks["zero-3-sgd"] - libraries) / whole
    print(f"\nOf {state / MIB:.0f} MiB of state, disk offload removes {removed:.1%},")
    print(f"and a rank of zero-3 holds {state_share:.1%}. Without state, such a rank holds")
    print(f"{weights_share:.1%} of the model's parameters and gradients, gather buffers included,")
    print(f"and {peaks['zero-3-sgd'] / whole:.1%} with the {libraries / MIB:.0f} MiB of libraries.")
    return removed >= 0.9 and abs(state_share - 0.25) <= 0.01 and weights_share <= 0.5


def main() -> int:
    if sys.argv[1:2] == ["--watch"]:
        return watch(Path(sys.argv[2]), sys.argv[3:])
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--keel", type=Path, default=KEEL)
    parser.add_argument("--dir", type=Path, default=ROOT / "build", help="for the checkpoints")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"there is no case {', '.join(sorted(unknown))}")

    holds = True
    peaks, planned, parts = {}, {}, {}
    print("MiB, for the rank furthest from its plan")
    print("case          ranks  planned     peak   excess   growth")
    for name in options.cases or CASES:
        with tempfile.TemporaryDirectory(dir=options.dir) as folder:
            usages, parts[name] = measure(options.keel, CASES[name], Path(folder).resolve())
        worst = max(usages, key=lambda usage: abs(usage.peak - usage.planned))
        growth = max(usage.growth for usage in usages)
        figures = (worst.planned, worst.peak, worst.peak - worst.planned, growth)
        columns = "".join(f"{figure / MIB:9.1f}" for figure in figures)
        sound = all(usage.holds() for usage in usages)
        print(f"{name:13} {len(usages):5}{columns}{'' if sound else '  FAILS'}", flush=True)
        holds = holds and sound
        peaks[name] = max(usage.peak for usage in usages)
        planned[name] = max(usage.planned for usage in usages)
    if {"adamw", "sgd", "disk", "zero-3", "zero-3-sgd"} <= set(peaks):
        holds = savings_hold(peaks, planned, parts["sgd"]) and holds
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())
