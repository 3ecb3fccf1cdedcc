"""Lays out a wheel's binaries, with the libraries that they need and the licences of those.

lib/keel-SET/   the program, its library and its plugins, for one instruction set
lib/keel/       other projects' libraries
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

# The C and C++ runtimes are the system's, and MPI has a wheel of its own.
NOT_BUNDLED = re.compile(r"(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|gcc_s|stdc\+\+|mpi|keel))\.so")


def output_of(*command: str | Path, environment: dict[str, str] | None = None) -> str:
    return subprocess.run(
        command, env=environment, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def place(source: Path, target: Path, *searched: Path) -> None:
    """Copies a binary, which then looks for libraries in these folders, wherever they move."""
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)
    target.chmod(0o755)
    path = ":".join(f"$ORIGIN/{os.path.relpath(folder, target.parent)}" for folder in searched)
    # Unlike a RUNPATH, an RPATH comes before LD_LIBRARY_PATH, which may name another MPI.
    output_of("patchelf", "--force-rpath", "--set-rpath", path, target)


def needed_libraries(binaries: list[Path], folders: list[Path]) -> dict[str, Path]:
    """By the names that the loader asks for, including those that they need in turn."""
    search_path = [*map(str, folders), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
    environment = {**os.environ, "LD_LIBRARY_PATH": ":".join(search_path)}
    found: dict[str, Path] = {}
    waiting = list(binaries)
    while waiting:
        binary = waiting.pop()
        listing = output_of("ldd", binary, environment=environment)
        paths = dict(re.findall(r"(\S+) => (.+) \(0x", listing))
        for name in output_of("patchelf", "--print-needed", binary).split():
            if name in found or NOT_BUNDLED.match(name):
                continue
            if name not in paths:
                sys.exit(f"{binary} needs {name}, which the loader does not find.")
            found[name] = Path(paths[name])
            waiting.append(found[name])
    return found


def debian_licence(library: Path) -> Path | None:
    if shutil.which("dpkg-query") is None:
        return None
    query = ["dpkg-query", "--search", f"*/{library.parent.name}/{library.name}"]
    owner = subprocess.run(query, capture_output=True, text=True, check=False).stdout
    return Path("/usr/share/doc", owner.partition(":")[0], "copyright") if owner else None


def copy_kokkos_headers(source: Path, target: Path) -> None:
    """They may share their folder with other packages' headers."""
    target.mkdir()
    for entry in source.iterdir():
        if entry.is_file() and entry.name.startswith("Kokkos"):
            shutil.copy(entry, target)
        elif entry.name in ("desul", "mdspan") or any(entry.glob("Kokkos_*")):
            shutil.copytree(entry, target / entry.name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    for name in ("--program", "--given", "--kokkos"):
        parser.add_argument(name, type=Path, required=True)
    for name in ("--modules", "--plugins", "--library-dirs"):
        parser.add_argument(name, type=Path, nargs="+", required=True)
    parser.add_argument("--set", nargs="+", action="append", help="NAME LIBRARY [OWN_PLUGIN...]")
    options = parser.parse_args()

    lib, headers, licences = (options.output / name for name in ("lib", "keel-kokkos", "licenses"))
    for folder in (lib, headers, licences):
        shutil.rmtree(folder, ignore_errors=True)
    bundled = lib / "keel"
    binaries = [options.program, *options.modules]
    for name, library, *own_plugins in options.set:
        home = lib / f"keel-{name}"
        place(Path(library), home / "libkeel.so", bundled, lib)
        place(options.program, home / "bin/keel", home, bundled, lib)
        for module in options.modules:
            place(module, home / module.name, home, bundled, lib)
        plugins = {plugin.name: plugin for plugin in map(Path, [*options.plugins, *own_plugins])}
        for plugin in plugins.values():
            place(plugin, home / "keel/plugins" / plugin.name, home, bundled, lib)
        binaries.append(Path(library))

    texts: dict[str, Path | None] = {
        "arrow": options.given / "arrow/LICENSE",
        "kokkos": options.kokkos / "LICENSE",
    }
    folders = [options.given / "arrow", *options.library_dirs]
    for name, library in needed_libraries([*binaries, *options.plugins], folders).items():
        place(library, bundled / name, bundled)
        texts[name.partition(".so")[0]] = debian_licence(library)
        if name.startswith("libkokkoscore"):
            # For plugins to link to. A wheel cannot hold a symbolic link.
            (bundled / "libkokkoscore.so").write_text(f"INPUT({name})\n")
    licences.mkdir()
    for name, text in texts.items():
        if text is not None and text.exists():
            shutil.copy(text, licences / name)
    copy_kokkos_headers(options.kokkos / "include", headers)


if __name__ == "__main__":
    main()
