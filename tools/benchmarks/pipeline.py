"""Sets zero_bubble beside 1F1B on two one-thread ranks, and both beside what the plan says.

Exits 1 unless zero_bubble gains at least half of what its planned idle share promises.
"""

import argparse
import sys

from _race import plan, race, verdict

WORKLOAD = "llama-8m"
# With llama-8m's own vocabulary, the head would be most of the second stage.
MODEL = ("model.with.layers=8", "model.with.vocab=512", "parallel.pipeline.degree=2")
SCHEDULES = ("1f1b", "zero_bubble")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    met = []
    for micro_batches in (2, 4):
        settings = [
            (
                *MODEL,
                f"train.batch={micro_batches}",
                "train.micro_batch=1",
                f"parallel.pipeline.schedule={schedule}",
            )
            for schedule in SCHEDULES
        ]
        plain_idle, filled_idle = (plan(WORKLOAD, *each)["pipeline_bubble"] for each in settings)
        planned = (1 - filled_idle) / (1 - plain_idle) - 1
        with race() as running:
            plain, filled = (running.keel(WORKLOAD, *each, ranks=2, threads=1) for each in settings)
            running.run(options.rounds)
            gained = filled.speed_over(plain) - 1
        print(f"{micro_batches} micro-batches: {gained:.1%} faster, and {planned:.1%} planned")
        met.append(verdict("measured over planned gain", gained / planned, least=0.5))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
