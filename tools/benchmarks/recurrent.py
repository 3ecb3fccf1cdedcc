"""Sets four of Qwen3.5's layers beside Transformers, and beside Keel's dense Llama.

Transformers' backward pass grows with the square of the length, so Keel's lead is smaller on shorter
rows. The default length needs 20 GiB. Exits 1 if a target is missed.
"""

import argparse
import sys

from _race import FIGURES, plan, race, spec, verdict

WORKLOAD = "qwen3_5-layers"
DENSE = "smollm2-135m"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--length", type=int, default=8192, help="of the one row of a step")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    length = f"data.seq_len={options.length}"
    flops, dense_flops = plan(WORKLOAD, length)["flops"], plan(DENSE)["flops"]
    with race() as running:
        keel = running.keel(WORKLOAD, length)
        peer = running.script("_qwen3_5.py", spec(WORKLOAD), str(options.length))
        dense, peak = running.keel(DENSE), running.peak()
        running.run(options.rounds)

        print(f"{WORKLOAD:28}{FIGURES}")
        for name, one in {"Keel": keel, "Transformers": peer}.items():
            print(f"  {name:26}{one.figures(flops, peak)}")
        print(f"  {'Keel, ' + DENSE:34}{dense_flops / dense.seconds / 1e9:9.0f}")
        share = keel.speed_over(dense) * flops / dense_flops
        met = [
            verdict("speed over Transformers'", keel.speed_over(peer), least=3),
            verdict("GFLOP/s over the dense model's", share, least=0.7),
        ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
