"""DPO on SmolLM2-135M-Instruct with uneven pairs, beside TRL.

Every step has the same pairs, in fp32. Keel scores each with the reference once, before the timed
steps, so its speed is also given with a third more time for that, as a single epoch has it. TRL
races with its defaults, and lean: with the reference precomputed, without gradient checkpointing,
and a pair at a time. Exits 1 if a target is missed against the defaults.
"""

import argparse
import json
import math
import random
import statistics
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

from _race import race, spec, verdict

WORKLOAD = "smollm2-135m"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PAIRS = 4
WORDS = statistics.NormalDist(3.8, 0.6)  # the logarithm of a turn's words, whose median is 45
WAYS = ("default", "lean")


def write_pairs(file: Path, count: int) -> None:
    draw = random.Random(0)
    words = [word for word in topics["execmodel"].split() if word.isalpha()]
    lengths = [round(math.exp(WORDS.inv_cdf((turn + 0.5) / (3 * count)))) for turn in range(3 * count)]
    draw.shuffle(lengths)

    def turn(role: str) -> list[dict[str, str]]:
        return [{"role": role, "content": " ".join(draw.choices(words, k=lengths.pop()))}]

    with file.open("w") as rows:
        for _ in range(count):
            pair = {"prompt": turn("user"), "chosen": turn("assistant"), "rejected": turn("assistant")}
            print(json.dumps(pair), file=rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--pairs", type=int, default=PAIRS)
    parser.add_argument("--lora", action="store_true")
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS), help="of TRL")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, race() as running:
        pairs = Path(folder) / "pairs.jsonl"
        write_pairs(pairs, options.pairs)
        model = {"from": options.model} | ({"lora": {"rank": 16}} if options.lora else {})
        keel = running.keel(
            WORKLOAD,
            f"model={json.dumps(model)}",
            f"data={json.dumps({'train': str(pairs)})}",
            "objective=dpo",
            "optimizer={lr: 1e-6, weight_decay: 0}",
            f"train.batch={options.pairs}",
            "train.micro_batch=1",
        )
        flags = ["--lora-rank=16"] * options.lora
        peers = {
            way: running.script("_dpo_peer.py", spec(WORKLOAD), options.model, str(pairs), way, *flags)
            for way in options.ways
        }
        running.run(options.rounds)

        print(f"{'':18}seconds a step  peak MiB")
        for name, one in ({"Keel": keel} | {f"TRL, {way}": one for way, one in peers.items()}).items():
            print(f"  {name:16}{one.seconds:14.2f}{one.peak_mib:10,.0f}")
        met = []
        for way, peer in peers.items():
            least, most = (2, 0.5) if way == "default" else (0, math.inf)
            met.append(verdict(f"speed over TRL, {way}", keel.speed_over(peer), least=least))
            if way == "default":
                verdict("  with a third more for the reference", keel.speed_over(peer) * 3 / 4)
            met.append(verdict(f"memory over TRL, {way}", keel.peak_mib / peer.peak_mib, most=most))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
