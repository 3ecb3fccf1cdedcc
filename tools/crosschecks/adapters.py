"""PEFT's adapters, with rsLoRA and DoRA: read, trained on, merged and written again."""

import argparse
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import peft
import torch
import transformers as hf
from _harness import Row, expect, export, run_cases, train, write_rows
from _models import BATCH, loss_of
from families import CAUSAL, CLASSIFIED, SIZES, save_random

STEPS = 3
RATE = 0.05


@dataclass
class Case:
    family: str
    lora: Row
    config: Row = field(default_factory=dict)
    # Where Transformers stacks weights, Keel trains a copy of A for each, and so takes other steps.
    trains_alike: bool = True
    exports: bool = True

    @property
    def classifies(self) -> bool:
        return self.lora.get("task_type") == "SEQ_CLS"

    def load(self, folder: Path) -> Any:
        auto: Any = hf.AutoModelForSequenceClassification
        if not self.classifies:
            auto = hf.AutoModelForCausalLM
        return auto.from_pretrained(folder, experts_implementation="eager").eval()

    def save_adapter(self, scratch: Path) -> Any:
        """With random values in all that it trains."""
        config = hf.AutoConfig.for_model(self.family, **SIZES | self.config)
        auto: Any = hf.AutoModelForSequenceClassification
        base = save_random(
            (auto if self.classifies else hf.AutoModelForCausalLM).from_config, config, scratch
        )
        model = peft.get_peft_model(
            self.load(base), peft.LoraConfig(**{"r": 3, "lora_alpha": 5} | self.lora)
        )
        with torch.no_grad():
            for parameter in model.parameters():
                if parameter.requires_grad:
                    parameter += 0.1 * torch.randn_like(parameter)
        model.save_pretrained(scratch / "adapter")
        return model.eval()

    def check(self, scratch: Path) -> None:
        model = self.save_adapter(scratch)
        rows = CLASSIFIED if self.classifies else CAUSAL
        held = rows[-BATCH:]
        before = loss_of(model, held).item()
        merged = self.load(export(scratch / "adapter"))
        expect("merged loss", abs(loss_of(merged, held).item() - before), 1e-4)

        run = scratch / "run"
        files = {
            name: write_rows(scratch / f"{name}.jsonl", part)
            for name, part in {"train": rows, "valid": held}.items()
        }
        spec = {
            "model": {"from": str(scratch / "adapter")},
            "data": files | {"seq_len": 40},
            "train": {"batch": BATCH, "steps": STEPS},
            "optimizer": {"name": "sgd", "lr": RATE},
        }
        after = train(run, spec)[-1]["valid_loss"]
        baseline = json.loads((run / "baseline.json").read_text())["valid_loss"]
        expect("loss", abs(baseline - before), 1e-4)
        if self.trains_alike:
            self.check_training(model, rows, run)
        expect(
            "trained and merged", abs(loss_of(self.load(export(run)), held).item() - after), 1e-4
        )
        if self.exports:
            again = peft.PeftModel.from_pretrained(
                self.load(scratch / "base"), export(run, "--adapter")
            )
            expect("trained, in PEFT", abs(loss_of(again.eval(), held).item() - after), 1e-4)

    @staticmethod
    def check_training(model: Any, rows: list[Row], run: Path) -> None:
        start = {
            name: p.detach().clone() for name, p in model.named_parameters() if p.requires_grad
        }
        optimizer = torch.optim.SGD([p for p in model.parameters() if p.requires_grad], lr=RATE)
        for step in range(STEPS):
            model.train()  # which empties DoRA's cache; there is no dropout
            optimizer.zero_grad()
            loss_of(model, rows[step * BATCH : (step + 1) * BATCH]).backward()
            optimizer.step()
        theirs = {name: p.detach().clone() for name, p in model.named_parameters() if name in start}
        peft.set_peft_model_state_dict(
            model, peft.load_peft_weights(str(export(run, "--adapter", "--dtype", "fp32")))
        )
        ours = dict(model.named_parameters())
        errors = [
            (ours[name] - theirs[name]).norm() / (theirs[name] - start[name]).norm()
            for name in start
        ]
        expect(f"worst of {len(errors)} updates", max(errors).item(), 1e-3)


ALL: Row = {"target_modules": "all-linear"}
GROUPED: Row = {"num_key_value_heads": 2}
TIED: Row = GROUPED | {"tie_word_embeddings": True}
QUIET_GPT2: Row = {"embd_pdrop": 0, "attn_pdrop": 0, "resid_pdrop": 0}
QUIET_BERT: Row = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0, "num_labels": 3}
EXPERTS: Row = {
    "target_modules": ["q_proj"],
    "target_parameters": ["experts.gate_up_proj", "experts.down_proj"],
}
PATTERNS: Row = {"rank_pattern": {"v_proj": 6}, "alpha_pattern": {"v_proj": 10}}
CASES: dict[str, Callable[[Path], None]] = {
    "lora": Case("llama", {"layers_to_transform": [1], "modules_to_save": ["norm"]}, TIED).check,
    "rslora": Case("llama", ALL | {"use_rslora": True}, GROUPED).check,
    "dora": Case("qwen2", ALL | {"use_dora": True}, GROUPED).check,
    "gpt2-dora": Case("gpt2", ALL | {"use_dora": True, "fan_in_fan_out": True}, QUIET_GPT2).check,
    "phi3-dora": Case(
        "phi3",
        ALL | {"use_dora": True, "use_rslora": True},
        {"pad_token_id": 0},
        trains_alike=False,
    ).check,
    "experts": Case(
        "olmoe", EXPERTS, {"num_experts": 4, "num_experts_per_tok": 2}, trains_alike=False
    ).check,
    "patterns": Case("llama", PATTERNS, GROUPED, trains_alike=False).check,
    "untied": Case(
        "llama", {"modules_to_save": ["lm_head"]}, TIED, trains_alike=False, exports=False
    ).check,
    "classifier": Case("bert", {"task_type": "SEQ_CLS"}, QUIET_BERT).check,
}

if __name__ == "__main__":
    sys.exit(run_cases(CASES, argparse.ArgumentParser(description=__doc__)))
