"""Sets two one-thread ranks of llama-8m beside one, two unconnected, and PyTorch's DDP.

All train on the same batch of two examples. Exits 1 if a target is missed.
"""

import argparse
import sys

from _race import race, verdict

WORKLOAD = "llama-8m"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--eager-only", action="store_true", help="save the minutes of compiling")
    options = parser.parse_args()
    with race() as running:
        one = running.keel(WORKLOAD, threads=1)
        apart = running.unconnected(WORKLOAD, "train.batch=1")
        layouts = {
            "data": running.keel(WORKLOAD, "parallel.data.zero=1", ranks=2, threads=1),
            "tensor": running.keel(WORKLOAD, "parallel.tensor.degree=2", ranks=2, threads=1),
        }
        peers = {"DDP, eager": running.peer(WORKLOAD, ranks=2, threads=1)}
        if not options.eager_only:
            peers["DDP, compiled"] = running.peer(WORKLOAD, "--compile", ranks=2, threads=1)
        running.run(options.rounds)

        print(f"{WORKLOAD:18}tokens/s")
        for name, contender in ({"one rank": one} | layouts | peers).items():
            print(f"  {name:16}{contender.tokens_per_second:8,.0f}")
        met = [verdict("data over two unconnected", layouts["data"].speed_over(apart), least=0.95)]
        for name, least in (("data", 0.93), ("tensor", 0.8)):
            over_ddp = min(layouts[name].speed_over(peer) for peer in peers.values())
            met.append(
                verdict(f"{name} over twice one rank", layouts[name].speed_over(one) / 2, least)
            )
            met.append(verdict(f"{name} over DDP", over_ddp, least=1))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
