"""QLoRA, 8-bit AdamW and folders stored in few bits, against bitsandbytes and Transformers."""

import argparse
import json
import random
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import bitsandbytes as bnb
import peft
import torch
import transformers as hf
from _harness import Row, expect, export, run_cases, train
from _models import BATCH, FP32, Subject, causal_row, check_loss, loss_of
from safetensors.torch import load_file, save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

VOCAB = 67
STEPS = 10
LORA = {"rank": 4, "alpha": 8}
# Blocks of 64 cross the rows of all these matrices, and the MLP's end within one.
SIZES = {"vocab_size": VOCAB, "num_hidden_layers": 2, "initializer_range": 0.1}
LLAMA = hf.LlamaConfig(
    hidden_size=88, intermediate_size=190, num_attention_heads=4, num_key_value_heads=2, **SIZES
)
GPT2 = hf.GPT2Config(n_embd=48, n_head=4, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0, **SIZES)


def saved(config: Any, folder: Path) -> Subject:
    torch.manual_seed(0)
    hf.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    draw = random.Random(0)
    lengths = [draw.randint(9, 32) for _ in range(STEPS * BATCH)]
    rows = [causal_row(draw.choices(range(VOCAB), k=length)) for length in lengths]
    return Subject(folder, hf.AutoModelForCausalLM, rows, dtype=torch.float32)


def in_four_bits(folder: Path, **settings: Any) -> Any:
    config = hf.BitsAndBytesConfig(
        load_in_4bit=True, **{"bnb_4bit_quant_type": "nf4", **settings}
    )
    model = hf.AutoModelForCausalLM.from_pretrained(
        folder, quantization_config=config, dtype=torch.float32, device_map="cpu"
    )
    return model.train()  # to evaluate, bitsandbytes may repack its weights


def values_of(model: Any) -> dict[str, torch.Tensor]:
    return {
        name: bnb.functional.dequantize_4bit(p.data, p.quant_state)
        for name, p in model.named_parameters()
        if isinstance(p, bnb.nn.Params4bit)
    }


def unchanged_export(subject: Subject, scratch: Path, model: Row) -> tuple[Path, Row]:
    """After a step that changes nothing; and that step's metrics."""
    spec = subject.spec(scratch, 1, {"lr": 0})
    spec["model"] |= {"lora": LORA, **model}
    metrics = train(scratch / "still", spec)[0]
    return export(scratch / "still", *FP32), metrics


def expect_values(ours: dict[str, torch.Tensor], theirs: dict[str, torch.Tensor]) -> None:
    errors = [((ours[name] - values).abs().max() / values.abs().max()).item() for name, values in theirs.items()]
    expect(f"largest difference in {len(errors)} matrices", max(errors), 0)


def check_qlora(scratch: Path) -> None:
    subject = saved(LLAMA, scratch / "base")
    folder, metrics = unchanged_export(subject, scratch, {"quantize": "nf4"})
    base = in_four_bits(subject.folder)
    expect_values(load_file(folder / "model.safetensors"), values_of(base))
    check_loss("loss", base, subject.rows[:BATCH], metrics)

    # B starts at zero, and A's gradient with it. The third step of SGD shows both gradients.
    rate, runs = 0.5, []
    for steps in (2, 3):
        spec = subject.spec(scratch, steps, {"name": "sgd", "lr": rate})
        spec["model"] |= {"lora": LORA, "quantize": "nf4"}
        runs.append(scratch / f"run-{steps}")
        metrics = train(runs[-1], spec)[-1]
    before, after = (export(run, "--adapter") for run in runs)
    model = peft.PeftModel.from_pretrained(base, before, is_trainable=True).train()
    loss = loss_of(model, subject.rows[2 * BATCH : 3 * BATCH])
    expect("loss with adapters", abs(loss.item() - metrics["loss"]), 1e-4)
    loss.backward()
    stepped = load_file(after / "adapter_model.safetensors")
    errors = [
        (((p - stepped[name.replace(".default", "")]) / rate - p.grad).norm() / p.grad.norm()).item()
        for name, p in model.named_parameters()
        if p.grad is not None
    ]
    expect(f"worst of {len(errors)} gradients", max(errors), 1e-4)
    merged = subject.load(export(runs[-1], *FP32))
    check_loss("loss of the merged export", merged, subject.rows[:BATCH], metrics)


def to_nearest_codes(values: Any, table: Any, scales: Any, codes: Any, block: int) -> None:
    """What bitsandbytes does on a GPU. On a CPU it first rounds to 16 bits, even zero to 2e-5."""
    flat = values.flatten()
    blocks = torch.nn.functional.pad(flat, (0, -len(flat) % block)).view(-1, block)
    scales.copy_(blocks.abs().amax(1))
    shares = (blocks / scales[:, None]).flatten()[: len(flat)]
    codes.copy_(torch.bucketize(shares, (table[:-1] + table[1:]) / 2).view_as(codes))


