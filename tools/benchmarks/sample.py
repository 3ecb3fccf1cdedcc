"""Sets `keel sample` beside Transformers' generate: SmolLM2-135M, greedy, in fp32.

Neither is charged for loading the model: Keel's time is that of its command, less that of one that
writes a single token after a single token. Exits 1 if Keel is the slower.
"""

import argparse
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import transformers as hf
from _race import KEEL, verdict
from huggingface_hub import snapshot_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ["*config.json", "model.safetensors", "tokenizer.json"]


def processor_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


class Contest:
    def __init__(self, model: str, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._folder = snapshot_download(model, allow_patterns=FILES, ignore_patterns=["*/*"])
        self._model: Any = hf.AutoModelForCausalLM.from_pretrained(self._folder, dtype="float32")
        self.tokenizer: Any = hf.AutoTokenizer.from_pretrained(self._folder)

    def keel(self, prompt: str, tokens: int) -> float:
        command = [str(KEEL), "sample", self._folder, "--prompt", prompt, "--temperature", "0"]
        began = self._clock()
        subprocess.run([*command, "--max-tokens", str(tokens)], stdout=subprocess.PIPE, check=True)
        return self._clock() - began

    def transformers(self, prompt: str, tokens: int) -> float:
        began = self._clock()
        given = self.tokenizer(prompt, return_tensors="pt")
        ids = self._model.generate(**given, do_sample=False, max_new_tokens=tokens)
        if ids.shape[1] < given["input_ids"].shape[1] + tokens:
            sys.exit("the text ended early, so there is too little to time")
        return self._clock() - began


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--tokens", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--processor-time", action="store_true", help="for a busy machine")
    options = parser.parse_args()
    clock = processor_seconds if options.processor_time else time.perf_counter
    contest = Contest(options.model, clock)
    counting = contest.tokenizer(", ".join(map(str, range(1, 400))))["input_ids"]
    contest.transformers("1, 2, 3,", 4)

    met = []
    for length in (12, 500):
        prompt = contest.tokenizer.decode(counting[:length])
        ours, theirs = [], []
        for _ in range(options.rounds):
            ours.append(contest.keel(prompt, options.tokens) - contest.keel("1", 1))
            theirs.append(contest.transformers(prompt, options.tokens))
        print(f"{options.tokens} tokens after a prompt of {length}")
        for name, seconds in (("Keel", ours), ("Transformers", theirs)):
            print(f"  {name:14}{statistics.median(seconds):6.2f} s")
        ratio = statistics.median(b / a for a, b in zip(ours, theirs, strict=True))
        met.append(verdict("speed over Transformers'", ratio, least=1))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
