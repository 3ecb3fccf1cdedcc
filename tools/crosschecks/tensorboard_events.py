"""Reads a resumed run's event files with TensorBoard's reader, and compares with metrics.jsonl.

The run loses its newest checkpoint on the way and repeats some steps at another learning rate, so
the reader has to drop the figures of the first attempt.
"""

import argparse
import json
import shutil
import struct
import sys
import tempfile
from pathlib import Path

from _harness import keel
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

SPEC = """
model: {from: llama, with: {hidden: 16, layers: 1, heads: 2}}
data: {train: {random: 100}, valid: 0.1, seq_len: 8}
train: {steps: 200, batch: 2}
output: {dir: run, checkpoint_every: 50, eval_every: 20}
"""


def as_float32(value: float) -> float:
    return float(struct.unpack("f", struct.pack("f", value))[0])


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()

    with tempfile.TemporaryDirectory() as folder:
        spec, run = Path(folder) / "spec.yaml", Path(folder) / "run"
        spec.write_text(SPEC)
        keel("train", spec, "train.stop_at=70")
        shutil.rmtree(run / "checkpoints/step-70")
        keel("train", spec, "optimizer.lr=0.01", "--resume-changed")
        lines = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
        events = EventAccumulator(str(run)).Reload()

    agree = len(lines) == 200
    for tag in ("loss", "grad_norm", "lr", "valid_loss"):
        expected = [(line["step"], as_float32(line[tag])) for line in lines if tag in line]
        found = [(event.step, event.value) for event in events.Scalars(tag)]
        print(f"{tag}: {len(found)} points, {'equal' if found == expected else 'DIFFERENT'}")
        agree = agree and found == expected
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
