"""Small random models of every family, LoRA and exports, against Transformers and PEFT."""

import argparse
import json
import random
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import peft
import torch
import transformers as hf
from _harness import Failure, Row, expect, export, keel, run_cases, train, write_rows
from _models import (
    BATCH,
    FP32,
    STEPS,
    Subject,
    causal_row,
    check_greedy,
    check_loss,
    check_model,
    masked_row,
)
from safetensors.torch import load_file, save_file

VOCAB = 97
SIZES = {
    "vocab_size": VOCAB,
    "hidden_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 72,
    "max_position_embeddings": 128,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
GRANITE_SCALES = {
    "embedding_multiplier": 3.0,
    "attention_multiplier": 0.1,
    "residual_multiplier": 0.6,
    "logits_scaling": 1.5,
}


def make_rows(make: Callable[[list[int]], Row]) -> list[Row]:
    draw = random.Random(0)
    return [make(draw.choices(range(VOCAB), k=draw.randint(9, 40))) for _ in range(STEPS * BATCH)]


CAUSAL = make_rows(causal_row)
MASKED = make_rows(lambda ids: masked_row(ids, mask=3))
CLASSIFIED = make_rows(lambda ids: {"input_ids": ids, "labels": sum(ids) % 3})


def save_random(model_class: Any, config: Any, scratch: Path, **saving: Any) -> Path:
    """Biases and gains are random too, so that no mistake hides behind a 0 or a 1."""
    torch.manual_seed(0)
    model = model_class(config)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.15 * torch.randn_like(parameter)
    model.to(saving.pop("dtype", torch.float32)).save_pretrained(scratch / "base", **saving)
    return scratch / "base"


def gpt2(scratch: Path, **config: Any) -> Subject:
    sizes = {"vocab_size": VOCAB, "n_embd": 48, "n_layer": 2, "n_head": 4, "n_positions": 64}
    folder = save_random(hf.GPT2LMHeadModel, hf.GPT2Config(**sizes, **config), scratch)
    return Subject(folder, hf.GPT2LMHeadModel, CAUSAL, {"dropout": 0})


def gpt2_variant(scratch: Path) -> Subject:
    return gpt2(
        scratch,
        n_inner=40,
        activation_function="relu",
        scale_attn_by_inverse_layer_idx=True,
        tie_word_embeddings=False,
    )


def bert(scratch: Path, model_class: Any, rows: list[Row], **config: Any) -> Subject:
    folder = save_random(model_class, hf.BertConfig(**SIZES, **config), scratch)
    return Subject(folder, model_class, rows, {"dropout": 0})


def bert_classifier(scratch: Path) -> Subject:
    return bert(scratch, hf.BertForSequenceClassification, CLASSIFIED, num_labels=3)


def llama3(scratch: Path) -> Subject:
    """Tied, in bf16 and in several files."""
    rope = {**LLAMA3_ROPE, "rope_theta": 500.0}
    config = hf.LlamaConfig(
        **SIZES, num_key_value_heads=2, tie_word_embeddings=True, rope_parameters=rope
    )
    folder = save_random(
        hf.LlamaForCausalLM, config, scratch, dtype=torch.bfloat16, max_shard_size="20KB"
    )
    return Subject(folder, hf.LlamaForCausalLM, CAUSAL)


def llama_variant(scratch: Path) -> Subject:
    """With biases, wide heads, and a config as Transformers 4 writes it."""
    config = hf.LlamaConfig(
        **SIZES, head_dim=16, attention_bias=True, mlp_bias=True, hidden_act="gelu_pytorch_tanh"
    )
    folder = save_random(hf.LlamaForCausalLM, config, scratch)
    saved = json.loads((folder / "config.json").read_text())
    del saved["rope_parameters"]
    saved.update(rope_theta=300.0, rope_scaling=LLAMA3_ROPE, torch_dtype=saved.pop("dtype"))
    (folder / "config.json").write_text(json.dumps(saved))
    return Subject(folder, hf.LlamaForCausalLM, CAUSAL)


def qwen2(scratch: Path, kv_heads: int = 2) -> Subject:
    config = hf.Qwen2Config(**SIZES, num_key_value_heads=kv_heads)
    folder = save_random(hf.Qwen2ForCausalLM, config, scratch, dtype=torch.float16)
    return Subject(folder, hf.Qwen2ForCausalLM, CAUSAL)


def qwen(scratch: Path) -> Subject:
    """Transformers has no class for it, but it is a Qwen2 under other names."""
    twin = qwen2(scratch, kv_heads=4).folder
    parts = {
        "lm_head.weight": ["lm_head.weight"],
        "transformer.wte.weight": ["model.embed_tokens.weight"],
        "transformer.ln_f.weight": ["model.norm.weight"],
    }
    in_layer = {
        "ln_1.weight": ["input_layernorm.weight"],
        "ln_2.weight": ["post_attention_layernorm.weight"],
        "attn.c_attn.weight": [f"self_attn.{x}_proj.weight" for x in "qkv"],
        "attn.c_attn.bias": [f"self_attn.{x}_proj.bias" for x in "qkv"],
        "attn.c_proj.weight": ["self_attn.o_proj.weight"],
        "mlp.w1.weight": ["mlp.up_proj.weight"],
        "mlp.w2.weight": ["mlp.gate_proj.weight"],
        "mlp.c_proj.weight": ["mlp.down_proj.weight"],
    }
    for layer in range(SIZES["num_hidden_layers"]):
        for name, theirs in in_layer.items():
            parts[f"transformer.h.{layer}.{name}"] = [f"model.layers.{layer}.{x}" for x in theirs]

    folder = scratch / "qwen"
    folder.mkdir()
    weights = load_file(twin / "model.safetensors")
    joined = {name: torch.cat([weights[x] for x in theirs]) for name, theirs in parts.items()}
    save_file(joined, folder / "model.safetensors")
    config = {**SIZES, "model_type": "qwen", "intermediate_size": 2 * SIZES["intermediate_size"]}
    (folder / "config.json").write_text(json.dumps(config))

    def as_qwen2(source: Path) -> Path:
        target = source.with_name(source.name + "-as-qwen2")
        target.mkdir()
        (target / "config.json").write_text((twin / "config.json").read_text())
        split = {
            name: piece.clone()
            for whole, tensor in load_file(source / "model.safetensors").items()
            for name, piece in zip(parts[whole], tensor.chunk(len(parts[whole])), strict=True)
        }
        save_file(split, target / "model.safetensors", {"format": "pt"})
        return target

    return Subject(folder, hf.Qwen2ForCausalLM, CAUSAL, convert=as_qwen2)


def decoder(model_type: str, fused: bool = False, /, **config: Any) -> Callable[[Path], Subject]:
    """Its rows are longer than any window or original length below."""

    def make(scratch: Path) -> Subject:
        tokens = {"pad_token_id": None, "bos_token_id": 1, "eos_token_id": 2}
        settings = {**SIZES, "num_key_value_heads": 2, **tokens, **config}
        described = hf.AutoConfig.for_model(model_type, **settings)
        model_class = hf.MODEL_FOR_CAUSAL_LM_MAPPING[type(described)]
        folder = save_random(model_class, described, scratch, save_original_format=not fused)
        return Subject(folder, model_class, CAUSAL)

    return make


def roberta(scratch: Path, model_class: Any, rows: list[Row]) -> Subject:
    """Some rows have the padding id among their tokens, which moves the positions after it."""
    config = model_class.config_class(**SIZES, pad_token_id=rows[0]["input_ids"][4])
    config.max_position_embeddings = 2 * VOCAB
    config.num_labels = 3
    return Subject(save_random(model_class, config, scratch), model_class, rows, {"dropout": 0})


def rope(kind: str, **settings: Any) -> Row:
    return {"rope_type": kind, "rope_theta": 50.0, **settings}


YARN = rope("yarn", factor=4.0, original_max_position_embeddings=32)
LONGROPE = rope(
    "longrope", short_factor=[1.0, 1.5, 2.0], long_factor=[2.0, 3.0, 7.0], partial_rotary_factor=0.5
)
EXPERTS = {"num_local_experts": 5, "num_experts_per_tok": 2}
DECODERS = {
    "llama-yarn": decoder(
        "llama",
        rope_parameters={
            **YARN,
            **{"beta_fast": 4.0, "beta_slow": 0.5, "truncate": False},
            **{"mscale": 2.0, "mscale_all_dim": 0.5},
        },
    ),
    "llama-dynamic": decoder("llama", rope_parameters=rope("dynamic", factor=2.0)),
    "qwen2-windows": decoder(
        "qwen2",
        use_sliding_window=True,
        sliding_window=6,
        max_window_layers=1,
        rope_parameters=rope("linear", factor=3.0),
    ),
    "qwen3": decoder("qwen3", head_dim=16, attention_bias=True, rope_parameters=YARN),
    "mistral": decoder("mistral", sliding_window=5),
    "gemma3": decoder(
        "gemma3_text",
        head_dim=16,
        query_pre_attn_scalar=9,
        sliding_window=7,
        layer_types=["sliding_attention", "full_attention"],
        final_logit_softcapping=2.0,
        rope_parameters={
            "full_attention": rope("linear", factor=8.0),
            "sliding_attention": rope("default", rope_theta=20.0),
        },
    ),
    "phi3": decoder(
        "phi3", sliding_window=8, original_max_position_embeddings=64, rope_parameters=LONGROPE
    ),
    "phi3-long": decoder("phi3", original_max_position_embeddings=8, rope_parameters=LONGROPE),
    "smollm3": decoder(
        "smollm3", no_rope_layer_interval=2, use_sliding_window=True, sliding_window=6
    ),
    "olmo2": decoder("olmo2"),
    "granite": decoder("granite", **GRANITE_SCALES),
    "mixtral": decoder("mixtral", **EXPERTS, sliding_window=6),
    "qwen3-moe": decoder("qwen3_moe", **EXPERTS, moe_intermediate_size=20, mlp_only_layers=[0]),
    "olmoe": decoder("olmoe", **EXPERTS),
    "granitemoe": decoder("granitemoe", **EXPERTS, **GRANITE_SCALES),
    **{
        f"{family}-fused": decoder(family, True, **EXPERTS, moe_intermediate_size=20)
        for family in ("mixtral", "qwen3_moe", "olmoe", "granitemoe")
    },
}


def check_lora(
    subject: Subject, scratch: Path, parallel: Row, thawed: str = "", **model: Any
) -> None:
    groups = [{"match": thawed, "frozen": False}] if thawed else []
    spec = subject.spec(scratch, 4, {"name": "adam", "lr": 0.02, "groups": groups})
    spec["model"].update({"lora": {"rank": 3, "alpha": 5}, **model})
    run = scratch / "lora"
    last = train(run, {**spec, "parallel": parallel}, ranks=2)[-1]
    rows = subject.rows[:BATCH]
    check_loss("merged loss", subject.load(export(run, *FP32)), rows, last)
    base = subject.load(subject.folder, exactly=False)
    adapted = peft.PeftModel.from_pretrained(base, export(run, "--adapter"))
    check_loss("adapter's loss", adapted.eval(), rows, last)


def check_expert_lora(make: Callable[[Path], Subject], scratch: Path) -> None:
    """The routers are trained too, in full."""
    check_lora(make(scratch), scratch, {"expert": {"degree": 2}}, thawed="*router*")


def stacked_targets(scratch: Path) -> None:
    lora = {"rank": 3, "alpha": 5, "targets": ["qkv_proj", "*gate_up_proj"]}
    check_lora(DECODERS["phi3"](scratch), scratch, {}, lora=lora)


def check_lengths(make: Callable[[Path], Subject], scratch: Path) -> None:
    """Rows and a sampled text on both sides of an original length of 16."""
    subject = make(scratch)
    model = subject.load(subject.folder)

    def whole_pass(ids: list[int]) -> Any:
        with torch.no_grad():
            model(torch.tensor([[0]]))  # Transformers keeps a dynamic scaling until a short text
            return model(torch.tensor([ids]), labels=torch.tensor([ids]))

    texts = [random.Random(n).choices(range(VOCAB), k=n) for n in (9, 16, 17, 31)]
    wanted = sum((len(ids) - 1) * whole_pass(ids).loss.item() for ids in texts)
    wanted /= sum(len(ids) - 1 for ids in texts)
    subject.rows = [{"input_ids": ids} for ids in texts]
    for index, (length, pack, context) in enumerate([(31, True, 1), (99, False, 1), (64, True, 2)]):
        spec = subject.spec(scratch, 1, {"name": "sgd", "lr": 0})
        spec["data"].update(seq_len=length, pack=pack)
        spec["train"]["batch"] = len(texts)
        spec["parallel"] = {"context": {"degree": context}}
        loss = train(scratch / f"run-{index}", spec, ranks=context)[0]["loss"]
        expect(f"loss at {length}, packed: {pack}, on {context}", abs(loss - wanted), 1e-4)

    check_greedy(subject, whole_pass)


def stretched_by_spec(scratch: Path) -> None:
    """YaRN that the spec switches on stretches the folder's own length."""
    subject = decoder("qwen3", head_dim=16, max_position_embeddings=24)(scratch)
    subject.settings = {"rope_type": "yarn", "rope_factor": 4}
    first = train(scratch / "run", subject.spec(scratch, 1, {"name": "sgd", "lr": 0}))[0]
    config = hf.AutoConfig.from_pretrained(subject.folder)
    config.rope_parameters.update(rope_type="yarn", factor=4.0, original_max_position_embeddings=24)
    model = subject.model_class.from_pretrained(subject.folder, config=config)
    check_loss("loss", model, subject.rows[:BATCH], first)
    check_loss("exported loss", subject.load(export(scratch / "run")), subject.rows[:BATCH], first)


def balancing(scratch: Path) -> None:
    """Keel's term is Transformers' for one layer and one row, averaged over the rows' tokens."""
    subject = decoder("mixtral", **EXPERTS, num_hidden_layers=1, output_router_logits=True)(scratch)
    spec = subject.spec(scratch, 1, {"name": "sgd", "lr": 0.1})
    spec["model"]["with"] = {"router_z_weight": 0.5}
    ours = train(scratch / "run", spec)[0]
    model = subject.load(subject.folder)
    rows = [torch.tensor([row["input_ids"]]) for row in subject.rows[:BATCH]]
    with torch.no_grad():
        outputs = [model(ids) for ids in rows]
    tokens = sum(ids.numel() for ids in rows)
    balance = sum(ids.numel() * out.aux_loss for ids, out in zip(rows, outputs, strict=True))
    z_loss = sum(out.router_logits[0].logsumexp(-1).square().sum() for out in outputs)
    expect("balancing loss", abs(ours["loss_balance"] - float(balance) / tokens), 1e-5)
    expect("z-loss", abs(ours["loss_router_z"] - float(z_loss) / tokens), 1e-5)


def fresh_classifier(scratch: Path) -> None:
    subject = bert(scratch, hf.BertForPreTraining, CLASSIFIED, num_labels=3)
    subject.model_class = hf.BertForSequenceClassification
    check_lora(subject, scratch, {"pipeline": {"degree": 2}})


def fresh_roberta_classifier(scratch: Path) -> None:
    """Its head is a module of two linears, which PEFT wraps whole."""
    subject = roberta(scratch, hf.RobertaForMaskedLM, CLASSIFIED)
    subject.model_class = hf.RobertaForSequenceClassification
    subject.settings.update(head="classifier", classes=3)
    check_lora(subject, scratch, {"tensor": {"degree": 2}}, fresh=["classifier.*"])


def from_scratch(scratch: Path) -> None:
    """A model without biases and with its own characters, which never was a folder."""
    text = "Ça va? Thé café is open;\nthe tea room is not. " * 4
    sizes = {"hidden": 32, "layers": 2, "heads": 2, "positions": 64, "init_std": 0.2}
    rows = [{"prompt": "", "completion": text[:60]}]
    data = {"train": write_rows(scratch / "rows.jsonl", rows), "tokenizer": "chars", "seq_len": 64}
    spec = {
        "model": {"from": "gpt2", "with": {**sizes, "bias": False}},
        "data": {**data, "valid": data["train"]},
        "train": {"batch": 1, "steps": 3},
    }
    last = train(scratch / "run", spec)[-1]
    folder = export(scratch / "run")
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    ids = tokenizer(text[:60])["input_ids"]
    model = Subject(folder, hf.GPT2LMHeadModel, []).load(folder)
    check_loss("exported loss", model, [{"input_ids": ids, "labels": ids}], last)
    greedy = model.generate(torch.tensor([ids[:20]]), max_new_tokens=40, do_sample=False)
    for source in (scratch / "run", folder):
        ours = keel("sample", source, "--prompt", text[:20], "--temperature=0", "--max-tokens=40")
        if ours != tokenizer.decode(greedy[0]) + "\n":
            raise Failure(f"keel sample wrote {ours!r}, not {tokenizer.decode(greedy[0])!r}")
    print("  greedy text: equal")


def whole(make: Callable[[Path], Subject]) -> Callable[[Path], None]:
    return lambda scratch: check_model(make(scratch), scratch)


CASES: dict[str, Callable[[Path], None]] = {
    "gpt2": whole(gpt2),
    "gpt2-variant": whole(gpt2_variant),
    "bert": whole(lambda at: bert(at, hf.BertForMaskedLM, MASKED)),
    "bert-untied": whole(
        lambda at: bert(at, hf.BertForMaskedLM, MASKED, tie_word_embeddings=False)
    ),
    "bert-causal": whole(lambda at: bert(at, hf.BertLMHeadModel, CAUSAL, is_decoder=True)),
    "bert-classifier": whole(bert_classifier),
    "llama3": whole(llama3),
    "llama-variant": whole(llama_variant),
    "qwen2": whole(qwen2),
    "qwen": whole(qwen),
    **{name: whole(make) for name, make in DECODERS.items()},
    "roberta": whole(lambda at: roberta(at, hf.RobertaForMaskedLM, MASKED)),
    "xlm-roberta": whole(
        lambda at: roberta(at, hf.XLMRobertaForSequenceClassification, CLASSIFIED)
    ),
    "lora-phi3": lambda at: check_lora(DECODERS["phi3"](at), at, {"tensor": {"degree": 2}}),
    "lora-phi3-targets": stacked_targets,
    "lengths-dynamic": partial(
        check_lengths,
        decoder("llama", max_position_embeddings=16, rope_parameters=rope("dynamic", factor=4.0)),
    ),
    "lengths-longrope": partial(
        check_lengths,
        decoder("phi3", original_max_position_embeddings=16, rope_parameters=LONGROPE),
    ),
    "yarn-by-spec": stretched_by_spec,
    "balancing": balancing,
    **{
        f"lora-{name}": partial(check_expert_lora, DECODERS[name])
        for name in ("mixtral", "qwen3-moe", "olmoe", "granitemoe")
    },
    "lora-gpt2": lambda at: check_lora(gpt2(at), at, {"data": {"zero": 3}}),
    "lora-llama3": lambda at: check_lora(llama3(at), at, {"tensor": {"degree": 2}}),
    "lora-fresh-classifier": fresh_classifier,
    "lora-fresh-roberta": fresh_roberta_classifier,
    "lora-frozen-classifier": lambda at: check_lora(bert_classifier(at), at, {}),
    "from-scratch": from_scratch,
}

if __name__ == "__main__":
    torch.set_num_threads(1)  # the models are too small to share
    sys.exit(run_cases(CASES, argparse.ArgumentParser(description=__doc__)))
