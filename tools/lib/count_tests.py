"""Counts the test cases in Meson's testlog.json files, each once, and shows what failed.

A case has passed if some run passed it and none failed it, and is skipped if no run did either.
It is a failure too if none ran.
"""

import json
import re
import sys
from pathlib import Path


def cases(verdict: str, output: str) -> set[str]:
    return set(re.findall(rf"^{verdict} (\S+:\d+: [^\t\n]*)", output, re.MULTILINE))


def main() -> int:
    passed: set[str] = set()
    failed: set[str] = set()
    skipped: set[str] = set()
    for log in sys.argv[1:]:
        for run in map(json.loads, Path(log).read_text().splitlines()):
            output = run["stdout"] or ""
            passed |= cases("PASSED", output)
            skipped |= cases("SKIPPED", output)
            failed |= cases("FAILED", output)
            if run["result"] != "OK":
                # Meson itself would show the last lines, which are the list of cases.
                report = re.sub(r"(?m)^(PASSED|SKIPPED) .*\n", "", output) + run.get("stderr", "")
                print(f"-- {run['name']}:\n{report[-20000:]}")
            has_ended = re.search(r"^\d+ passed, \d+ failed", output, re.MULTILINE)
            if not (has_ended and run["result"] == "OK") and not cases("FAILED", output):
                failed.add(f"{log}: {run['name']} crashed or hung")
    passed -= failed
    if not passed | failed:
        print("No test ran.", file=sys.stderr)
    print(f"{len(passed)} passed, {len(failed)} failed, {len(skipped - passed - failed)} skipped")
    return 0 if passed and not failed else 1


if __name__ == "__main__":
    sys.exit(main())
