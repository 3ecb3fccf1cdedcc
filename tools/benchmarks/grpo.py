"""A step of GRPO on SmolLM2-135M-Instruct, from sampling to the update, beside TRL.

Both complete the same prompts in fp32, a group to a micro-batch, and recompute their layers, as TRL
does by default. The prompts ask for stories, so completions run to their limit. Exits 1 if a target
is missed.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from _race import MIB, plan, race, spec, verdict

WORKLOAD = "smollm2-135m"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SAMPLES = 8
SUBJECTS = (
    "a lighthouse keeper who finds a letter in a bottle, and rows out at dawn to look for its writer",
    "a baker's cat",
    "two sisters who inherit an orchard",
    "the last train of the night, and the passenger who knows why it never stops at one station",
)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--prompts", type=int, default=1, help="in a step")
    parser.add_argument("--max-tokens", type=int, default=24)
    parser.add_argument("--full", action="store_true", help="train all weights, not LoRA")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, race() as running:
        prompts = Path(folder) / "prompts.jsonl"
        with prompts.open("w") as rows:
            for index in range(options.prompts):
                request = f"Write a long story about {SUBJECTS[index % len(SUBJECTS)]}."
                print(json.dumps({"prompt": [{"role": "user", "content": request}]}), file=rows)
        model = {"from": options.model} | ({} if options.full else {"lora": {"rank": 16}})
        objective = {
            "name": "grpo",
            "samples": SAMPLES,
            "max_tokens": options.max_tokens,
            "rewards": [{"name": "length", "target": 1000, "unit": "characters"}],
        }
        settings = (
            f"model={json.dumps(model)}",
            f"data={json.dumps({'train': str(prompts)})}",
            f"objective={json.dumps(objective)}",
            "optimizer={lr: 1e-6, weight_decay: 0}",
            "recompute={name: full}",
            f"train.batch={options.prompts}",
            "train.micro_batch=1",
        )
        planned = plan(WORKLOAD, *settings)["ranks"][0]
        keel = running.keel(WORKLOAD, *settings)
        flags = [f"--samples={SAMPLES}", f"--max-tokens={options.max_tokens}"]
        flags += [] if options.full else ["--lora-rank=16"]
        peer = running.script("_grpo_peer.py", spec(WORKLOAD), options.model, str(prompts), *flags)
        running.run(options.rounds)

        print(f"{'':8}seconds a step  peak MiB")
        for name, one in (("Keel", keel), ("TRL", peer)):
            print(f"  {name:6}{one.seconds:14.2f}{one.peak_mib:10,.0f}")
        fast = verdict("speed over TRL", keel.speed_over(peer), least=2)
        small = verdict("memory over TRL", keel.peak_mib / peer.peak_mib, most=0.5)
        excess = keel.peak_mib - (planned["device_bytes"] + planned["host_bytes"]) / MIB
        as_planned = verdict("MiB above the plan", excess, most=48)
    return 0 if fast and small and as_planned else 1


if __name__ == "__main__":
    sys.exit(main())
