"""Token ids and greedy text of GGUF exports, in llama.cpp."""

import argparse
import json
import os
import re
import subprocess
import sys
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from _harness import ROOT, Failure, Row, expect, keel, run_cases, train, write_rows
from _llama_cpp import Server, program, serve
from _texts import odd_text, source_text
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
DIGIT_WORDS = WORDS.replace("{1,3}", "")
MARKED_WORDS = DIGIT_WORDS.replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(
    r"[^\s\p{L}", r"[^\s\p{L}\p{M}"
)
SPECIAL = ["<unk>", "<s>", "<stop>", "<turn>", "<done>"]
TEMPLATE = (
    "{% for m in messages %}{{ '<turn>' + m.role + '\\n' + m.content + '<done>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}<turn>assistant{{ ' briefly' if brief }}\n{% endif %}"
)
PROMPT = "Café,  12345 times: don't STOP\n\n日本語 😀 return std::move(x);"
NEW_TOKENS = 24


def corpus() -> list[str]:
    """No token may have a NUL, or be spelled like one that llama.cpp knows as special."""
    return re.sub(r"[|\0]", "", odd_text(4000)).splitlines(keepends=True)


def byte_level(*steps: pre.PreTokenizer, composes: bool = False, **model: bool) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(**model))
    tokenizer.normalizer = normalizers.NFC() if composes else None
    by_pattern = any(isinstance(step, pre.Split) for step in steps)
    last = pre.ByteLevel(add_prefix_space=False, use_regex=not by_pattern)
    tokenizer.pre_tokenizer = pre.Sequence([*steps, last])
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=900, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(corpus(), trainer)
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.add_tokens(["<tag>"])
    return tokenizer


def split_by(pattern: str) -> pre.PreTokenizer:
    return pre.Split(Regex(pattern), "isolated")


