"""Sets predicted step times beside measured ones, and `keel tune` beside a grid of settings.

A machine's speed drifts, so each round calibrates anew, and medians are taken over the rounds.
Calibration uses other model sizes than these. Exits 1 if a target is missed.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from _race import KEEL, ROOT, Contender, race, spec, take_turns, verdict

WORKLOAD = "llama-8m"
MODELS = {
    "llama": (
        "model={from: llama, with: {vocab: 4096, hidden: 256, layers: 4, heads: 4}}",
        "data.seq_len=256",
    ),
    "gpt2": (
        "model={from: gpt2, with: {vocab: 2048, hidden: 384, layers: 4, heads: 6}}",
        "data.seq_len=128",
    ),
}
COMMON = ("data.train={random: 100000}", "train.batch=4")
LAYOUTS = (
    (1, "train.micro_batch=4"),
    (1, "train.micro_batch=1"),
    (2, "parallel.data.zero=1"),
    (2, "parallel.data.zero=3"),
    (2, "parallel.tensor.degree=2"),
    (2, "parallel.pipeline.degree=2"),
)
STRATEGIES = ("recompute.name=none", "recompute.name=full")


def keel(*words: str, ranks: int = 1) -> str:
    launcher = [str(ROOT / "tools/lib/launch"), str(ranks)] if ranks > 1 else []
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    command = [*launcher, str(KEEL), *words]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    if done.returncode != 0:
        sys.exit(f"{command!r} ended with {done.returncode}:\n{done.stderr}")
    return done.stdout


def ask(command: str, settings: tuple[str, ...], ranks: int, machine: Path, *flags: str) -> Any:
    where = ("--ranks", str(ranks), "--machine", str(machine))
    return json.loads(keel(command, spec(WORKLOAD), *settings, *where, *flags, "--json"))


def calibrate(folder: Path, ranks: int, seconds: float) -> Path:
    machine = folder / f"{ranks}.yaml"
    keel("calibrate", "-o", str(machine), "--seconds", str(seconds), ranks=ranks)
    return machine


def compare_times(folder: Path, rounds: int, seconds: float) -> bool:
    cases = {
        f"{name} on {ranks}, {layout}, {strategy}": (ranks, (*COMMON, *model, layout, strategy))
        for (name, model), (ranks, layout), strategy in itertools.product(
            MODELS.items(), LAYOUTS, STRATEGIES
        )
    }
    ratios: dict[str, list[float]] = {name: [] for name in cases}
    with race() as running:
        jobs = {
            name: running.keel(WORKLOAD, *settings, ranks=ranks, threads=1)
            for name, (ranks, settings) in cases.items()
        }
        for _, count in itertools.product(range(rounds), (1, 2)):
            machine = calibrate(folder, count, seconds)
            for name, (ranks, settings) in cases.items():
                if ranks == count:
                    jobs[name].take_turn()
                    predicted = ask("plan", settings, ranks, machine)["step_seconds"]
                    ratios[name].append(predicted / jobs[name].turns[-1])
    errors = {name: statistics.median(each) - 1 for name, each in ratios.items()}
    for name, error in errors.items():
        print(f"  {name:62}{jobs[name].seconds * 1000:7.0f} ms{error:+8.1%}")
    return verdict("median error", statistics.median(map(abs, errors.values())), most=0.1)


def head_to_head(one: Contender, other: Contender, rounds: int) -> float:
    """One's speed over the other's, in new turns side by side: a grid's winner was partly lucky."""
    one.turns.clear()
    other.turns.clear()
    take_turns((one, other), rounds)
    return one.speed_over(other)


def compare_tuning(folder: Path, rounds: int, seconds: float) -> bool:
    machine = calibrate(folder, 2, seconds)
    model = (*COMMON, *MODELS["llama"])
    layouts = [layout for ranks, layout in LAYOUTS if ranks == 2]
    sizes = ("train.micro_batch=1", "train.micro_batch=2")
    grid = [(*model, *each) for each in itertools.product(layouts, sizes, STRATEGIES)]
    needs = [
        max(rank["device_bytes"] for rank in ask("plan", settings, 2, machine)["ranks"])
        for settings in grid
    ]
    with race() as running:
        tried = [running.keel(WORKLOAD, *settings, ranks=2, threads=1) for settings in grid]
        tuned: dict[int, Contender] = {}
        for cap in (min(needs), statistics.median_low(needs), max(needs)):
            flags = ("--memory", str(cap), "--headroom", "0")
            best = ask("tune", model, 2, machine, *flags)["candidates"][0]
            print(f"  tuned under {cap / 2**20:.0f} MiB:", *best["overrides"][len(model) :])
            tuned[cap] = running.keel(WORKLOAD, *best["overrides"], ranks=2, threads=1)
        running.run(rounds)
        ranking = sorted(zip(tried, needs, strict=True), key=lambda each: each[0].seconds)
        met = []
        for cap, job in tuned.items():
            winner = next(other for other, need in ranking if need <= cap)
            slowdown = head_to_head(winner, job, 6 * rounds)
            what = f"under {cap / 2**20:.0f} MiB, the tuned time over the grid's best"
            met.append(verdict(what, slowdown, most=1.07))
    return all(met)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=30, help="for each calibration")
    parser.add_argument("--only", choices=("times", "tuning"))
    options = parser.parse_args()
    parts = {"times": compare_times, "tuning": compare_tuning}
    with tempfile.TemporaryDirectory() as folder:
        met = [
            compare(Path(folder), options.rounds, options.seconds)
            for name, compare in parts.items()
            if options.only in (None, name)
        ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
