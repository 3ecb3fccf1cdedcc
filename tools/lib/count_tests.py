"""Adds up the test cases of the runs in Meson's testlog.json, and fails if none ran."""

import json
import re
import sys
from pathlib import Path


def count(output: str, succeeded: bool) -> tuple[int, int]:
    """The cases that passed and failed. A run that crashed or hung counts as one failure."""
    totals = re.findall(r"^(\d+) passed, (\d+) failed", output, re.MULTILINE)
    passed, failed = map(int, totals[-1]) if totals else (0, 0)
    return passed, failed if succeeded and totals else max(failed, 1)


def main() -> int:
    runs = [json.loads(line) for line in Path(sys.argv[1]).read_text().splitlines()]
    counts = [count(run["stdout"] or "", run["result"] == "OK") for run in runs]
    passed = sum(passed for passed, _ in counts)
    failed = sum(failed for _, failed in counts)
    if passed + failed == 0:
        print("No test ran.", file=sys.stderr)
    skipped = sum(len(re.findall(r"^SKIPPED ", run["stdout"] or "", re.MULTILINE)) for run in runs)
    print(f"{passed} passed, {failed} failed, {skipped} skipped")
    return 0 if passed and not failed else 1


if __name__ == "__main__":
    sys.exit(main())
