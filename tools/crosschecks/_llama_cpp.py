"""Runs llama.cpp's server, on a socket in a scratch folder."""

import http.client
import json
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from _harness import Failure, Unavailable

PACKAGE = "llama.cpp=*=cpu*"
# Its defaults would round the cache to 16 bits.
EXACTLY = ["--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off"]


def program(name: str) -> str:
    """From PATH, or else from conda-forge, installed once into the user's cache."""
    prefix = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "keel/llama-cpp"
    if found := shutil.which(name) or shutil.which(name, path=prefix / "bin"):
        return found
    install = ["micromamba", "create", "-qy", "-p", str(prefix), "-c", "conda-forge", PACKAGE]
    if not shutil.which(install[0]) or subprocess.run(install, check=False).returncode != 0:
        raise Unavailable(f"there is no {name}, and micromamba cannot install it")
    return str(prefix / "bin" / name)


class Server:
    def __init__(self, address: Path) -> None:
        self.address = address

    def ask(self, path: str, **request: Any) -> Any:
        connection = http.client.HTTPConnection("localhost")
        with socket.socket(socket.AF_UNIX) as connection.sock:
            connection.sock.connect(str(self.address))
            connection.request("POST", path, json.dumps(request))
            answer = json.loads(connection.getresponse().read().decode(errors="replace"))
        if "error" in answer:
            raise Failure(f"llama.cpp answers {path} with {answer['error']}")
        return answer

    def is_ready(self) -> bool:
        try:
            return bool(self.ask("/tokenize", content="a"))
        except (OSError, Failure):
            return False


@contextmanager
def serve(model: Path, *options: object) -> Iterator[Server]:
    server = Server(model.with_suffix(".sock"))
    server.address.unlink(missing_ok=True)
    log = model.with_suffix(".log")
    small = ["--ctx-size", "512", "--parallel", "1", "--threads", "1", "--no-warmup", "--offline"]
    small += ["--fit", "off"]
    command = [program("llama-server"), "-m", model, "--host", server.address, "--jinja"]
    words = [str(word) for word in [*command, *small, *EXACTLY, *options]]
    with log.open("w") as output, subprocess.Popen(words, stdout=output, stderr=output) as process:
        try:
            while not server.is_ready():
                if process.poll() is not None:
                    raise Failure(f"llama.cpp ended:\n{log.read_text(errors='replace')[-1500:]}")
                time.sleep(0.05)
            yield server
        finally:
            process.kill()
