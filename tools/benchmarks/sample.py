"""Sets `keel sample` beside Transformers' generate: SmolLM2-135M, in fp32.

`batch` answers uneven chat prompts together, and Keel has to be twice as fast. `single` continues
one short text and one long one, and Keel must not be the slower. Both are greedy, so that the two
write the same tokens. Neither is charged for loading the model: Keel's time is that of its command,
less that of one that writes a single token after a single token.
"""

import argparse
import json
import random
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import transformers as hf
from _race import KEEL, verdict
from huggingface_hub import snapshot_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ["*config.json", "model.safetensors", "tokenizer.json"]
PEOPLE = ["Ada", "The miller", "A tired nurse", "Our neighbour", "The captain", "My cousin"]
DEEDS = [
    "mended the old clock in the hall",
    "carried six baskets of pears to the market",
    "lost a key on the way to the harbour",
    "painted the garden gate green",
    "read the letter twice and put it away",
    "waited an hour for the last train",
]
TASKS = ["Go on with this story.", "Sum this up.", "Who is named first?", "Make a poem of this."]


def processor_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def uneven_prompts(count: int) -> list[str]:
    """Most are short and a few long, as users' are."""
    chance = random.Random(0)
    prompts = []
    for _ in range(count):
        sentences = min(12, 1 + int(chance.expovariate(1 / 3)))
        story = [f"{chance.choice(PEOPLE)} {chance.choice(DEEDS)}." for _ in range(sentences)]
        prompts.append(" ".join([*story, chance.choice(TASKS)]))
    return prompts


class Contest:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self._clock = processor_seconds if options.processor_time else time.perf_counter
        self._folder = snapshot_download(
            options.model, allow_patterns=FILES, ignore_patterns=["*/*"]
        )
        self._model: Any = hf.AutoModelForCausalLM.from_pretrained(self._folder, dtype="float32")
        self.tokenizer: Any = hf.AutoTokenizer.from_pretrained(self._folder, padding_side="left")
        self.transformers(["1, 2, 3,"], 4)

    def keel(self, prompts: list[str], tokens: int) -> list[str]:
        command = [str(KEEL), "sample", self._folder, "--prompts", "-", "--temperature", "0"]
        command += ["--max-tokens", str(tokens), "--batch", str(self.options.batch)]
        rows = "".join(json.dumps({"prompt": prompt}) + "\n" for prompt in prompts)
        done = subprocess.run(command, input=rows, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            sys.exit(done.stderr)
        return [json.loads(line)["completion"] for line in done.stdout.splitlines()]

    def transformers(self, prompts: list[str], tokens: int) -> list[str]:
        texts = []
        for first in range(0, len(prompts), self.options.batch):
            some = prompts[first : first + self.options.batch]
            given = self.tokenizer(some, return_tensors="pt", padding=True)
            ids = self._model.generate(**given, do_sample=False, max_new_tokens=tokens)
            new = ids[:, given["input_ids"].shape[1] :]
            texts += self.tokenizer.batch_decode(new, skip_special_tokens=True)
        return texts

    def _timed(self, work: Callable[[], list[str]]) -> tuple[float, list[str]]:
        began = self._clock()
        texts = work()
        return self._clock() - began, texts

    def race(self, prompts: list[str], least: float) -> bool:
        tokens = self.options.tokens
        ours, theirs = [], []
        for _ in range(self.options.rounds):
            loading, _texts = self._timed(partial(self.keel, ["1"], 1))
            seconds, written = self._timed(partial(self.keel, prompts, tokens))
            ours.append(seconds - loading)
            seconds, wanted = self._timed(partial(self.transformers, prompts, tokens))
            theirs.append(seconds)
        same = sum(a == b for a, b in zip(written, wanted, strict=True))
        count = sum(len(ids) for ids in self.tokenizer(written)["input_ids"])
        print(f"  {count} tokens; {same} of {len(prompts)} texts are the same")
        for name, times in (("Keel", ours), ("Transformers", theirs)):
            print(f"  {name:14}{statistics.median(times):6.2f} s")
        ratio = statistics.median(b / a for a, b in zip(ours, theirs, strict=True))
        # Rounding may part a few texts at a near-tie. More, and the two did different work.
        return verdict("speed over Transformers'", ratio, least) and same >= 0.9 * len(prompts)


def batch(contest: Contest) -> bool:
    prompts = [
        contest.tokenizer.apply_chat_template(
            [{"role": "user", "content": text}], add_generation_prompt=True, tokenize=False
        )
        for text in uneven_prompts(contest.options.prompts)
    ]
    lengths = [len(ids) for ids in contest.tokenizer(prompts)["input_ids"]]
    mean = statistics.mean(lengths)
    print(
        f"{len(prompts)} prompts of {min(lengths)} to {max(lengths)} tokens, {mean:.0f} on average"
    )
    return contest.race(prompts, least=2)


def single(contest: Contest) -> bool:
    counting = contest.tokenizer(", ".join(map(str, range(1, 400))))["input_ids"]
    met = []
    for length in (12, 500):
        print(f"one prompt of {length} tokens")
        met.append(contest.race([contest.tokenizer.decode(counting[:length])], least=1))
    return all(met)


def main() -> int:
    cases = {"batch": batch, "single": single}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=cases)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--prompts", type=int, default=32)
    parser.add_argument("--batch", type=int, default=32, help="texts under way at once")
    parser.add_argument("--tokens", type=int, default=100, help="the most for each text")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--processor-time", action="store_true", help="for a busy machine")
    options = parser.parse_args()
    contest = Contest(options)
    met = [case(contest) for name, case in cases.items() if options.only in (None, name)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
