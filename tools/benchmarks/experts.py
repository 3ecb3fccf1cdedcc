"""Sets four of Granite's layers of experts beside Transformers, and beside Keel's dense Llama.

Transformers' speed is that of its fastest kernel for experts. Exits 1 if a target is missed.
"""

import argparse
import sys

from _race import plan, race, spec, verdict

WORKLOAD = "granite-experts"
DENSE = "smollm2-135m"
# batched_mm copies an expert's weights for each of the 16,384 choices, which takes 100 GB here.
KERNELS = ("grouped_mm", "eager")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    flops, dense_flops = plan(WORKLOAD)["flops"], plan(DENSE)["flops"]
    with race() as running:
        keel = running.keel(WORKLOAD)
        peers = {
            f"Transformers, {k}": running.script("_granite.py", spec(WORKLOAD), k) for k in KERNELS
        }
        dense = running.keel(DENSE)
        running.run(options.rounds)

        print(f"{WORKLOAD:28}tokens/s  GFLOP/s  peak MiB")
        for name, one in ({"Keel": keel} | peers).items():
            rate = flops / one.seconds / 1e9
            print(f"  {name:26}{one.tokens_per_second:8,.0f}{rate:9.0f}{one.peak_mib:10,.0f}")
        print(f"  {'Keel, ' + DENSE:34}{dense_flops / dense.seconds / 1e9:9.0f}")
        speed = min(map(keel.speed_over, peers.values()))
        share = keel.speed_over(dense) * flops / dense_flops
        met = [
            verdict("speed over Transformers'", speed, least=1.5),
            verdict("GFLOP/s over the dense model's", share, least=0.75),
        ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
