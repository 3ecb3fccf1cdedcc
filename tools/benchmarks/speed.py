"""Sets Keel's speed and peak memory beside PyTorch's, on one rank with all cores.

The peer's speed is the better of eager and compiled, and its memory the smaller. Exits 1 if a
target is missed.
"""

import argparse
import sys

from _race import WORKLOADS, plan, race, verdict

MOST_MEMORY = {"llama-8m": 0.5, "smollm2-135m": 0.85}
QUICK_TO_START = ("gpt-char", "llama-8m")


def measure(workload: str, rounds: int, eager_only: bool) -> bool:
    flops = plan(workload)["flops"]
    with race() as running:
        keel = running.keel(workload)
        peers = {"PyTorch, eager": running.peer(workload)}
        if not eager_only:
            peers["PyTorch, compiled"] = running.peer(workload, "--compile")
        gemm = running.gemm()
        running.run(rounds)

        gemm_rate = max(step["flops"] / step["seconds"] for step in gemm.steps())
        usual_rate = gemm.steps()[0]["flops"] / gemm.seconds
        print(f"{workload:22}tokens/s  GFLOP/s  peak MiB")
        for name, one in ({"Keel": keel} | peers).items():
            rate = flops / one.seconds / 1e9
            print(f"  {name:20}{one.tokens_per_second:8,.0f}{rate:9.0f}{one.peak_mib:10,.0f}")
        print(f"  {'oneDNN GEMM':28}{usual_rate / 1e9:9.0f}  at best {gemm_rate / 1e9:.0f}")

        best = min(peers.values(), key=keel.speed_over)
        # A peer that is itself close to the GEMM rate leaves less room.
        share = flops / best.seconds / gemm_rate
        least = 1.4 if share <= 0.6 else max(0.85 / share, 1.15)
        met = [verdict("speed over PyTorch's", keel.speed_over(best), least=least)]
        if workload in MOST_MEMORY:
            memory = keel.peak_mib / min(peer.peak_mib for peer in peers.values())
            met.append(verdict("memory over PyTorch's", memory, most=MOST_MEMORY[workload]))
        if workload in QUICK_TO_START:
            met.append(verdict("seconds before the first step", keel.start_seconds, most=2))
    return all(met)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--eager-only", action="store_true", help="save the minutes of compiling")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {', '.join(sorted(unknown))}")
    met = [measure(w, options.rounds, options.eager_only) for w in options.workloads or WORKLOADS]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
