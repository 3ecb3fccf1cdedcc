"""Preferences and distillation give TRL's ids, loss, metrics and gradients, on uneven rows."""

import argparse
import json
import random
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import datasets
import peft
import tokenizers
import torch
import transformers
import trl
from _harness import Failure, Row, expect, export, keel, run_cases, train, write_rows, write_spec
from _models import LONG_STEP, expect_gradients

WORDS = "the a cat dog sat ran on under mat rug why how naïve café 東京 yes no . , ? !".split()
PAIRS = 5
TEMPLATE = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


def make_model(folder: Path, seed: int, head: Any = transformers.LlamaForCausalLM) -> Path:
    bpe = tokenizers.ByteLevelBPETokenizer()
    special = ["<pad>", "<|im_start|>", "<|im_end|>"]
    bpe.train_from_iterator([" ".join(WORDS)] * 2, 320, special_tokens=special, show_progress=False)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=bpe._tokenizer, pad_token="<pad>", eos_token="<|im_end|>", chat_template=TEMPLATE
    )
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=16,
        intermediate_size=24,
        num_hidden_layers=2,
        num_attention_heads=2,
        initializer_range=0.2,
        attention_dropout=0.5,  # which both have to switch off
        bos_token_id=None,
        eos_token_id=2,
        num_labels=2 if head is transformers.LlamaForCausalLM else 1,
    )
    torch.manual_seed(seed)
    head(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def texts() -> list[Row]:
    draw = random.Random(0)

    def words(most: int) -> str:
        return " ".join(draw.choices(WORDS, k=draw.randint(1, most)))

    return [
        {"prompt": words(9), "chosen": " " + words(12), "rejected": " " + words(20)} for _ in range(PAIRS)
    ]


def merging() -> list[Row]:
    """The prompt's last token merges with one answer's first."""
    return [*texts(), {"prompt": "why the ca", "chosen": "t sat", "rejected": "? no"}]


def chats() -> list[Row]:
    roles = {"prompt": "user", "chosen": "assistant", "rejected": "assistant"}
    return [{key: [{"role": roles[key], "content": row[key]}] for key in roles} for row in texts()]


def implicit(rows: list[Row]) -> list[Row]:
    return [{key: row["prompt"] + row[key] for key in ("chosen", "rejected")} for row in rows]


def judged(rows: list[Row]) -> list[Row]:
    return [
        {"prompt": row["prompt"], "completion": row["chosen"], "label": index % 3 > 0}
        for index, row in enumerate(rows)
    ]


@dataclass
class Case:
    objective: Row
    rows: list[Row]
    settings: Row = field(default_factory=dict)  # TRL's, where they have other names
    length: int | None = None


def trainer_for(case: Case, model: Any, reference: Any, tokenizer: Any, scratch: Path) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from trl.experimental import cpo, orpo

    name = case.objective["name"]
    trainer, config = {
        "dpo": (trl.DPOTrainer, trl.DPOConfig),
        "kto": (trl.KTOTrainer, trl.KTOConfig),
        "reward": (trl.RewardTrainer, trl.RewardConfig),
        "orpo": (orpo.ORPOTrainer, orpo.ORPOConfig),
        "simpo": (cpo.CPOTrainer, cpo.CPOConfig),
    }[name]
    same = {key: value for key, value in case.objective.items() if key not in ("name", "loss", "gamma")}
    arguments = config(
        output_dir=str(scratch / "trl"),
        bf16=False,
        use_cpu=True,
        per_device_train_batch_size=len(case.rows),
        max_length=case.length or 1024,
        report_to=[],
        remove_unused_columns=False,
        **same,
        **case.settings,
    )
    # For KTO's estimate, TRL takes the row before, and Keel the row after.
    rows = datasets.Dataset.from_list(case.rows[::-1])
    sets = {"train_dataset": rows, "eval_dataset": rows}  # the second is never shuffled
    more = {"ref_model": reference} if name in ("dpo", "kto") else {}
    return trainer(model=model, args=arguments, processing_class=tokenizer, **sets, **more)


def ids_of(row: Row) -> list[int]:
    """Both documents of one of TRL's examples."""
    if "chosen_input_ids" in row:
        return [*row["chosen_input_ids"], *row["rejected_input_ids"]]
    keys = ("chosen_ids", "rejected_ids") if "chosen_ids" in row else ("completion_ids", "KL_completion_ids")
    return [token for key in keys for token in row.get("prompt_ids", []) + row[key]]


def check(case: Case, scratch: Path) -> None:
    name = case.objective["name"]
    head = transformers.LlamaForSequenceClassification if name == "reward" else transformers.LlamaForCausalLM
    start, other = make_model(scratch / "start", 1, head), make_model(scratch / "other", 2)
    model, reference = head.from_pretrained(start), transformers.LlamaForCausalLM.from_pretrained(other)
    tokenizer = transformers.AutoTokenizer.from_pretrained(start)
    trainer = trainer_for(case, model, reference.eval(), tokenizer, scratch)
    examples = list(trainer.eval_dataset)

    run = scratch / "run"
    spec = {
        "model": {"from": str(start)},
        "data": {"train": write_rows(scratch / "rows.jsonl", case.rows), "seq_len": case.length},
        "objective": case.objective | ({"reference": str(other)} if name in ("dpo", "kto") else {}),
        "train": {"batch": len(examples), "micro_batch": 2, "steps": 1},
        "optimizer": {"name": "sgd", "lr": LONG_STEP},
    }
    if case.length is None:
        shown = keel("preview", write_spec(run, spec), "--json", "--rows", 99).splitlines()
        if [json.loads(line)["input_ids"] for line in shown] != [ids_of(row) for row in examples[::-1]]:
            raise Failure("the ids differ")
    logged = train(run, spec)[0]

    model.train()
    # TRL switches off dropout modules, but not the dropout inside attention.
    for layer in model.model.layers:
        layer.self_attn.attention_dropout = 0
    loss = trainer.compute_loss(model, trainer.data_collator(examples))
    loss.backward()
    expect("loss", abs(logged["loss"] / loss.item() - 1), 1e-5)
    theirs = (getattr(trainer, "_stored_metrics", None) or trainer._metrics)["train"]
    shared = [key for key in logged if key in theirs]
    if len(shared) < 3:
        raise Failure(f"only the metrics {shared} have TRL's names")
    errors = [abs(logged[key] - float(theirs[key][0])) / max(1, abs(logged[key])) for key in shared]
    expect(f"{len(shared)} metrics", max(errors), 1e-5)
    expect_gradients(model, head.from_pretrained(export(run)))


def check_distillation(beta: float, scratch: Path) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from trl.experimental.gkd import GKDTrainer

    start, teacher = make_model(scratch / "start", 1), make_model(scratch / "teacher", 2)
    config = transformers.Qwen3Config(
        vocab_size=transformers.AutoConfig.from_pretrained(start).vocab_size,
        hidden_size=24,
        intermediate_size=8,
        num_hidden_layers=3,
        num_attention_heads=2,
        num_key_value_heads=1,
        head_dim=8,
        initializer_range=0.3,
        attention_dropout=0.5,
    )
    other = transformers.Qwen3ForCausalLM(config).eval()
    other.save_pretrained(teacher)
    rows = [{"prompt": row["prompt"], "completion": row["chosen"]} for row in texts()]
    spec = {
        "model": {"from": str(start), "with": {"attention_dropout": 0}},
        "data": {"train": write_rows(scratch / "rows.jsonl", rows)},
        "objective": {"name": "distill", "teacher": str(teacher), "beta": beta, "temperature": 1.5},
        "train": {"batch": PAIRS, "micro_batch": 2, "steps": 1},
        "optimizer": {"name": "sgd", "lr": LONG_STEP},
    }
    run = scratch / "run"
    logged = train(run, spec)[0]
    examples = [json.loads(line) for line in keel("preview", write_spec(run, spec), "--json").splitlines()]
    ids, labels = (
        torch.nn.utils.rnn.pad_sequence([torch.tensor(row[key]) for row in examples], True, filler)
        for key, filler in (("input_ids", 0), ("labels", -100))
    )
    model = transformers.LlamaForCausalLM.from_pretrained(start).eval()
    logits = model(ids).logits[:, :-1], other(ids).logits[:, :-1].detach()
    loss = GKDTrainer.generalized_jsd_loss(*logits, labels[:, 1:], beta=beta, temperature=1.5)
    loss.backward()
    expect("loss", abs(logged["loss"] / loss.item() - 1), 1e-5)
    expect_gradients(model, transformers.LlamaForCausalLM.from_pretrained(export(run)))


def check_scores(scratch: Path) -> None:
    """A language model gets a head, which Transformers and PEFT then read as `keel predict` does."""
    start = make_model(scratch / "start", 1)
    spec = {
        "model": {"from": str(start), "lora": {"rank": 2}},
        "data": {"train": write_rows(scratch / "pairs.jsonl", chats())},
        "objective": "reward",
        "train": {"batch": PAIRS, "steps": 3},
        "optimizer": {"lr": 1e-2},
    }
    train(scratch / "run", spec)
    merged, adapter = export(scratch / "run"), export(scratch / "run", "--adapter")
    conversations = [row["chosen"] for row in implicit(chats())]
    rows = write_rows(scratch / "rows.jsonl", [{"messages": each} for each in conversations])
    tokenizer = transformers.AutoTokenizer.from_pretrained(merged)
    batch = tokenizer.apply_chat_template(conversations, padding=True, return_tensors="pt")
    load = transformers.AutoModelForSequenceClassification.from_pretrained
    adapted = peft.PeftModel.from_pretrained(load(start, num_labels=1, pad_token_id=0), adapter)
    for what, folder, model in (("export", merged, load(merged)), ("adapter", scratch / "run", adapted)):
        scores = torch.tensor([json.loads(line)["score"] for line in keel("predict", folder, rows).splitlines()])
        expect(f"the {what}'s scores", (model.eval()(**batch).logits[:, 0] - scores).abs().max().item(), 1e-4)


def dpo(rows: list[Row], *losses: str, **options: Any) -> Case:
    weights = {"loss_weights": [1 + index / 4 for index in range(len(losses))]}
    objective = {"name": "dpo", "loss": list(losses), **weights, **options}
    return Case(objective, rows, {"loss_type": list(losses)})


CASES = {
    "dpo": Case({"name": "dpo"}, merging()),
    "dpo_chats": dpo(chats(), "hinge", "sigmoid_norm", "robust", "sft", label_smoothing=0.2),
    "dpo_implicit": dpo(implicit(merging()), "apo_zero", "apo_down", "bco_pair", "nca_pair", beta=0.3),
    "dpo_implicit_chats": dpo(implicit(chats()), "ipo", "sppo_hard", beta=2.0),
    "dpo_cut": Case({"name": "dpo"}, [*texts(), texts()[0] | {"prompt": " ".join(WORDS)}], length=14),
    "simpo": Case(
        {"name": "simpo", "beta": 2.0, "gamma": 0.3},
        texts(),
        {"loss_type": "simpo", "cpo_alpha": 0, "simpo_gamma": 0.3},
    ),
    "orpo": Case({"name": "orpo", "beta": 0.5}, texts()),
    "kto": Case({"name": "kto", "desirable_weight": 1.5}, judged(texts())),
    "kto_chats": Case({"name": "kto", "undesirable_weight": 2.0}, judged(chats())),
    "reward": Case(
        {"name": "reward", "center_rewards_coefficient": 0.1},
        [row | {"margin": index / 2} for index, row in enumerate(implicit(chats()))],
    ),
    "reward_texts": Case({"name": "reward"}, texts()),
}

if __name__ == "__main__":
    torch.set_num_threads(1)  # the models are too small to share
    datasets.disable_progress_bars()
    cases: dict[str, Callable[[Path], None]] = {name: partial(check, case) for name, case in CASES.items()}
    cases |= {f"distill_{beta}": partial(check_distillation, beta) for beta in (0, 0.3, 1)}
    sys.exit(run_cases(cases | {"scores": check_scores}, argparse.ArgumentParser(description=__doc__)))