def pieces(prefixed: bool) -> Tokenizer:
    """As SentencePiece's: the bytes are in the vocabulary, and rare characters are not."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
    spaces = [normalizers.Prepend("▁")] * prefixed + [normalizers.Replace(" ", "▁")]
    tokenizer.normalizer = normalizers.Sequence(spaces)
    undo = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence(undo)
    special = [*SPECIAL, *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = trainers.BpeTrainer(
        vocab_size=1200, special_tokens=special, limit_alphabet=120, show_progress=False
    )
    tokenizer.train_from_iterator(corpus(), trainer)
    description = json.loads(tokenizer.to_str())
    del description["added_tokens"][len(SPECIAL) :]
    description["model"]["byte_fallback"] = True
    return Tokenizer.from_str(json.dumps(description))


def with_bos(tokenizer: Tokenizer) -> Tokenizer:
    bos = [("<s>", tokenizer.token_to_id("<s>"))]
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=bos)
    return tokenizer


TOKENIZERS: dict[str, Callable[[], Tokenizer]] = {
    "gpt-2": byte_level,
    "smollm": lambda: byte_level(pre.Digits(individual_digits=True)),
    "llama-bpe": lambda: with_bos(byte_level(split_by(WORDS), ignore_merges=True)),
    "dbrx": lambda: byte_level(pre.Split(Regex(WORDS), "removed", invert=True)),
    "qwen2": lambda: byte_level(split_by(DIGIT_WORDS), composes=True),
    "qwen35": lambda: byte_level(split_by(MARKED_WORDS)),
    "llama2": lambda: with_bos(pieces(prefixed=True)),
    "gemma": lambda: with_bos(pieces(prefixed=False)),
}


def check_ids(server: Server, folder: Path, text: str, scratch: Path) -> None:
    (scratch / "text.txt").write_bytes(text.encode())
    keel("tokenize", folder, scratch / "text.txt", "-o", scratch / "ids.npy")
    ours = np.load(scratch / "ids.npy").tolist()
    theirs = server.ask("/tokenize", content=text)["tokens"]
    if ours != theirs:
        at = next((i for i, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b), 0)
        near = Tokenizer.from_file(str(folder / "tokenizer.json")).decode(ours[at : at + 6])
        raise Failure(f"token {at} differs, at {near!r}")
    print(f"  ids: all {len(ours):,} equal", flush=True)


def forced(server: Server, ids: list[int], token: int) -> Row:
    """It reports the chances from before the bias."""
    settings = {"n_predict": 1, "n_probs": 1, "temperature": 0, "logit_bias": [[token, 1000]]}
    return dict(server.ask("/completion", prompt=ids, **settings))


def greedy(server: Server, prompt: str) -> tuple[list[int], list[int], list[float]]:
    """The prompt's ids, those that follow, and their log-probabilities. One at a time, since the
    server refuses to send the broken characters that a random model writes."""
    ids = server.ask("/tokenize", content=prompt, add_special=True)["tokens"]
    letter = server.ask("/tokenize", content="a")["tokens"][-1]
    steps: list[Row] = []
    for _ in range(NEW_TOKENS):
        reply = forced(server, ids + [step["id"] for step in steps], letter)
        steps.append(reply["completion_probabilities"][0]["top_logprobs"][0])
    return ids, [step["id"] for step in steps], [step["logprob"] for step in steps]


def keel_greedy(run: Path, prompt: str, *options: str) -> str:
    limit = ["--temperature", "0", "--max-tokens", str(NEW_TOKENS)]
    return keel("sample", run, "--prompt", prompt, *limit, *options)


def expect_text(what: str, ours: str, theirs: str) -> None:
    """A random model writes broken characters, which each side marks in its own way."""
    plain = [re.sub("[^ -~]|^ ", "", text).strip() for text in (ours, theirs)]
    if plain[0] != plain[1] or not theirs:
        raise Failure(f"{what} is {theirs!r}, but Keel writes {ours!r}")
    print(f"  {what}: equal, in {len(plain[0])} plain characters", flush=True)


def check_answers(server: Server, run: Path, tokenizer: Tokenizer) -> None:
    def text_of(ids: list[int], *stops: str) -> str:
        ends = [at for at, token in enumerate(ids) if tokenizer.id_to_token(token) in stops]
        return str(tokenizer.decode(ids[: min(ends, default=None)], skip_special_tokens=False))

    prompt, answer, chances = greedy(server, PROMPT)
    expect_text("text", keel_greedy(run, PROMPT), PROMPT + text_of(answer, "<stop>"))
    row = {"input_ids": prompt + answer, "labels": [-100] * len(prompt) + answer}
    rows = write_rows(run.parent / "ids.jsonl", [row])
    loss = json.loads(keel("eval", run, rows, f"data.cache={run.parent}/cache"))["valid_loss"]
    # llama.cpp looks GELU up in a table of 16 bits.
    expect("loss", abs(loss + sum(chances) / len(chances)), 5e-4)

    asked = server.ask("/apply-template", messages=[{"role": "user", "content": PROMPT}])["prompt"]
    answer = greedy(server, asked)[1]
    expect_text("chat", keel_greedy(run, PROMPT, "--chat"), text_of(answer, "<stop>", "<done>"))
    for stop in ("<stop>", "<done>"):
        if forced(server, prompt, tokenizer.token_to_id(stop))["stop_type"] != "eos":
            raise Failure(f"llama.cpp does not stop at {stop}")


@dataclass
class Family:
    name: str
    tokenizer: str
    settings: Row = field(default_factory=dict)

    def train_base(self, scratch: Path) -> tuple[Path, Tokenizer]:
        """Long steps leave gains and biases random too, so that no mistake hides behind a 1."""
        tokenizer = TOKENIZERS[self.tokenizer]()
        folder = scratch / "tokenizer"
        folder.mkdir()
        tokenizer.save(str(folder / "tokenizer.json"))
        start = "{{ bos_token }}" if tokenizer.post_processor else ""
        roles = {"bos_token": "<s>", "eos_token": "<stop>", "chat_template": start + TEMPLATE}
        (folder / "tokenizer_config.json").write_text(json.dumps(roles))
        sizes = {"hidden": 64, "heads": 4, "layers": 2, "ffn": 96, "init_std": 0.2}
        model = {"from": self.name, "with": sizes | self.settings}
        data = {"tokenizer": str(folder), "chat_template_kwargs": {"brief": True}}
        return self.train(scratch / "base", model, data), tokenizer

    @staticmethod
    def train(run: Path, model: Row, data: Row) -> Path:
        rows = {"train": {"random": 2}, "seq_len": 256}
        spec = {"model": model, "data": rows | data, "train": {"steps": 2, "batch": 1}}
        train(run, spec | {"optimizer": {"name": "adam", "lr": 0.05}})
        return run

    def check(self, scratch: Path) -> None:
        run, tokenizer = self.train_base(scratch)
        composes = self.tokenizer == "qwen2"
        keel("export", run, scratch / "base.gguf", *["--nfc"] * composes)
        text = source_text()[-20_000:] + odd_text(3000) + "a<turn>b <done> c<tag> d"
        if composes:
            text = unicodedata.normalize("NFC", text)
        with serve(scratch / "base.gguf") as server:
            check_ids(server, scratch / "tokenizer", text, scratch)
            check_answers(server, run, tokenizer)

    def check_adapter(self, scratch: Path) -> None:
        base, tokenizer = self.train_base(scratch)
        keel("export", base, scratch / "folder")
        keel("export", scratch / "folder", scratch / "base.gguf")
        run = self.train(scratch / "run", {"from": str(scratch / "folder"), "lora": LORA}, {})
        keel("export", run, scratch / "merged.gguf")
        keel("export", run, scratch / "adapter.gguf", "--adapter")
        with serve(scratch / "merged.gguf") as server:
            check_answers(server, run, tokenizer)
        with serve(scratch / "base.gguf", "--lora", scratch / "adapter.gguf") as server:
            check_answers(server, run, tokenizer)

    def check_quantised(self, scratch: Path) -> None:
        """The merged file has the weights as they were in 4 bits, with DoRA's magnitudes."""
        base, tokenizer = self.train_base(scratch)
        keel("export", base, scratch / "folder")
        model = {"from": str(scratch / "folder"), "lora": LORA | {"dora": True}, "quantize": "nf4"}
        run = self.train(scratch / "run", model, {})
        keel("export", run, scratch / "merged.gguf")
        with serve(scratch / "merged.gguf") as server:
            check_answers(server, run, tokenizer)


