"""Runs Keel for the checks beside this file, and keeps their score."""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
Row = dict[str, Any]


class Failure(Exception):
    """Keel and the reference disagree."""


class Unavailable(Exception):
    """A case cannot run here."""


def keel(*arguments: object, ranks: int = 1) -> str:
    launcher = [str(ROOT / "tools/lib/launch"), str(ranks)] if ranks > 1 else []
    command = [*launcher, str(ROOT / "build/keel"), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise Failure(f"keel {arguments[0]} ended with {result.returncode}: {result.stderr}")
    return result.stdout


def write_rows(file: Path, rows: Sequence[Row]) -> str:
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(file)


def write_spec(run: Path, spec: Row) -> Path:
    file = run.with_suffix(".yaml")
    data = {**spec["data"], "shuffle": False, "cache": str(run.parent / "cache")}
    # The references neither clip nor change their rate unless they are told to.
    plain = {"lr": 1e-3, "clip_norm": "off", "schedule": {"name": "constant"}}
    stated = {"data": data, "optimizer": {**plain, **spec.get("optimizer", {})}}
    file.write_text(json.dumps({**spec, **stated, "output": {"dir": str(run)}}))
    return file


def train(run: Path, spec: Row, ranks: int = 1) -> list[Row]:
    """Returns each step's metrics."""
    keel("train", write_spec(run, spec), ranks=ranks)
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def export(run: Path, *options: str) -> Path:
    folder = run.with_name("-".join([run.name, "export", *options]))
    keel("export", run, folder, *options)
    return folder


def expect(what: str, error: float, limit: float) -> None:
    print(f"  {what}: {error:.1e} (limit {limit:g})", flush=True)
    if not error <= limit:
        raise Failure(f"{what} is beyond its limit")


def run_cases(cases: Mapping[str, Callable[[Path], None]], parser: argparse.ArgumentParser) -> int:
    """Runs the cases that the command line names, each in a scratch folder."""
    parser.add_argument("names", nargs="*", metavar="CASE", help=f"among {', '.join(cases)}")
    names = parser.parse_args().names or list(cases)
    if unknown := set(names) - set(cases):
        parser.error(f"there is no case {', '.join(unknown)}")
    failed = skipped = 0
    for name in names:
        print(name, flush=True)
        try:
            with tempfile.TemporaryDirectory() as scratch:
                cases[name](Path(scratch))
        except Unavailable as cause:
            print(f"  NOT CHECKED: {cause}")
            skipped += 1
        except Failure as cause:
            print(f"  FAILED: {cause}")
            failed += 1
    note = f", {skipped} not checked" if skipped else ""
    print(f"{len(names) - failed - skipped} passed, {failed} failed{note}")
    return 1 if failed else 0
