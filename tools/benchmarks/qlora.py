"""Times QLoRA beside PEFT with bitsandbytes and Keel's own LoRA, and measures an 8B model's step.

`speed` trains SmolLM2-135M on the chats of `chat`. `memory` takes one step of configs/qlora-8b.yaml
and saves it, which needs 8 GiB, 6 GiB of disk and several minutes. Exits 1 if a target is missed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from _race import KEEL, MIB, ROOT, plan, race, spec, verdict
from chat import CHATS, LONGEST, LORA_RANK, WAYS, WORKLOAD, write_chats


def measure_speed(folder: Path, options: argparse.Namespace) -> bool:
    chats = folder / "chats.jsonl"
    write_chats(chats)
    settings = [f"data.seq_len={LONGEST}", f"data.train={chats}", f"model.lora.rank={LORA_RANK}"]
    settings += [f"train.batch={CHATS}", "train.micro_batch=null"]
    flags = [f"--lora-rank={LORA_RANK}", "--nf4"]
    with race() as running:
        qlora = running.keel(WORKLOAD, *settings, "model.quantize=nf4")
        lora = running.keel(WORKLOAD, *settings)
        peers = {
            f"PEFT in nf4, {way}": running.script("_chat_peer.py", spec(WORKLOAD), str(chats), way, *flags)
            for way in options.ways
        }
        running.run(options.rounds)
        print(f"{'':28}tokens/s  peak MiB")
        for name, one in ({"Keel, QLoRA": qlora, "Keel, LoRA": lora} | peers).items():
            print(f"  {name:26}{one.tokens_per_second:8,.0f}{one.peak_mib:10,.0f}")
        met = [
            verdict("speed over the best of PEFT", min(map(qlora.speed_over, peers.values())), least=2),
            verdict("speed over LoRA's", qlora.speed_over(lora), least=0.9),
        ]
    return all(met)


def measure_memory(folder: Path, options: argparse.Namespace) -> bool:
    settings = ["train.steps=1", f"output.dir={folder / 'run'}", *options.set]
    rank = plan("qlora-8b", *settings)["ranks"][0]
    planned = (rank["device_bytes"] + rank["host_bytes"]) / MIB
    child = subprocess.Popen([str(KEEL), "train", spec("qlora-8b"), *settings])
    _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        return False
    step = json.loads((folder / "run/metrics.jsonl").read_text())
    peak = usage.ru_maxrss / 1024
    print(f"{step['tokens']} tokens in {step['seconds']:.0f} s; {planned:,.0f} MiB planned, {peak:,.0f} used")
    met = [
        verdict("peak in GiB", peak / 1024, most=8),
        verdict("MiB from the plan", abs(peak - planned), most=48),
    ]
    return all(met)


def main() -> int:
    measures = {"speed": measure_speed, "memory": measure_memory}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=list(measures))
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS), help="of the peer")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="for `memory`")
    options = parser.parse_args()
    names = [options.only] if options.only else list(measures)
    with tempfile.TemporaryDirectory(dir=ROOT / "build") as folder:
        met = [measures[name](Path(folder), options) for name in names]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
