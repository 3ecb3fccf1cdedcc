"""Greedy text of GPT-2 and SmolLM2 against Transformers' generate, from short and long prompts."""

import argparse
import sys
from typing import Any

import transformers as hf
from _harness import Failure, keel, run_cases
from published import DEEDS, SUBJECTS, download

NEW_TOKENS = 32
STORY = " ".join(f"{who} {did}" for did in DEEDS for who in SUBJECTS)


def check(name: str) -> None:
    folder = download(name)
    tokenizer: Any = hf.AutoTokenizer.from_pretrained(folder)
    model: Any = hf.AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
    story = tokenizer(" ".join([STORY] * 4))["input_ids"]
    # The longest goes through the model in two parts.
    for prompt in ("Once upon a time", *(tokenizer.decode(story[:n]) for n in (500, 700))):
        given = tokenizer(prompt, return_tensors="pt")
        ids = model.generate(**given, do_sample=False, max_new_tokens=NEW_TOKENS)[0]
        wanted = tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        flags = ["--temperature", 0, "--max-tokens", NEW_TOKENS]
        written = keel("sample", folder, "--prompt", prompt, *flags).removesuffix("\n")
        if written != wanted:
            raise Failure(f"Keel wrote {written[len(prompt) :]!r}, not {wanted[len(prompt) :]!r}")
        length = given["input_ids"].shape[1]
        print(f"  the same {len(ids) - length} tokens after a prompt of {length}", flush=True)


CASES = {
    "gpt2": lambda _: check("openai-community/gpt2"),
    "smollm2": lambda _: check("HuggingFaceTB/SmolLM2-135M-Instruct"),
}

if __name__ == "__main__":
    sys.exit(run_cases(CASES, argparse.ArgumentParser(description=__doc__)))
