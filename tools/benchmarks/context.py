"""Sets two one-thread context ranks of llama-8m beside one rank, on one example of 4,096 tokens.

Exits 1 if the target is missed.
"""

import argparse
import sys

from _race import race, verdict

WORKLOAD = "llama-8m"
SETTINGS = ("data.seq_len=4096", "train.batch=1")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    with race() as running:
        one = running.keel(WORKLOAD, *SETTINGS, threads=1)
        layout = ("parallel.context.degree=2", "parallel.data.zero=1")
        two = running.keel(WORKLOAD, *SETTINGS, *layout, ranks=2, threads=1)
        running.run(options.rounds)

        print(f"{WORKLOAD:18}tokens/s")
        for name, contender in (("one rank", one), ("two ranks", two)):
            print(f"  {name:16}{contender.tokens_per_second:8,.0f}")
        return 0 if verdict("context over twice one rank", two.speed_over(one) / 2, 0.85) else 1


if __name__ == "__main__":
    sys.exit(main())
