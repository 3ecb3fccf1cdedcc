"""Token ids and chat formats of small tokenizers, built like each family's, against the reference."""

import argparse
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from _harness import run_cases
from _texts import check_chat, check_ids, odd_text, source_text
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, trainers
from tokenizers import pre_tokenizers as pre

WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CHATML = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
LLAMA3 = ["<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]

CHATML_TEMPLATE = """
{%- if tools %}{{ tools | tojson(indent=2) }}{% endif %}
{%- for turn in messages %}
    {% if loop.first and turn.role != 'system' %}
<|im_start|>system
You answer in verse.<|im_end|>
    {% endif %}
    {{- '<|im_start|>' ~ turn['role'] ~ '\\n' + turn.content + eos_token }}
{% endfor %}
{{- '<|im_start|>assistant\\n' if add_generation_prompt }}"""

LLAMA3_TEMPLATE = """{{ bos_token }}
{%- set state = namespace(system='') %}
{%- if day is not defined %}{% set day = "1 May" %}{% endif %}
{#- There is always a system turn. #}
{%- if messages[0].role == 'system' %}
    {%- set state.system = messages[0].content | trim %}
    {%- set messages = messages[1:] %}
{%- endif -%}
<|start_header_id|>system<|end_header_id|>{{ '\\n\\nToday: ' + day + '\\n' + state.system }}<|eot_id|>
{%- for turn in messages %}
    {%- if (turn.role == 'user') != (loop.index0 % 2 == 0) or 'tool_calls' in turn %}
        {{- raise_exception('Take turns.') }}
    {%- endif -%}
    <|start_header_id|>{{ turn.role }}<|end_header_id|>{{ '\\n\\n' + turn.content.strip() }}<|eot_id|>
{%- endfor %}
{%- if add_generation_prompt %}<|start_header_id|>assistant<|end_header_id|>{{ '\\n\\n' }}{% endif %}"""


def corpus() -> list[str]:
    return [source_text()[:100_000], odd_text(5000)]


def bpe(steps: list[Any], special: list[str], normalizer: Any = None, **model: Any) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(**model))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre.Sequence(steps)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=2000, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(corpus(), trainer)
    tokenizer.add_special_tokens(special)
    return tokenizer


def split_by(pattern: str) -> list[Any]:
    bytes_alone = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    return [pre.Split(Regex(pattern), "isolated"), bytes_alone]


def wordpiece(lowercase: bool) -> Tokenizer:
    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=lowercase)
    tokenizer.pre_tokenizer = pre.BertPreTokenizer()
    trainer = trainers.WordPieceTrainer(
        vocab_size=1000, special_tokens=["[UNK]", "[MASK]"], show_progress=False
    )
    tokenizer.train_from_iterator(corpus(), trainer)
    return tokenizer


def with_added_tokens() -> Tokenizer:
    normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()])
    tokenizer = bpe([pre.Digits(), pre.ByteLevel(add_prefix_space=True)], CHATML, normalizer)
    tokenizer.add_tokens(
        [
            AddedToken("<tag>", lstrip=True),
            AddedToken("[MASK]", rstrip=True, normalized=False),
            AddedToken("fox", single_word=True),
            AddedToken("Quick Brown"),
        ]
    )
    return tokenizer


def byte_fallback(normalizer: Any, pre_tokenizer: Any, unigram: bool = False) -> Tokenizer:
    """As SentencePiece's: the bytes are in the vocabulary, and rare characters are not."""
    tokenizer = Tokenizer(models.Unigram() if unigram else models.BPE(unk_token="<unk>"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    special = ["<unk>", *CHATML, *(f"<0x{byte:02X}>" for byte in range(256))]
    shared: dict[str, Any] = {"vocab_size": 1200, "special_tokens": special, "show_progress": False}
    trainer = (
        trainers.UnigramTrainer(unk_token="<unk>", **shared)
        if unigram
        else trainers.BpeTrainer(limit_alphabet=120, **shared)
    )
    tokenizer.train_from_iterator([*corpus()[0].splitlines()[:1000], odd_text(60)], trainer)
    description = json.loads(tokenizer.to_str())
    del description["added_tokens"][1 + len(CHATML) :]
    description["model"] |= {"byte_fallback": True} | ({} if unigram else {"fuse_unk": True})
    return Tokenizer.from_str(json.dumps(description))


def llama2() -> Tokenizer:
    spaces = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    return byte_fallback(normalizers.Sequence(spaces), None)


def with_every_split() -> Tokenizer:
    steps = [
        pre.Split(Regex(r"\n"), "merged_with_next"),
        pre.Split(Regex(r"\d"), "contiguous"),
        pre.Split(Regex(r"[^=]+"), "merged_with_next", invert=True),
        pre.Punctuation("merged_with_previous"),
        pre.Metaspace(prepend_scheme="never"),
    ]
    tidy = [normalizers.Strip(), normalizers.Replace(Regex(" {2,}"), " ")]
    return byte_fallback(normalizers.Sequence(tidy), pre.Sequence(steps))


def case(make: Callable[[], Tokenizer], **chat: str) -> Callable[[Path], None]:
    def check(scratch: Path) -> None:
        tokenizer = make()
        tokenizer.save(str(scratch / "tokenizer.json"))
        texts = {"code": source_text(), "odd text": odd_text(60_000)}
        check_ids(scratch / "tokenizer.json", texts, scratch)
        if not chat:
            return
        wrapped = hf.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **chat)
        sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
        config = hf.LlamaConfig(**sizes, vocab_size=len(wrapped), intermediate_size=16)
        torch.manual_seed(0)
        hf.LlamaForCausalLM(config).save_pretrained(scratch / "model")
        wrapped.save_pretrained(scratch / "model")
        check_chat(scratch / "model", wrapped, chat["eos_token"], scratch)

    return check


CASES = {
    "gpt2": case(lambda: bpe([pre.ByteLevel(add_prefix_space=False)], CHATML[:1])),
    "smollm2": case(
        lambda: bpe(
            [pre.Digits(individual_digits=True), pre.ByteLevel(add_prefix_space=False)], CHATML
        )
    ),
    "llama3": case(
        lambda: bpe(split_by(WORDS), LLAMA3, ignore_merges=True),
        chat_template=LLAMA3_TEMPLATE,
        bos_token="<|begin_of_text|>",
        eos_token="<|eot_id|>",
    ),
    "qwen2": case(
        lambda: bpe(split_by(WORDS.replace("{1,3}", "")), CHATML, normalizers.NFC()),
        chat_template=CHATML_TEMPLATE,
        eos_token="<|im_end|>",
    ),
    "bert-uncased": case(lambda: wordpiece(lowercase=True)),
    "bert-cased": case(lambda: wordpiece(lowercase=False)),
    "added-tokens": case(with_added_tokens),
    "llama2": case(llama2),
    "mistral": case(lambda: byte_fallback(None, pre.Metaspace("▁", "first", split=False))),
    "gemma": case(
        lambda: byte_fallback(normalizers.Replace(" ", "▁"), pre.Split(" ", "merged_with_previous"))
    ),
    "unigram": case(lambda: byte_fallback(normalizers.NFKC(), pre.Metaspace(), unigram=True)),
    "splits": case(with_every_split),
}

if __name__ == "__main__":
    hf.logging.disable_progress_bar()
    sys.exit(run_cases(CASES, argparse.ArgumentParser(description=__doc__)))