def check_adamw(scratch: Path) -> None:
    """The embedding is frozen: where a square rounds to 0, bitsandbytes throws unused rows off."""
    subject = saved(LLAMA, scratch / "base")
    options = {"lr": 0.002, "weight_decay": 0.1}

    def flattened(model: Any) -> torch.Tensor:
        return torch.cat([p.detach().flatten() for p in model.parameters()])

    def ours(state: str) -> torch.Tensor:
        groups = [{"match": "embed_tokens.*", "frozen": True}]
        settings = {"name": "adamw", "state": state, "groups": groups, **options}
        train(scratch / state, subject.spec(scratch, STEPS, settings))
        return flattened(subject.load(export(scratch / state)))

    def theirs() -> torch.Tensor:
        model = subject.load(subject.folder)
        model.get_input_embeddings().requires_grad_(False)
        groups = [{"params": [p], "weight_decay": 0.1 * (p.dim() > 1)} for p in model.parameters()]
        optimizer = bnb.optim.AdamW8bit(groups, **options)
        for step in range(STEPS):
            optimizer.zero_grad()
            loss_of(model, subject.rows[step * BATCH : (step + 1) * BATCH]).backward()
            optimizer.step()
        return flattened(model)

    narrow, wide, on_cpu = ours("int8"), ours("fp32"), theirs()
    with mock.patch("bitsandbytes.backends.cpu.ops._quant_blockwise_fp32_direct", to_nearest_codes):
        nearest = theirs()
    change = (nearest - flattened(subject.load(subject.folder))).norm()
    expect(f"change of the weights in {STEPS} steps", ((narrow - on_cpu).norm() / change).item(), 1e-2)
    gap = (narrow - nearest).norm()
    expect("the same with the nearest codes", (gap / change).item(), 1e-2)
    expect("that over the difference with fp32 moments", (gap / (wide - nearest).norm()).item(), 0.2)


def check_four_bit_folder(config: Any, settings: Row, scratch: Path) -> None:
    subject = saved(config, scratch / "base")
    model = in_four_bits(subject.folder, **settings)
    subject.folder = scratch / "packed"
    model.save_pretrained(subject.folder)
    folder, metrics = unchanged_export(subject, scratch, {})
    theirs = {name: p.T if config is GPT2 else p for name, p in values_of(model).items()}
    expect_values(subject.load(folder).state_dict(), theirs)
    manifest = json.loads((scratch / "still/checkpoints/step-1/manifest.json").read_text())
    kept = sum(tensor["dtype"] == "nf4" for tensor in manifest["tensors"].values())
    expect("matrices of nf4 that the run did not keep so", abs(kept - len(theirs) * (config is LLAMA)), 0)
    check_loss("loss", model, subject.rows[:BATCH], metrics)


def repack(folder: Path, tensors: dict[str, torch.Tensor], settings: Row) -> None:
    save_file(tensors, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**config, "quantization_config": settings}))


def check_fp8_folder(as_powers: bool, scratch: Path) -> None:
    """PyTorch decodes the reference, since Transformers cannot where the last blocks are partial."""
    subject = saved(LLAMA, scratch / "base")
    tensors, theirs, (height, width) = load_file(subject.folder / "model.safetensors"), {}, (32, 48)
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        rows, columns = tensors[name].shape
        scales = 1e-3 * (1 + 3 * torch.rand(-(-rows // height), -(-columns // width)))
        stored = scales.to(torch.float8_e8m0fnu) if as_powers else scales
        spread = stored.float().repeat_interleave(height, 0).repeat_interleave(width, 1)[:rows, :columns]
        tensors[name] = (tensors[name] / spread).clamp(-448, 448).to(torch.float8_e4m3fn)
        tensors[name + "_scale_inv"] = stored
        theirs[name] = tensors[name].float() * spread
    repack(subject.folder, tensors, {"quant_method": "fp8", "weight_block_size": [height, width]})
    expect_values(subject.load(unchanged_export(subject, scratch, {})[0]).state_dict(), theirs)


def check_mxfp4_folder(scratch: Path) -> None:
    sizes = {"num_experts": 3, "num_experts_per_tok": 2, "num_key_value_heads": 2, **SIZES}
    config = hf.Qwen3MoeConfig(hidden_size=64, moe_intermediate_size=32, num_attention_heads=4, **sizes)
    subject = saved(config, scratch / "base")
    tensors, theirs = subject.load(subject.folder).state_dict(), {}
    for name in [name for name in tensors if ".experts." in name]:
        experts, rows, columns = tensors.pop(name).shape
        shape = (experts, rows, columns // 32)
        blocks = tensors[name + "_blocks"] = torch.randint(256, (*shape, 16), dtype=torch.uint8)
        scales = tensors[name + "_scales"] = torch.randint(119, 123, shape, dtype=torch.uint8)
        theirs[name] = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).mT
    repack(subject.folder, tensors, {"quant_method": "mxfp4"})
    expect_values(subject.load(unchanged_export(subject, scratch, {})[0]).state_dict(), theirs)


CASES: dict[str, Callable[[Path], None]] = {
    "qlora": check_qlora,
    "adamw": check_adamw,
    "nf4-folder": partial(check_four_bit_folder, LLAMA, {"llm_int8_skip_modules": ["lm_head", "model.layers.1.mlp"]}),
    "nested-folder": partial(check_four_bit_folder, LLAMA, {"bnb_4bit_use_double_quant": True, "bnb_4bit_quant_storage": "float32"}),
    "fp4-folder": partial(check_four_bit_folder, GPT2, {"bnb_4bit_quant_type": "fp4"}),
    "fp8-folder": partial(check_fp8_folder, False),
    "fp8-powers-folder": partial(check_fp8_folder, True),
    "mxfp4-folder": check_mxfp4_folder,
}

if __name__ == "__main__":
    torch.set_num_threads(1)  # the models are too small to share
    sys.exit(run_cases(CASES, argparse.ArgumentParser(description=__doc__)))
