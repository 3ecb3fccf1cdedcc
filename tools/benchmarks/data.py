"""Shows that time grows at most linearly with rows and files, and that memory stays with the plan.

Each case trains a tiny model for one step from an empty cache, at one size and at ten times that
size, under a limit of 256 descriptors. Exits 1 if the larger takes more than 12 times the processor
time, or if a peak is more than 48 MiB above the plan.
"""

import argparse
import gzip
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from _race import KEEL, MIB, ROOT

MOST_EXCESS = 48 * MIB
MOST_SLOWDOWN = 12  # ten, and room for noise
DESCRIPTORS = 256
ROWS_IN_A_FILE = 40
WORDS = (ROOT / "docs/data.md").read_text().encode("ascii", "ignore").decode().split()


def sentence(rng: random.Random) -> str:
    return " ".join(rng.choices(WORDS, k=rng.randint(4, 16)))[:120]


def completion_row(rng: random.Random) -> str:
    return json.dumps({"prompt": sentence(rng), "completion": sentence(rng)}) + "\n"


def text_row(rng: random.Random) -> str:
    return json.dumps({"text": sentence(rng)}) + "\n"


def write(path: Path, row: Callable[[random.Random], str], count: int) -> str:
    rng = random.Random(path.name)
    with gzip.open(path, "wt", 1) if path.suffix == ".gz" else path.open("w") as file:
        file.writelines(row(rng) for _ in range(count))
    return str(path)


def small_files(folder: Path, count: int) -> list[str]:
    return [write(folder / f"{i}.jsonl", completion_row, ROWS_IN_A_FILE) for i in range(count)]


def glob(folder: Path, count: int) -> str:
    small_files(folder, count)
    return str(folder / "*.jsonl")


@dataclass(frozen=True)
class Case:
    size: int
    train: Callable[[Path, int], Any]


CASES = {
    "rows": Case(30_000, lambda folder, n: write(folder / "a.jsonl", completion_row, n)),
    "gzip-rows": Case(10_000, lambda folder, n: write(folder / "a.jsonl.gz", completion_row, n)),
    "text-rows": Case(100_000, lambda folder, n: write(folder / "a.jsonl", text_row, n)),
    "files": Case(1000, glob),
    "mix-parts": Case(300, lambda folder, n: [{"path": path} for path in small_files(folder, n)]),
}


@dataclass(frozen=True)
class Usage:
    seconds: float
    excess: int


def measure(keel: Path, case: Case, size: int, folder: Path) -> Usage:
    spec = folder / "spec.yaml"
    settings = {
        "model": {"from": "llama", "with": {"layers": 1, "hidden": 32}},
        "data": {"train": case.train(folder, size), "valid": 0.05, "seq_len": 256, "cache": "cache"},
        "train": {"steps": 1, "batch": 2},
        "output": {"dir": "run", "eval_batches": 1},
    }
    spec.write_text(json.dumps(settings))
    log = folder / "log"
    with log.open("w") as out:
        child = subprocess.Popen([keel, "train", spec], stdout=out, stderr=out)
    _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        sys.exit(log.read_text())
    plan = subprocess.run([keel, "plan", spec, "--json"], stdout=subprocess.PIPE, check=True)
    rank = json.loads(plan.stdout)["ranks"][0]
    planned = rank["device_bytes"] + rank["host_bytes"]
    return Usage(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 - planned)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--keel", type=Path, default=KEEL)
    parser.add_argument("--dir", type=Path, default=ROOT / "build", help="for data and cache")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"there is no case {', '.join(sorted(unknown))}")
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (DESCRIPTORS, hard_limit))

    holds = True
    print("case           size  seconds  at 10x    MiB over the plan  at 10x")
    for name in options.cases or CASES:
        case = CASES[name]
        usages = []
        for size in (case.size, 10 * case.size):
            with tempfile.TemporaryDirectory(dir=options.dir) as folder:
                usages.append(measure(options.keel, case, size, Path(folder).resolve()))
        small, large = usages
        sound = large.seconds <= MOST_SLOWDOWN * small.seconds and all(
            usage.excess <= MOST_EXCESS for usage in usages
        )
        print(
            f"{name:10} {case.size:8} {small.seconds:8.1f} {large.seconds:7.1f}"
            f" {small.excess / MIB:20.1f} {large.excess / MIB:7.1f}{'' if sound else '  FAILS'}",
            flush=True,
        )
        holds = holds and sound
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())
