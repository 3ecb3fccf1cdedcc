"""Sets Keel's speed and peak memory beside PyTorch's, on one rank with all cores.

The peer's speed is the better of eager and compiled, and its memory the smaller. Exits 1 if a
target is missed.
"""

import argparse
import sys
from pathlib import Path

from _race import FIGURES, WORKLOADS, plan, race, verdict

MOST_MEMORY = {"llama-8m": 0.35, "smollm2-135m": 0.8}
NEAR_GEMM_RATE = ("llama-8m", "smollm2-135m")
QUICK_TO_START = ("gpt-char", "llama-8m")


def measure(workload: str, options: argparse.Namespace) -> bool:
    fp32 = options.precision == "fp32"
    precision = f"train.precision={options.precision}"
    autocast = () if fp32 else ("--autocast",)
    flops = plan(workload)["flops"]
    with race() as running:
        keel = running.keel(workload, precision)
        other = running.keel(workload, precision, program=options.other) if options.other else None
        peers = {"PyTorch, eager": running.peer(workload, *autocast)}
        if not options.eager_only:
            peers["PyTorch, compiled"] = running.peer(workload, "--compile", *autocast)
        gemm, peak = running.gemm(), running.peak()
        running.run(options.rounds)

        print(f"{workload:22}{FIGURES}")
        for name, one in ({"Keel": keel} | peers).items():
            print(f"  {name:20}{one.figures(flops, peak)}")
        for name, one in {"oneDNN GEMM": gemm, "The processor's peak": peak}.items():
            own = one.steps()[0]["flops"]
            print(f"  {name:28}{own / one.seconds / 1e9:9.0f}{one.flop_rate_over(peak, own):9.2f}")

        over_best = min(keel.speed_over(peer) for peer in peers.values())
        met = [verdict("speed over PyTorch's", over_best, least=1.5 if fp32 else 1.4)]
        if other is not None:
            print(f"  speed over the other build's: {keel.speed_over(other):.2f}")
        if not fp32:
            return all(met)
        if workload in NEAR_GEMM_RATE:
            share = keel.flop_rate_over(gemm, flops)
            met.append(verdict("rate over oneDNN's GEMM", share, least=0.9))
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
    parser.add_argument("--precision", choices=("fp32", "bf16"), default="fp32")
    parser.add_argument("--other", type=Path, metavar="KEEL", help="another build to time as well")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {', '.join(sorted(unknown))}")
    met = [measure(workload, options) for workload in options.workloads or WORKLOADS]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
