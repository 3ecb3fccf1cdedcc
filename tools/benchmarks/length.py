"""Follows llama-8m's activation memory and FLOP rate from 1,024 tokens to 10,240.

Exits 1 if memory grows faster than the length, or the rate moves by more than 20%.
"""

import argparse
import sys

from _race import MIB, plan, race, verdict

WORKLOAD = "llama-8m"
LENGTHS = (1024, 4096, 10240)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    settings = {length: ("train.batch=1", f"data.seq_len={length}") for length in LENGTHS}
    plans = {length: plan(WORKLOAD, *settings[length]) for length in LENGTHS}
    held = {length: plans[length]["ranks"][0]["parts"]["activations"] for length in LENGTHS}
    with race() as running:
        runs = {length: running.keel(WORKLOAD, *settings[length]) for length in LENGTHS}
        running.run(options.rounds)

        print("  length  GFLOP/s  activation MiB  peak MiB")
        for length, run in runs.items():
            rate = plans[length]["flops"] / run.seconds / 1e9
            print(f"{length:8}{rate:9.0f}{held[length] / MIB:16,.0f}{run.peak_mib:10,.0f}")
        first = LENGTHS[0]
        met = []
        for length in LENGTHS[1:]:
            work = plans[length]["flops"] / plans[first]["flops"]
            rate = runs[length].speed_over(runs[first]) * work
            growth = held[length] / held[first] * first / length
            met.append(verdict(f"rate at {length} over {first}", rate, least=0.8, most=1.2))
            met.append(verdict(f"bytes a token at {length} over {first}", growth, most=1.01))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
