"""Small random Qwen3.5 and LFM2 models, and multimodal folders, against Transformers and PEFT."""

import argparse
import json
import random
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from _harness import Failure, Row, export, keel, run_cases
from _models import BATCH, STEPS, Subject, causal_row, check_gradients, check_greedy, check_model
from families import SIZES, VOCAB, check_lora, rope, save_random
from safetensors.torch import load_file, save_file

# Each batch is packed into one row, and its lengths lie on all sides of the delta rule's chunks.
LENGTHS = (101, 38, 5, 65, 32, 70)
ROWS = [
    causal_row(random.Random(row).choices(range(VOCAB - 7), k=LENGTHS[row % len(LENGTHS)]))
    for row in range(STEPS * BATCH)
]
TEXT = {**SIZES, "num_key_value_heads": 2, "pad_token_id": None, "bos_token_id": 1, "eos_token_id": 2}
QWEN = {
    **TEXT,
    "head_dim": 16,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 10,
    "linear_value_head_dim": 6,
    "rope_parameters": rope("default", partial_rotary_factor=0.5, mrope_section=[2, 1, 1]),
}
QWEN_EXPERTS = {
    **{key: value for key, value in QWEN.items() if key != "intermediate_size"},
    "num_experts": 5,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 20,
    "shared_expert_intermediate_size": 28,
}
LFM2 = {**TEXT, "full_attn_idxs": [1], "conv_bias": True, "block_multiple_of": 20}
WINDOWED = {"head_dim": 16, "sliding_window": 7, "layer_types": ["sliding_attention", "full_attention"]}
GEMMA4 = {
    **TEXT,
    **WINDOWED,
    "pad_token_id": 0,
    "global_head_dim": 16,
    "vocab_size_per_layer_input": VOCAB,
    "hidden_size_per_layer_input": 8,
}
TOWER = {"hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
QWEN_SIGHT = {
    **{"hidden_size": 16, "intermediate_size": 8, "depth": 1, "num_heads": 2},
    **{"out_hidden_size": 48, "patch_size": 2, "num_position_embeddings": 4},
}
GEMMA4_TOWERS = {
    "vision_config": {**TOWER, "num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 4},
    "audio_config": {**TOWER, "subsampling_conv_channels": [8, 4], "output_proj_dims": 8},
}


def with_long_memories(model_class: Any, config: Any) -> Any:
    """As Transformers fills them, most heads forget at once, which would hide a wrong state."""
    model = model_class(config)
    for name, parameter in model.named_parameters():
        if name.endswith("A_log"):
            parameter.data = torch.linspace(-5, 1, len(parameter))
    return model


def family(model_type: str, fused: bool = False, /, **settings: Any) -> Callable[[Path], Subject]:
    def make(scratch: Path) -> Subject:
        config = hf.AutoConfig.for_model(model_type, **settings)
        is_multimodal = "text_config" in settings
        classes = hf.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING if is_multimodal else hf.MODEL_FOR_CAUSAL_LM_MAPPING
        model_class = classes[type(config)]
        build = partial(with_long_memories, model_class)
        return Subject(save_random(build, config, scratch, save_original_format=not fused), model_class, ROWS)

    return make


DECODERS = {
    "qwen3_5_text": family("qwen3_5_text", **QWEN),
    "qwen3_5_moe_text": family("qwen3_5_moe_text", **QWEN_EXPERTS),
    "lfm2": family("lfm2", **LFM2),
}
MULTIMODAL = {
    "qwen3_5": family("qwen3_5", text_config=QWEN, vision_config=QWEN_SIGHT, tie_word_embeddings=True),
    "qwen3_5_moe": family("qwen3_5_moe", True, text_config=QWEN_EXPERTS, vision_config=QWEN_SIGHT),
    "gemma3": family(
        "gemma3",
        text_config={**TEXT, **WINDOWED},
        vision_config={**TOWER, "image_size": 8, "patch_size": 2},
        mm_tokens_per_image=4,
    ),
    "gemma4": family("gemma4", text_config=GEMMA4, tie_word_embeddings=False, **GEMMA4_TOWERS),
    "mistral3": family(
        "mistral3",
        text_config={**TEXT, "sliding_window": None},
        vision_config={**TOWER, "image_size": 8, "patch_size": 2},
        image_token_index=VOCAB - 1,
        tie_word_embeddings=False,
    ),
}


def split_for(name: str) -> Row:
    return {"expert" if "moe" in name else "tensor": {"degree": 2}}


def check_decoder(name: str, scratch: Path) -> None:
    subject = DECODERS[name](scratch)
    check_model(subject, scratch)
    check_lora(subject, scratch, split_for(name))
    check_greedy(subject)


def check_other_towers(base: Path, exported: Path) -> None:
    before, after = (load_file(folder / "model.safetensors") for folder in (base, exported))
    others = [name for name in before if "language_model" not in name and name != "lm_head.weight"]
    for name in others:
        if name not in after or after[name].dtype != before[name].dtype or not after[name].equal(before[name]):
            raise Failure(f"the export changed {name}")
    types = {json.loads((folder / "config.json").read_text())["model_type"] for folder in (base, exported)}
    if not others or len(types) > 1 or not (exported / "preprocessor_config.json").exists():
        raise Failure(f"the export has {len(others)} other tensors, the types {types}, or no processor")
    print(f"  {len(others)} tensors of other towers: equal")


def check_multimodal(name: str, scratch: Path) -> None:
    subject = MULTIMODAL[name](scratch)
    (subject.folder / "preprocessor_config.json").write_text("{}")
    if name == "qwen3_5":  # published ones predict further tokens too, which Transformers ignores
        file = subject.folder / "model.safetensors"
        save_file({**load_file(file), "mtp.fc.weight": torch.randn(3, 5)}, file, {"format": "pt"})
    check_gradients(subject, subject.load(subject.folder), scratch)
    check_lora(subject, scratch, split_for(name))
    check_other_towers(subject.folder, export(scratch / "lora", "--dtype", "bf16"))
    keel("export", scratch / "lora-export---adapter", scratch / "merged", "--base", subject.folder)
    check_other_towers(subject.folder, scratch / "merged")
    check_greedy(subject)


CASES: dict[str, Callable[[Path], None]] = {
    **{name: partial(check_decoder, name) for name in DECODERS},
    **{name: partial(check_multimodal, name) for name in MULTIMODAL},
}

if __name__ == "__main__":
    torch.set_num_threads(1)  # the models are too small to share
    sys.exit(run_cases(CASES, argparse.ArgumentParser(description=__doc__)))
