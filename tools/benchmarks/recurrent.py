"""Sets four of Qwen3.5's layers beside Transformers, and beside Keel's dense Llama.

Transformers' backward pass grows with the square of the length.
Exits 1 if a target is missed.
"""

import argparse
import sys

from _race import plan, race, spec, verdict

WORKLOAD = "qwen3_5-layers"
DENSE = "smollm2-135m"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--length", type=int, default=2048, help="of the one row of a step")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    length = f"data.seq_len={options.length}"
    flops, dense_flops = plan(WORKLOAD, length)["flops"], plan(DENSE)["flops"]
    with race() as running:
        keel = running.keel(WORKLOAD, length)
        peer = running.script("_qwen3_5.py", spec(WORKLOAD), str(options.length))
        dense, peak = running.keel(DENSE), running.peak()
        running.run(options.rounds)

        print(f"{WORKLOAD:28}tokens/s  GFLOP/s  of peak  peak MiB")
        for name, one in {"Keel": keel, "Transformers": peer}.items():
            rate, share = flops / one.seconds / 1e9, one.flop_rate_over(peak, flops)
            speed = f"{one.tokens_per_second:8,.0f}{rate:9.0f}{share:9.2f}"
            print(f"  {name:26}{speed}{one.peak_mib:10,.0f}")
        print(f"  {'Keel, ' + DENSE:34}{dense_flops / dense.seconds / 1e9:9.0f}")
        share = keel.speed_over(dense) * flops / dense_flops
        met = [
            verdict("speed over Transformers'", keel.speed_over(peer), least=3),
            verdict("GFLOP/s over the dense model's", share, least=0.7),
        ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
