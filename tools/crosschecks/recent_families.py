"""Small random Gemma 4, gpt-oss, DeepSeek-V3, ModernBERT and DistilBERT models, against Transformers and PEFT."""

import argparse
import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from _harness import Row, expect, export, run_cases, train
from _models import BATCH, Subject, check_greedy, check_loss, check_model
from families import CLASSIFIED, MASKED, SIZES, VOCAB, YARN, check_lora, decoder, rope, save_random
from safetensors.torch import load_file, save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

Maker = Callable[[Path], Subject]

GEMMA4 = {
    "head_dim": 8,
    "global_head_dim": 16,
    "sliding_window": 7,
    "vocab_size_per_layer_input": VOCAB,
    "pad_token_id": 0,
    "rope_parameters": {
        "full_attention": rope("proportional", partial_rotary_factor=0.25, factor=2.0),
        "sliding_attention": rope("default", rope_theta=20.0),
    },
}
GPT_OSS = {
    "head_dim": 8,
    "sliding_window": 6,
    "num_local_experts": 5,
    "num_experts_per_tok": 2,
    "swiglu_limit": 1.5,
    "rope_parameters": {**YARN, "truncate": False},
}
DEEPSEEK = {
    "num_key_value_heads": 4,
    "kv_lora_rank": 14,
    "qk_nope_head_dim": 10,
    "qk_rope_head_dim": 6,
    "v_head_dim": 7,
    "first_k_dense_replace": 1,
    "moe_intermediate_size": 20,
    "n_routed_experts": 12,
    "num_experts_per_tok": 3,
    "n_group": 4,
    "topk_group": 2,
}


def untrained(tensors: dict[str, torch.Tensor]) -> list[str]:
    return [name for name in tensors if name.endswith(("layer_scalar", "e_score_correction_bias"))]


def family(model_type: str, fused: bool = False, /, **config: Any) -> Maker:
    """Its buffers are random too."""

    def make(scratch: Path) -> Subject:
        subject = decoder(model_type, fused, **config)(scratch)
        tensors = load_file(subject.folder / "model.safetensors")
        for name in untrained(tensors):
            tensors[name] += 0.15 * torch.randn_like(tensors[name])
        save_file(tensors, subject.folder / "model.safetensors", {"format": "pt"})
        return subject

    return make


def configure(folder: Path, **changes: Any) -> None:
    """None removes a key."""
    config = json.loads((folder / "config.json").read_text()) | changes
    kept = {key: value for key, value in config.items() if value is not None or key not in changes}
    (folder / "config.json").write_text(json.dumps(kept))


def gemma4_mixture(scratch: Path) -> Subject:
    """With a config as Google publishes it."""
    widths = {"global_head_dim": 16, "num_global_key_value_heads": 1}
    experts = {"enable_moe_block": True, "num_experts": 5, "top_k_experts": 2, "moe_intermediate_size": 20}
    others = {"attention_k_eq_v": True, "hidden_size_per_layer_input": 0, "tie_word_embeddings": False}
    subject = family("gemma4_text", **GEMMA4 | widths, **experts, **others)(scratch)
    configure(subject.folder, per_layer_config=None, **widths)
    return subject


DECODERS = {
    "gemma4": family(
        "gemma4_text",
        **GEMMA4,
        num_hidden_layers=5,
        layer_types=[f"{kind}_attention" for kind in ("sliding", "full", "sliding", "sliding", "full")],
        num_kv_shared_layers=2,
        use_double_wide_mlp=True,
        hidden_size_per_layer_input=6,
        final_logit_softcapping=2.0,
    ),
    "gemma4-mixture": gemma4_mixture,
    "gpt-oss": family("gpt_oss", **GPT_OSS),
    "deepseek": family(
        "deepseek_v3", **DEEPSEEK, q_lora_rank=20, rope_parameters={**YARN, "mscale": 0.7, "mscale_all_dim": 1.5}
    ),
    "deepseek-variant": family(
        "deepseek_v3",
        True,
        **DEEPSEEK | {"n_group": 1, "topk_group": 1},
        q_lora_rank=None,
        rope_interleave=False,
        norm_topk_prob=False,
        n_shared_experts=2,
        attention_bias=True,
    ),
}


def encoder(model_class: Any, rows: list[Row], **config: Any) -> Maker:
    def make(scratch: Path) -> Subject:
        described = model_class.config_class(**config, pad_token_id=0, num_labels=3)
        untyped = [{key: row[key] for key in ("input_ids", "labels")} for row in rows]
        undropped = {"dropout": 0, "classifier_dropout": 0}
        return Subject(save_random(model_class, described, scratch), model_class, untyped, undropped)

    return make


