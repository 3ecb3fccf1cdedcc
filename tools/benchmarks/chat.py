"""Fine-tunes SmolLM2-135M on chats of uneven length, beside Transformers and PEFT.

The lengths are log-normal, and the first 40% of each chat is a prompt that does not count. Every
step has the same chats, so that all steps are the same work. Exits 1 if a target is missed.
"""

import argparse
import json
import math
import random
import statistics
import sys
import tempfile
from pathlib import Path

from _race import race, spec, verdict

WORKLOAD = "smollm2-135m"
CHATS = 8
LONGEST = 512
LENGTHS = statistics.NormalDist(4.8, 0.6)  # of their logarithms: the median is 122 tokens
LORA_RANK = 16
WAYS = ("padded", "single", "flattened")


def write_chats(file: Path) -> None:
    draw = random.Random(0)
    with file.open("w") as rows:
        for index in range(CHATS):
            length = round(math.exp(LENGTHS.inv_cdf((index + 0.5) / CHATS)))
            ids = draw.choices(range(40000), k=min(length, LONGEST))
            prompt = 2 * len(ids) // 5
            print(json.dumps({"input_ids": ids, "labels": [-100] * prompt + ids[prompt:]}), file=rows)


def measure(chats: Path, lora: bool, ways: list[str], rounds: int) -> bool:
    settings = [f"data.seq_len={LONGEST}", "train.micro_batch=1"]
    settings += [f"model.lora={{rank: {LORA_RANK}}}"] * lora
    flags = [f"--lora-rank={LORA_RANK}"] * lora
    with race() as running:
        keel = running.keel(WORKLOAD, *settings, f"data.train={chats}", f"train.batch={CHATS}")
        full = running.keel(WORKLOAD, *settings, "train.batch=2")
        peers = {
            f"Transformers, {way}": running.script("_chat_peer.py", spec(WORKLOAD), str(chats), way, *flags)
            for way in ways
        }
        running.run(rounds)

        print(f"{'LoRA' if lora else 'all weights':28}tokens/s  peak MiB")
        for name, one in ({"Keel": keel, "Keel, full rows": full} | peers).items():
            print(f"  {name:26}{one.tokens_per_second:8,.0f}{one.peak_mib:10,.0f}")
        best = min(peers.values(), key=keel.speed_over)
        tokens = keel.steps()[0]["tokens"] / full.steps()[0]["tokens"]
        met = [
            verdict("speed over the best of Transformers", keel.speed_over(best), least=1.5),
            verdict("memory over its", keel.peak_mib / best.peak_mib, most=1),
            verdict("speed over full rows", keel.speed_over(full) * tokens, least=0.85),
        ]
    return all(met)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["full", "lora"])
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS), help="of the peer")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        chats = Path(folder) / "chats.jsonl"
        write_chats(chats)
        kinds = [options.only] if options.only else ["full", "lora"]
        met = [measure(chats, kind == "lora", options.ways, options.rounds) for kind in kinds]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
