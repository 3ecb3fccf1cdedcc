"""Times saving and loading a 135M-parameter run against a plain synced write of the same size.

Each round drops the checkpoint from the page cache, resumes from it, runs one step and saves.
It then does so again with `output.background_save`, for the time that training pauses. Loading
includes checking every checksum. Exits 1 if a median ratio is above 2, or the pause's above 1/4.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from _race import KEEL, ROOT, spec

LIMIT = 2.0
PAUSE_LIMIT = 0.25


def train(keel: Path, ranks: int, run: Path, stop_at: int, *more: str) -> str:
    """Returns what the command printed on standard error."""
    launcher = [str(ROOT / "tools/lib/launch"), str(ranks)] if ranks > 1 else []
    settings = [
        "data.seq_len=8",
        f"train.batch={ranks}",
        "train.steps=1000",
        f"train.stop_at={stop_at}",
        "parallel.data.zero=3",
        "output.keep_checkpoints=1",
        f"output.dir={run}",
        *more,
    ]
    command = [*launcher, str(keel), "train", spec("smollm2-135m"), *settings]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(result.stderr)
    return result.stderr


def reported_seconds(pattern: str, log: str) -> float:
    found = re.search(pattern + r" ([0-9.]+)s", log)
    if found is None:
        sys.exit(f"keel did not say '{pattern}':\n{log}")
    return float(found[1])


def plain_write_seconds(file: Path, size: int) -> float:
    block = os.urandom(1 << 20)
    began = time.perf_counter()
    with file.open("wb", buffering=0) as stream:
        for offset in range(0, size, len(block)):
            stream.write(block[: size - offset])
        os.fsync(stream.fileno())
    seconds = time.perf_counter() - began
    file.unlink()
    return seconds


def drop_from_cache(files: list[Path]) -> None:
    for file in files:
        with file.open("rb") as stream:
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keel", type=Path, default=KEEL)
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--dir", type=Path, default=ROOT / "build", help="on the disk to measure")
    options = parser.parse_args()

    saves, loads, pauses = [], [], []
    with tempfile.TemporaryDirectory(dir=options.dir) as folder:
        run = Path(folder).resolve() / "run"
        train(options.keel, options.ranks, run, 1)
        print("     GiB  plain write     save     load    pause")
        for step in range(2, 2 + 2 * options.rounds, 2):
            files = list(run.glob("checkpoints/step-*/*"))
            size = sum(file.stat().st_size for file in files)
            plain = plain_write_seconds(Path(folder) / "plain", size)
            drop_from_cache(files)
            log = train(options.keel, options.ranks, run, step)
            save = reported_seconds(f"saved step {step} in", log)
            load = reported_seconds("loaded in", log)
            log = train(options.keel, options.ranks, run, step + 1, "output.background_save=true")
            pause = reported_seconds("paused for", log)
            times = f"{plain:11.2f}s {save:7.2f}s {load:7.2f}s {pause:7.2f}s"
            print(f"{size / 2**30:8.2f} {times}", flush=True)
            pauses.append(pause / plain)
            saves.append(save / plain)
            loads.append(load / plain)

    save, load = statistics.median(saves), statistics.median(loads)
    print(f"median of the plain write's time: save {save:.2f}, load {load:.2f} (limit {LIMIT})")
    pause = statistics.median(pauses)
    print(f"and the pause of a save in the background {pause:.2f} (limit {PAUSE_LIMIT})")
    return 0 if max(save, load) <= LIMIT and pause <= PAUSE_LIMIT else 1


if __name__ == "__main__":
    sys.exit(main())
