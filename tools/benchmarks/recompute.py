"""Tabulates memory against step time for each recompute strategy, beside PyTorch."""

import argparse
import resource
import sys
import time
from typing import Any

from _race import MIB, plan, race, verdict

WORKLOAD = "llama-8m"
REFINED = "recompute={name: refined, keep: {flash_attn: all, attention_row_ln: all}}"
FULL = "recompute={name: full}"


def auto(budget: float) -> str:
    return f"recompute={{name: auto, budget: {int(budget)}}}"


def device_bytes(planned: Any) -> int:
    return max(int(rank["device_bytes"]) for rank in planned["ranks"])


def activations(planned: Any) -> float:
    return float(planned["ranks"][0]["parts"]["activations"])


def extra_flops(planned: Any) -> float:
    return float(100 * planned["recompute_flops"] / planned["flops"])


def tabulate(rounds: int) -> None:
    most, least = device_bytes(plan(WORKLOAD)), device_bytes(plan(WORKLOAD, FULL))
    settings = {"none": "recompute={name: none}", "refined": REFINED, "full": FULL}
    for fifth in range(4, -1, -1):
        budget = least + (most - least) * fifth / 5
        settings[f"auto, {budget / MIB:.0f} MiB"] = auto(budget)
    with race() as running:
        runs = {name: running.keel(WORKLOAD, setting) for name, setting in settings.items()}
        runs["PyTorch"] = running.peer(WORKLOAD)
        runs["PyTorch, checkpointed"] = running.peer(WORKLOAD, "--checkpoint")
        running.run(rounds)

        print(f"{WORKLOAD:24}planned MiB  activations  more FLOPs  peak MiB  step s  over none")
        for name, run in runs.items():
            figures = ""
            if name in settings:
                planned = plan(WORKLOAD, settings[name])
                figures = f"{device_bytes(planned) / MIB:11.0f}{activations(planned) / MIB:13.0f}"
                figures += f"{extra_flops(planned):11.1f}%"
            slower = runs["none"].speed_over(run)
            print(f"  {name:22}{figures:36}{run.peak_mib:10,.0f}{run.seconds:8.2f}{slower:11.2f}")


def check_halving() -> bool:
    none = plan(WORKLOAD)
    parts = none["ranks"][0]["parts"]
    lasting = parts["parameters"] + parts["gradients"] + parts["optimizer_state"]
    halved = plan(WORKLOAD, auto(lasting + activations(none) / 2))
    print("with a budget that leaves room for half of the activations")
    return all(
        [
            verdict("activations under none, MiB", activations(none) / MIB, most=200),
            verdict("share of them under auto", activations(halved) / activations(none), most=0.5),
            verdict("more FLOPs, %", extra_flops(halved), most=12),
        ]
    )


def check_planning() -> bool:
    """Comes before any other child process, since the largest one's size is all that is known."""
    met = True
    for layers in (20, 40, 80):
        job = ("llama-70b", f"model.with.layers={layers}", "parallel={}", "train.batch=1")
        ends = (plan(*job, f"recompute={{name: {name}}}") for name in ("none", "full"))
        budget = sum(map(device_bytes, ends)) / 2
        began = time.perf_counter()
        planned = plan(*job, auto(budget))
        seconds = time.perf_counter() - began
        print(f"planning llama-70b with {layers} layers: {extra_flops(planned):.1f}% more FLOPs")
        met &= verdict("seconds", seconds, most=10)
    peak_kib = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    return verdict("peak MiB", peak_kib / 1024, most=1024) and met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="0 plans without training")
    options = parser.parse_args()
    met = [check_planning(), check_halving()]
    if options.rounds > 0:
        tabulate(options.rounds)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
