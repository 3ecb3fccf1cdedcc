#!/usr/bin/env python3
"""Prints those of the given files that include Kokkos, directly or not."""

import re
import sys
from functools import cache
from pathlib import Path

CORE = Path(__file__).resolve().parents[2] / "core"


@cache
def includes_kokkos(file: Path) -> bool:
    for name in re.findall(r'^#\s*include [<"](.*?)[>"]', file.read_text(), re.MULTILINE):
        found = [p for p in (file.parent / name, CORE / name, CORE / "include" / name) if p.is_file()]
        if name.startswith("Kokkos") or (found and includes_kokkos(found[0].resolve())):
            return True
    return False


print(*(name for name in sys.argv[1:] if includes_kokkos(Path(name).resolve())))
