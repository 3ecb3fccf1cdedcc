"""Sets another build of Keel, such as an installed wheel, beside the one in build/.

Exits 1 if it runs at less than 0.97 of that one's speed.
"""

import argparse
import sys
from pathlib import Path

from _race import KEEL, WORKLOADS, race, verdict


def measure(workload: str, options: argparse.Namespace) -> bool:
    precision = f"train.precision={options.precision}"
    with race() as running:
        base = running.keel(workload, precision, program=options.base)
        other = running.keel(workload, precision, program=options.other)
        running.run(options.rounds)
        print(
            f"{workload}: {other.tokens_per_second:,.0f} and {base.tokens_per_second:,.0f} tokens/s"
        )
        return verdict("speed over the base's", other.speed_over(base), least=0.97)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, metavar="KEEL")
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--base", type=Path, default=KEEL, metavar="KEEL")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--precision", choices=("fp32", "bf16"), default="fp32")
    options = parser.parse_intermixed_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {', '.join(sorted(unknown))}")
    met = [measure(workload, options) for workload in options.workloads or WORKLOADS]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
