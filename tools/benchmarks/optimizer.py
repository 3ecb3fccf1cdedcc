"""Sets the AdamW update's bytes a second beside a plain copy's. Exits 1 below 0.8 of it."""

import argparse
import ctypes
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from _race import KEEL, spec, verdict

# Far more state than any cache holds, and so few tokens that the rest of a step is short.
VOCAB, HIDDEN = 65536, 512
SETTINGS = (
    f"model.with={{vocab: {VOCAB}, hidden: {HIDDEN}, layers: 1, heads: 4, ffn: {HIDDEN}}}",
    "data.seq_len=2",
    "train.batch=1",
    "train.steps=8",
)
PARAMETERS = VOCAB * HIDDEN + 7 * HIDDEN**2 + 3 * HIDDEN
# It reads the gradient, the weight and both moments, and writes all but the gradient.
BYTES_MOVED = 7 * 4 * PARAMETERS


def update_rate(threads: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [str(KEEL), "train", spec("llama-8m"), *SETTINGS, f"output.dir={folder}"]
        environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
        run = subprocess.run(
            [*command, "--profile"], env=environment, capture_output=True, text=True, check=False
        )
        if run.returncode != 0:
            sys.exit(run.stderr)
        ops = json.loads(Path(folder, "profile.json").read_text())["ops"]
    return BYTES_MOVED / next(float(op["seconds"]) for op in ops if op["op"] == "adamw")


def copy_rate(threads: int) -> float:
    """The C library's memmove on as many threads, counting bytes read and bytes written."""
    share = BYTES_MOVED // 2 // threads
    pairs = [[ctypes.create_string_buffer(share) for _ in range(2)] for _ in range(threads)]
    for pair in pairs:
        for buffer in pair:
            ctypes.memset(buffer, 1, share)
    times = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(7):
            began = time.perf_counter()
            list(pool.map(lambda pair: ctypes.memmove(pair[0], pair[1], share), pairs))
            times.append(time.perf_counter() - began)
    return 2 * share * threads / statistics.median(times)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    rounds = [
        (update_rate(options.threads), copy_rate(options.threads)) for _ in range(options.rounds)
    ]
    print(f"{PARAMETERS / 1e6:.0f}M parameters, {options.threads} threads")
    for name, rates in zip(("AdamW", "copy"), zip(*rounds, strict=True), strict=True):
        print(f"  {name:8}{statistics.median(rates) / 1e9:6.1f} GB/s")
    ratio = statistics.median(update / copy for update, copy in rounds)
    return 0 if verdict("AdamW over the copy", ratio, 0.8) else 1


if __name__ == "__main__":
    sys.exit(main())
