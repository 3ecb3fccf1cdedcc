"""Fine-tunes SmolLM2-135M on rows that share three quarters of their tokens, with and without sharing.

The rest of each row is a question and an answer of uneven length. Exits 1 if the target is missed.
"""

import argparse
import json
import random
import sys
import tempfile
from pathlib import Path

from _race import race, verdict

WORKLOAD = "smollm2-135m"
ROWS = 32
SHARED = 72
OWN = (12, 20, 28, 36)  # a third of SHARED, on average


def write_rows(file: Path) -> None:
    draw = random.Random(0)
    start = draw.choices(range(40000), k=SHARED)
    with file.open("w") as rows:
        for index in range(ROWS):
            ids = start + draw.choices(range(40000), k=OWN[index % len(OWN)])
            prompt = (SHARED + len(ids)) // 2
            print(json.dumps({"input_ids": ids, "labels": [-100] * prompt + ids[prompt:]}), file=rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, race() as running:
        rows = Path(folder) / "rows.jsonl"
        write_rows(rows)
        settings = [f"data.train={rows}", f"data.seq_len={SHARED + max(OWN)}"]
        settings += [f"train.batch={ROWS}", "train.micro_batch=null"]
        shared = running.keel(WORKLOAD, *settings)
        plain = running.keel(WORKLOAD, *settings, "data.share_starts=false")
        running.run(options.rounds)
        print("                 tokens/s  peak MiB")
        for name, one in {"by default": shared, "without sharing": plain}.items():
            print(f"  {name:15}{one.tokens_per_second:8,.0f}{one.peak_mib:10,.0f}")
        return 0 if verdict("speed over that", shared.speed_over(plain), least=2.5) else 1


if __name__ == "__main__":
    sys.exit(main())
