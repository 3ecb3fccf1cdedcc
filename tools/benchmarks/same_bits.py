"""Sets train.same_bits beside the default, on SmolLM2-135M's shape: on full rows, and on chats.

Each step has two leaves. Exits 1 if a target is missed.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from _race import race, verdict
from chat import CHATS, LONGEST, WORKLOAD, write_chats

FULL_ROWS = 4


def measure(name: str, settings: list[str], ranks: int, rounds: int) -> bool:
    with race() as running:
        plain = running.keel(WORKLOAD, *settings, ranks=ranks)
        keyed = running.keel(WORKLOAD, *settings, "train.same_bits=true", ranks=ranks)
        running.run(rounds)
        print(f"{name:14}tokens/s  peak MiB")
        for label, one in {"by default": plain, "same_bits": keyed}.items():
            print(f"  {label:12}{one.tokens_per_second:8,.0f}{one.peak_mib:10,.0f}")
        return verdict("speed over the default", keyed.speed_over(plain), least=0.85)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["full", "chats"])
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("settings", nargs="*", help="for both, such as model.with.layers=8")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        chats = Path(folder) / "chats.jsonl"
        write_chats(chats)
        kinds = {
            "full": [f"train.batch={FULL_ROWS}"],
            "chats": [f"data.train={chats}", f"data.seq_len={LONGEST}", f"train.batch={CHATS}"],
        }
        met = [
            measure(name, settings + options.settings, options.ranks, options.rounds)
            for name, settings in kinds.items()
            if options.only in (None, name)
        ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
