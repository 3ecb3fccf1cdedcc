"""Times saving and loading a 135M-parameter run against a plain synced write of the same size.

Each round drops the checkpoint from the page cache, resumes from it, runs one step and saves.
Loading includes checking every checksum. Exits 1 if a median ratio is above 2.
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


def train(keel: Path, ranks: int, run: Path, stop_at: int) -> str:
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
    ]
    command = [*launcher, str(keel), "train", spec("smollm2-135m"), *settings]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(result.stderr)
    return result.stderr


def reported_seconds(pattern: str, log: str) -> float:
    found = re.search(pattern + r" in ([0-9.]+)s", log)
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

    saves, loads = [], []
    with tempfile.TemporaryDirectory(dir=options.dir) as folder:
        run = Path(folder).resolve() / "run"
        train(options.keel, options.ranks, run, 1)
        print("     GiB  plain write     save     load")
        for step in range(2, 2 + options.rounds):
            files = list(run.glob("checkpoints/step-*/*"))
            size = sum(file.stat().st_size for file in files)
            plain = plain_write_seconds(Path(folder) / "plain", size)
            drop_from_cache(files)
            log = train(options.keel, options.ranks, run, step)
            save = reported_seconds(f"saved step {step}", log)
            load = reported_seconds("loaded", log)
            print(f"{size / 2**30:8.2f} {plain:11.2f}s {save:7.2f}s {load:7.2f}s", flush=True)
            saves.append(save / plain)
            loads.append(load / plain)

    save, load = statistics.median(saves), statistics.median(loads)
    print(f"median of the plain write's time: save {save:.2f}, load {load:.2f} (limit {LIMIT})")
    return 0 if max(save, load) <= LIMIT else 1


if __name__ == "__main__":
    sys.exit(main())
