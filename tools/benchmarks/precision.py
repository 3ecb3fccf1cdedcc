"""Sets the speed of 16-bit training beside fp32's. Exits 1 if bf16 is below 0.85 of it."""

import argparse
import sys

from _race import WORKLOADS, race, verdict


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", choices=WORKLOADS, default="llama-8m")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    with race() as running:
        names = ("fp32", "bf16", "fp16")
        runs = {name: running.keel(options.workload, f"train.precision={name}") for name in names}
        running.run(options.rounds)

        print(f"{options.workload:14}tokens/s  over fp32  peak MiB")
        for name, run in runs.items():
            ratio = run.speed_over(runs["fp32"])
            print(f"  {name:12}{run.tokens_per_second:8,.0f}{ratio:11.2f}{run.peak_mib:10,.0f}")
        return 0 if verdict("bf16 over fp32", runs["bf16"].speed_over(runs["fp32"]), 0.85) else 1


if __name__ == "__main__":
    sys.exit(main())