MODERN = {**SIZES, "num_hidden_layers": 3, "local_attention": 8, "global_rope_theta": 300.0, "local_rope_theta": 20.0}
BIASES = dict.fromkeys(("norm_bias", "attention_bias", "mlp_bias", "classifier_bias"), True)
DISTIL = {"vocab_size": VOCAB, "dim": 48, "n_layers": 2, "n_heads": 4, "hidden_dim": 72, "max_position_embeddings": 64}
ENCODERS = {
    "modernbert": encoder(hf.ModernBertForMaskedLM, MASKED, **MODERN),
    "modernbert-mean": encoder(hf.ModernBertForSequenceClassification, CLASSIFIED, **MODERN, classifier_pooling="mean"),
    "modernbert-first": encoder(hf.ModernBertForSequenceClassification, CLASSIFIED, **MODERN, **BIASES),
    "distilbert": encoder(hf.DistilBertForMaskedLM, MASKED, **DISTIL),
    "distilbert-classifier": encoder(hf.DistilBertForSequenceClassification, CLASSIFIED, **DISTIL),
}


def check_decoder(make: Maker, scratch: Path) -> None:
    subject = make(scratch)
    check_model(subject, scratch)
    check_greedy(subject)


def check_encoder(make: Maker, scratch: Path) -> None:
    check_model(make(scratch), scratch)


def check_adapter(make: Maker, axis: str, scratch: Path) -> None:
    subject = make(scratch)
    check_lora(subject, scratch, {axis: {"degree": 2}})
    spec = subject.spec(scratch, 1, {"name": "sgd", "lr": 0})
    spec["model"] |= {"from": str(scratch / "lora-export---adapter"), "base": str(subject.folder)}
    trained = json.loads((scratch / "lora/metrics.jsonl").read_text().splitlines()[-1])
    again = train(scratch / "again", spec)[0]
    expect("loss of the adapter, read back", abs(again["valid_loss"] - trained["valid_loss"]), 1e-4)


def check_stored_as(subject: Subject, tensors: dict[str, torch.Tensor], settings: Row, scratch: Path) -> Path:
    """The subject's folder has the values that `tensors` encode. Returns an export in bf16."""
    model = subject.load(subject.folder)
    save_file(tensors, subject.folder / "model.safetensors")
    configure(subject.folder, quantization_config=settings)
    logged = train(scratch / "run", subject.spec(scratch, 1, {"name": "sgd", "lr": 0}))[0]
    check_loss("loss", model, subject.rows[:BATCH], logged)
    return export(scratch / "run", "--dtype", "bf16")


def gpt_oss_in_mxfp4(scratch: Path) -> None:
    """Its down projection is square, so that only the values tell whether it is transposed."""
    subject = family("gpt_oss", **GPT_OSS, hidden_size=64, intermediate_size=64)(scratch)
    values = load_file(subject.folder / "model.safetensors")
    tensors = dict(values)
    for name in [name for name in values if name.endswith("_proj")]:
        experts, inputs, outputs = tensors.pop(name).shape
        shape = (experts, outputs, inputs // 32)
        blocks = tensors[name + "_blocks"] = torch.randint(256, (*shape, 16), dtype=torch.uint8)
        scales = tensors[name + "_scales"] = torch.randint(120, 124, shape, dtype=torch.uint8)
        values[name] = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    save_file(values, subject.folder / "model.safetensors", {"format": "pt"})
    check_stored_as(subject, tensors, {"quant_method": "mxfp4"}, scratch)


def deepseek_in_fp8(scratch: Path) -> None:
    """With the layer that predicts a second token, as published."""
    subject = DECODERS["deepseek"](scratch)
    values = load_file(subject.folder / "model.safetensors")
    tensors = {**values, "model.layers.61.enorm.weight": torch.ones(48)}
    for name in [name for name in values if "_proj" in name]:
        rows, columns = values[name].shape
        scales = tensors[name + "_scale_inv"] = 2e-3 * (1 + torch.rand(-(-rows // 16), -(-columns // 16)))
        spread = scales.repeat_interleave(16, 0).repeat_interleave(16, 1)[:rows, :columns]
        tensors[name] = (values[name] / spread).clamp(-448, 448).to(torch.float8_e4m3fn)
        values[name] = tensors[name].float() * spread
    save_file(values, subject.folder / "model.safetensors", {"format": "pt"})
    folder = check_stored_as(subject, tensors, {"quant_method": "fp8", "weight_block_size": [16, 16]}, scratch)
    exported = load_file(folder / "model.safetensors")
    changes = [(exported[name] - values[name]).abs().max().item() for name in untrained(values)]
    expect("rounding of the routers' biases in bf16", max(changes), 0)


CASES: dict[str, Callable[[Path], None]] = {
    **{name: partial(check_decoder, make) for name, make in DECODERS.items()},
    **{name: partial(check_encoder, make) for name, make in ENCODERS.items()},
    "gpt-oss-mxfp4": gpt_oss_in_mxfp4,
    "deepseek-fp8": deepseek_in_fp8,
    **{
        f"lora-{name}": partial(check_adapter, (DECODERS | ENCODERS)[name], axis)
        for name, axis in [
            ("gemma4", "pipeline"),
            ("gemma4-mixture", "expert"),
            ("gpt-oss", "expert"),
            ("deepseek", "tensor"),
            ("modernbert-mean", "tensor"),
            ("distilbert-classifier", "pipeline"),
        ]
    },
}

if __name__ == "__main__":
    torch.set_num_threads(1)  # the models are too small to share
    sys.exit(run_cases(CASES, argparse.ArgumentParser(description=__doc__)))