LORA = {"rank": 3, "alpha": 4}
GROUPED = {"kv_heads": 2}
EXPERTS = {"experts": 4}
GRANITE = {"embedding_scale": 3, "score_scale": 0.1, "branch_scale": 0.6, "logit_divisor": 1.5}
LLAMA3 = {"rope_factor": 8, "rope_original_length": 32, "attention_bias": True, "mlp_bias": True}
YARN = {"rope_type": "yarn", "rope_factor": 4, "rope_original_length": 64}
GEMMA = {"layers": 6, "window": 8, "head_dim": 32, "logit_cap": 9, "local_rope_theta": 500}
LINEAR = {"rope_type": "linear", "rope_factor": 2}
FAMILIES = [
    Family("llama", "llama-bpe", GROUPED | LLAMA3 | {"head_dim": 32}),
    Family("mistral", "llama2", GROUPED | LINEAR),
    Family("mixtral", "llama2", GROUPED | EXPERTS),
    Family("qwen2", "qwen2", GROUPED | YARN | {"tied": True}),
    Family("qwen3", "qwen35", GROUPED | {"head_dim": 32}),
    Family("qwen3_moe", "qwen2", GROUPED | EXPERTS | {"normalise": True, "expert_ffn": 32}),
    Family("gemma3_text", "gemma", GROUPED | GEMMA | LINEAR),
    Family("phi3", "dbrx", GROUPED | {"rope_share": 0.75}),
    Family("smollm3", "llama-bpe", GROUPED | {"layers": 4}),
    Family("olmo2", "dbrx", GROUPED),
    Family("olmoe", "gpt-2", EXPERTS),
    Family("granite", "smollm", GROUPED | GRANITE),
    Family("granitemoe", "smollm", GROUPED | GRANITE | EXPERTS),
    Family("gpt2", "gpt-2", {"positions": 256}),
]


