"""Sets `keel tokenize` beside the reference tokenizer. Exits 1 if it is slower."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from _race import KEEL, ROOT, verdict
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers


MODELS = [
    "openai-community/gpt2",
    "google-bert/bert-base-uncased",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "google-t5/t5-small",
]


def like_llama2(text: str, file: Path) -> str:
    """A BPE that is trained on words, and then given whole texts."""
    tokenizer = Tokenizer(models.BPE(byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    fallback = [f"<0x{byte:02X}>" for byte in range(256)]
    trainer = trainers.BpeTrainer(vocab_size=8000, special_tokens=fallback, show_progress=False)
    tokenizer.train_from_iterator(text.splitlines(), trainer)
    description = json.loads(tokenizer.to_str()) | {"added_tokens": [], "pre_tokenizer": None}
    tokenizer = Tokenizer.from_str(json.dumps(description))
    spaces = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    tokenizer.normalizer = normalizers.Sequence(spaces)
    tokenizer.save(str(file))
    return str(file)


def keel_seconds(tokenizer: str, file: Path) -> float:
    """The whole command: it starts, loads the tokenizer, reads the file and writes the ids."""
    command = [str(KEEL), "tokenize", tokenizer, str(file), "-o", f"{file}.npy"]
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def reference_seconds(tokenizer: Tokenizer, parts: list[str]) -> float:
    """Only the encoding, by its quickest way: in parts on all cores, without offsets."""
    start = time.perf_counter()
    tokenizer.encode_batch_fast(parts, add_special_tokens=False)
    return time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", type=Path, help="default: Keel's own source and manual")
    parser.add_argument("--megabytes", type=int, default=8, help="the text is repeated up to this")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    own = sorted([*ROOT.glob("core/**/*.?pp"), *ROOT.glob("docs/*.md")])
    text = "".join(file.read_text() for file in ([options.text] if options.text else own))
    text *= -(-options.megabytes * 10**6 // len(text))
    parts = [text[at : at + 16384] for at in range(0, len(text), 16384)]
    megabytes = len(text.encode()) / 1e6

    met = True
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch) / "text.txt"
        file.write_text(text)
        paths = {name: hf_hub_download(name, "tokenizer.json") for name in MODELS}
        paths["byte fallback"] = like_llama2(text[:1_000_000], Path(scratch) / "llama2.json")
        for name, path in paths.items():
            reference = Tokenizer.from_file(path)
            pairs = [
                (keel_seconds(path, file), reference_seconds(reference, parts))
                for _ in range(options.rounds)
            ]
            ours, theirs = (megabytes / statistics.median(x) for x in zip(*pairs, strict=True))
            print(f"{name}: Keel {ours:.1f} MB/s, tokenizers {theirs:.1f} MB/s")
            met &= verdict(
                "speed over the reference", statistics.median(b / a for a, b in pairs), 1
            )
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
