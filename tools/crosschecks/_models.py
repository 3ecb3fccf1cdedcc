"""Compares losses, gradients, training and exports with Transformers."""

import random
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from _harness import Failure, Row, expect, export, keel, train, write_rows
from torch.overrides import TorchFunctionMode

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

STEPS = 10
BATCH = 2
FP32 = ("--dtype", "fp32")  # by default, an export is rounded to its base's type
# One SGD step this long dwarfs the weights, so the gradient can be read from it without rounding.
LONG_STEP = 2.0**20


@dataclass
class Subject:
    folder: Path
    model_class: Any
    rows: Sequence[Row]  # at least STEPS * BATCH
    settings: Row = field(default_factory=dict)  # model.with
    learning_rate: float = 1e-3
    dtype: Any = torch.float64  # of the reference, whose own rounding then counts for nothing
    # For a family that Transformers lacks: turns a folder into one that it can load.
    convert: Callable[[Path], Path] = lambda folder: folder

    def load(self, folder: Path, exactly: bool = True) -> Any:
        model, report = self.model_class.from_pretrained(
            self.convert(folder),
            dtype=self.dtype,
            experts_implementation="eager",  # the only one for fp64
            output_loading_info=True,
        )
        if exactly and any(report.values()):
            raise Failure(f"Transformers loads the export with {report}")
        return model.eval()

    def spec(self, scratch: Path, steps: int, optimizer: Row) -> Row:
        return {
            "model": {"from": str(self.folder), "with": self.settings},
            "data": {
                "train": write_rows(scratch / "train.jsonl", self.rows),
                "valid": write_rows(scratch / "valid.jsonl", self.rows[:BATCH]),
                "seq_len": max(len(row["input_ids"]) for row in self.rows),
            },
            "train": {"batch": BATCH, "steps": steps},
            "optimizer": optimizer,
        }


class WideLoss(TorchFunctionMode):  # type: ignore[misc]
    """Transformers takes cross-entropy in fp32, whatever the model's dtype. Over a real vocabulary
    that sum swallows the small terms, and moves GPT-2's gradients by more than the limit."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.nn.functional.cross_entropy:
            args = (args[0].double(), *args[1:])
        return func(*args, **(kwargs or {}))


def loss_of(model: Any, rows: Sequence[Row]) -> torch.Tensor:
    length = max(len(row["input_ids"]) for row in rows)

    def padded(values: Any, padding: int) -> Any:
        return values + [padding] * (length - len(values)) if isinstance(values, list) else values

    masked = [{"attention_mask": [1] * len(row["input_ids"]), **row} for row in rows]
    batch = {
        name: torch.tensor([padded(row[name], -100 if name == "labels" else 0) for row in masked])
        for name in masked[0]
    }
    with WideLoss():
        return model(**batch).loss


def check_gradients(subject: Subject, model: Any, scratch: Path) -> None:
    run = scratch / "step"
    spec = subject.spec(scratch, 1, {"name": "sgd", "lr": LONG_STEP})
    del spec["data"]["valid"]
    loss = loss_of(model, subject.rows[:BATCH])
    expect("loss", abs(train(run, spec)[0]["loss"] - loss.item()), 1e-4)

    loss.backward()
    exported = export(run, *FP32)
    stepped = dict(subject.load(exported).named_parameters())
    used = {name: p for name, p in model.named_parameters() if p.grad is not None}
    whole = sum(p.grad.double().square().sum() for p in used.values()) ** 0.5
    errors = {}
    for name, parameter in used.items():
        gradient = (parameter.detach().double() - stepped[name].detach()) / LONG_STEP
        # |difference| <= 1e-3 |reference| + 1e-8 |whole gradient|, solved for the 1e-3.
        allowed = parameter.grad.double().norm() + 1e-5 * whole
        errors[name] = ((gradient - parameter.grad).norm() / allowed).item()
    worst = max(errors, key=lambda name: errors[name])
    expect(f"worst of {len(errors)} gradients, {worst}", errors[worst], 1e-3)
    model.zero_grad()
    shutil.rmtree(run)
    shutil.rmtree(exported)


def check_training(subject: Subject, model: Any, scratch: Path) -> None:
    run = scratch / "tuned"
    rate = subject.learning_rate
    metrics = train(run, subject.spec(scratch, STEPS, {"name": "adam", "lr": rate}))
    optimizer = torch.optim.Adam(model.parameters(), lr=rate, fused=True)
    errors = []
    for step in range(STEPS):
        loss = loss_of(model, subject.rows[step * BATCH : (step + 1) * BATCH])
        errors.append(abs(loss.item() - metrics[step]["loss"]))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    expect(f"losses of {STEPS} steps", max(errors), 1e-3)
    check_loss("exported loss", subject.load(export(run, *FP32)), subject.rows[:BATCH], metrics[-1])


def check_loss(what: str, model: Any, rows: Sequence[Row], metrics: Row) -> None:
    with torch.no_grad():
        expect(what, abs(loss_of(model, rows).item() - metrics["valid_loss"]), 1e-4)


def check_model(subject: Subject, scratch: Path) -> None:
    model = subject.load(subject.folder, exactly=False)
    check_gradients(subject, model, scratch)
    check_training(subject, model, scratch)


def check_greedy(subject: Subject, whole_pass: Callable[[list[int]], Any] | None = None) -> None:
    """Gives the folder a letter for each token. The reference runs the whole text for each."""
    model = subject.load(subject.folder, exactly=False)
    size = model.config.get_text_config().vocab_size
    letters = [chr(0x100 + token) for token in range(size)]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({letter: token for token, letter in enumerate(letters)}, []))
    tokenizer.decoder = tokenizers.decoders.Fuse()
    tokenizer.save(str(subject.folder / "tokenizer.json"))
    (subject.folder / "generation_config.json").write_text('{"eos_token_id": []}')
    ids = random.Random(9).choices(range(size), k=9)
    for _ in range(20):
        with torch.no_grad():
            output = whole_pass(ids) if whole_pass else model(input_ids=torch.tensor([ids]))
        ids.append(int(output.logits[0, -1].argmax()))
    text = "".join(letters[token] for token in ids)
    ours = keel("sample", subject.folder, "--prompt", text[:9], "--temperature=0", "--max-tokens=20")
    if ours != text + "\n":
        raise Failure(f"keel sample wrote {ours!r}, not {text!r}")
    print(f"  greedy text: equal, with {len(set(ids[9:]))} different tokens")


def causal_row(ids: list[int]) -> Row:
    return {"input_ids": ids, "labels": [-100] * 3 + ids[3:]}


def masked_row(ids: list[int], mask: int) -> Row:
    hidden = range(2, len(ids) - 1, 3)
    return {
        "input_ids": [mask if at in hidden else token for at, token in enumerate(ids)],
        "token_type_ids": [int(2 * at >= len(ids)) for at in range(len(ids))],
        "labels": [token if at in hidden else -100 for at, token in enumerate(ids)],
    }


def expect_gradients(model: Any, stepped: Any) -> None:
    """`model` has its gradients, and `stepped` is Keel's export after one LONG_STEP from there."""
    after = stepped.state_dict()
    weights = {key: weight for key, weight in model.named_parameters() if weight.grad is not None}
    whole = torch.stack([weight.grad.norm() for weight in weights.values()]).norm()
    # A key's bias has nothing but rounding for a gradient.
    errors = [
        ((weight.detach() - after[key]) / LONG_STEP - weight.grad).norm() / (weight.grad.norm() + 1e-3 * whole)
        for key, weight in weights.items()
    ]
    expect("gradients", max(errors).item(), 1e-4)