def check_types(scratch: Path) -> None:
    """llama-quantize makes the same bytes of the fp32 file."""
    run, _ = Family("llama", "smollm", {"tied": False}).train_base(scratch)
    keel("export", run, scratch / "fp32.gguf")
    for ours, theirs in [("fp16", "F16"), ("bf16", "BF16"), ("q8_0", "Q8_0")]:
        file, reference = scratch / f"{ours}.gguf", scratch / f"{theirs}-reference.gguf"
        keel("export", run, file, "--dtype", ours)
        command = [program("llama-quantize"), scratch / "fp32.gguf", reference, theirs]
        subprocess.run([str(word) for word in command], capture_output=True, check=True)
        with serve(file) as server, serve(reference) as other:
            answers = [greedy(one, PROMPT) for one in (server, other)]
        if answers[0] != answers[1] or file.stat().st_size != reference.stat().st_size:
            raise Failure(f"{ours} is not llama-quantize's {theirs}")
        print(f"  {ours}: the size and log-probabilities of llama-quantize's", flush=True)


def check_smollm2(scratch: Path) -> None:
    """Tuned for a few steps, and asked as a user would."""
    os.environ["PATH"] += f":{Path(sys.executable).parent}"  # for hf
    run = scratch / "run"
    spec = {
        "model": {"from": "HuggingFaceTB/SmolLM2-135M-Instruct", "lora": {}},
        "data": {"train": str(ROOT / "configs/data/pirate.jsonl")},
        "train": {"steps": 4, "batch": 2},
    }
    train(run, spec | {"optimizer": {"lr": 2e-3}})
    keel("export", run, scratch / "model.gguf", "--dtype", "fp32")
    folder = next((run / "checkpoints").glob("step-*"))
    # This vocabulary lacks some control bytes, which each side drops at another stage.
    text = source_text()[-100_000:] + odd_text(20_000).replace("\x04", "").replace("𠀀", "")
    with serve(scratch / "model.gguf") as server:
        check_ids(server, folder, text, scratch)
        start = "The capital of France"
        more = server.ask("/completion", prompt=start, n_predict=NEW_TOKENS, temperature=0)
        expect_text("text", keel_greedy(run, start), start + more["content"])
        for question in ["What is 2 + 2?", "How do I boil an egg?"]:
            asked = {"messages": [{"role": "user", "content": question}], "temperature": 0}
            choice = server.ask("/v1/chat/completions", **asked, max_tokens=NEW_TOKENS)["choices"][
                0
            ]
            answer = choice["message"]["content"]
            what = f"{answer!r} ({choice['finish_reason']})"
            expect_text(what, keel_greedy(run, question, "--chat"), answer)


CASES: dict[str, Callable[[Path], None]] = {
    **{family.name: family.check for family in FAMILIES},
    **{
        f"{family.name}-adapter": family.check_adapter
        for family in FAMILIES
        if family.name in ("llama", "phi3", "granitemoe", "gpt2")
    },
    "qlora": Family("llama", "smollm", {"ffn": 128}).check_quantised,
    "types": check_types,
    "smollm2": check_smollm2,
}

if __name__ == "__main__":
    sys.exit(run_cases(CASES, argparse.ArgumentParser(description=__doc__)))
