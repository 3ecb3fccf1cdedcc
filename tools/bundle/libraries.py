"""Where a bundle's programs find their libraries."""

import importlib.util
import os
import subprocess
from pathlib import Path

BUNDLE = Path(__file__).resolve().parent
KEEL = BUNDLE / "build/keel"


def nvidia_folders() -> list[Path]:
    """Those of the CUDA packages that pip installs with PyTorch."""
    package = importlib.util.find_spec("nvidia")
    roots = (package and package.submodule_search_locations) or []
    return sorted(folder for root in roots for folder in Path(root).glob("*/lib"))


def with_path(folders: list[Path]) -> dict[str, str]:
    path = [*map(str, folders), os.environ.get("LD_LIBRARY_PATH", "")]
    return {**os.environ, "LD_LIBRARY_PATH": ":".join(filter(None, path))}


def environment() -> dict[str, str]:
    """The bundle's MPI serves one rank only, so the machine's own comes first."""
    folders = [BUNDLE / "build/core", BUNDLE / "lib", *nvidia_folders()]
    found = subprocess.run(
        ["ldd", KEEL], env=with_path(folders), capture_output=True, text=True, check=False
    )
    if any("libmpi" in line and "not found" in line for line in found.stdout.splitlines()):
        folders.append(BUNDLE / "lib/mpi")
    return with_path(folders)
