"""Times training processes in turns, so that a machine's drifting speed meets all of them alike.

Each contender trains without end and appends a line with its step's seconds to a file. Between its
turns it is stopped with SIGSTOP, and the step that was cut in two does not count.
"""

import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
KEEL = ROOT / "build/keel"
MIB = 2**20
WORKLOADS = ("gpt-char", "llama-8m", "smollm2-135m")
WARM_UP_STEPS = 2
TURN_SECONDS = 0.5
FIGURES = "tokens/s  GFLOP/s  of peak  peak MiB"


def spec(workload: str) -> str:
    return str(ROOT / f"configs/{workload}.yaml")


def plan(workload: str, *settings: str) -> Any:
    command = [str(KEEL), "plan", spec(workload), *settings, "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def descendants(pid: int) -> list[int]:
    """A process and all that it started. A launcher's ranks are not in its process group."""
    found = [pid]
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            for child in children.read_text().split():
                found += descendants(int(child))
    return found


class Contender:
    def __init__(self, folder: Path, command: Sequence[str], threads: int | None) -> None:
        self.turns: list[float] = []  # the median step of each turn, in seconds
        self._steps = folder / "metrics.jsonl"
        self._log = folder.with_suffix(".log")
        environment = os.environ | ({"OMP_NUM_THREADS": str(threads)} if threads else {})
        self._started = time.monotonic()
        with self._log.open("w") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)
        self.start_seconds = 0.0

    def warm_up(self) -> None:
        first = self._wait_for(1)[0]
        self.start_seconds = time.monotonic() - self._started - first["seconds"]
        self._wait_for(WARM_UP_STEPS)
        self.send(signal.SIGSTOP)

    def take_turn(self) -> None:
        skipped = len(self.steps()) + 1
        self.send(signal.SIGCONT)
        self._wait_for(skipped)
        time.sleep(TURN_SECONDS)
        steps = self._wait_for(skipped + 1)[skipped:]
        self.send(signal.SIGSTOP)
        self.turns.append(statistics.median(step["seconds"] for step in steps))

    def steps(self) -> list[dict[str, float]]:
        text = self._steps.read_text() if self._steps.exists() else ""
        return [json.loads(line) for line in text.split("\n")[:-1]]

    @property
    def seconds(self) -> float:
        return statistics.median(self.turns)

    @property
    def tokens_per_second(self) -> float:
        return self.steps()[0]["tokens"] / self.seconds

    @property
    def peak_mib(self) -> float:
        """The peak resident size of the largest process."""
        statuses = (Path(f"/proc/{pid}/status") for pid in descendants(self._process.pid))
        lines = (line for status in statuses for line in status.read_text().splitlines())
        return max(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024

    def flop_rate_over(self, other: "Contender", flops: float) -> float:
        """For a step of so many FLOPs, beside a contender that counts its own."""
        return self.speed_over(other) * flops / other.steps()[0]["flops"]

    def figures(self, flops: float, peak: "Contender") -> str:
        """The columns of FIGURES, for a step of so many FLOPs."""
        rate, share = flops / self.seconds / 1e9, self.flop_rate_over(peak, flops)
        return f"{self.tokens_per_second:8,.0f}{rate:9.0f}{share:9.2f}{self.peak_mib:10,.0f}"

    def speed_over(self, other: "Contender") -> float:
        """The median, over rounds, of the ratio of steps a second."""
        return statistics.median(b / a for a, b in zip(self.turns, other.turns, strict=True))

    def send(self, number: signal.Signals) -> None:
        if self._process.poll() is None:
            for pid in descendants(self._process.pid):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, number)

    def end(self) -> None:
        self.send(signal.SIGKILL)
        self._process.wait()

    def _wait_for(self, count: int) -> list[dict[str, float]]:
        while len(steps := self.steps()) < count:
            if (status := self._process.poll()) is not None:
                sys.exit(f"{self._process.args!r} ended with {status}:\n{self._log.read_text()}")
            time.sleep(0.05)
        return steps


def take_turns(contenders: Sequence[Contender], rounds: int) -> None:
    for index in range(rounds):
        for contender in contenders[:: -1 if index % 2 else 1]:
            contender.take_turn()


class Race:
    """Each method but `run` starts one contender and warms it up."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.contenders: list[Contender] = []

    def keel(
        self,
        workload: str,
        *settings: str,
        ranks: int = 1,
        threads: int | None = None,
        program: Path = KEEL,
    ) -> Contender:
        command = [str(program), "train", spec(workload), "train.steps=1000000", *settings]
        return self._start([*command, f"output.dir={self._next_folder()}"], ranks, threads)

    def unconnected(self, workload: str, *settings: str) -> Contender:
        """Two jobs of one thread side by side, timed by the first: what the machine allows ranks."""
        command = [str(KEEL), "train", spec(workload), "train.steps=1000000", *settings]
        both = '"$@" "output.dir=$0.other" & exec "$@" "output.dir=$0"'
        return self._start(["sh", "-c", both, str(self._next_folder()), *command], 1, threads=1)

    def peer(
        self, workload: str, *flags: str, ranks: int = 1, threads: int | None = None
    ) -> Contender:
        """PyTorch; `flags` are those of _peer.py."""
        command = [sys.executable, str(HERE / "_peer.py"), spec(workload), str(self._next_folder())]
        return self._start([*command, *flags], ranks, threads)

    def script(self, name: str, spec_file: str, *arguments: str) -> Contender:
        """Another script beside this one, which takes a spec and a folder like _peer.py."""
        command = [sys.executable, str(HERE / name), spec_file, str(self._next_folder())]
        return self._start([*command, *arguments], 1)

    def gemm(self) -> Contender:
        return self._start([sys.executable, str(HERE / "_gemm.py"), str(self._next_folder())], 1)

    def peak(self) -> Contender:
        """Nothing but fused multiply-adds: the most that the processor gives at the time."""
        folder = self._next_folder()
        folder.mkdir()
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-fopenmp"]
        subprocess.run(["cc", *flags, HERE / "_peak.c", "-o", folder / "peak"], check=True)
        return self._start(["sh", "-c", 'exec "$0/peak" >"$0/metrics.jsonl"', str(folder)], 1)

    def run(self, rounds: int) -> None:
        take_turns(self.contenders, rounds)

    def _next_folder(self) -> Path:
        return self._folder / str(len(self.contenders))

    def _start(self, command: list[str], ranks: int, threads: int | None = None) -> Contender:
        launcher = [str(ROOT / "tools/lib/launch"), str(ranks)] if ranks > 1 else []
        contender = Contender(self._next_folder(), [*launcher, *command], threads)
        self.contenders.append(contender)
        contender.warm_up()
        return contender


@contextlib.contextmanager
def race() -> Iterator[Race]:
    # Stopped processes must not be left behind, however the benchmark ends.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(1))
    with tempfile.TemporaryDirectory() as folder:
        running = Race(Path(folder))
        try:
            yield running
        finally:
            for contender in running.contenders:
                contender.end()


def verdict(what: str, value: float, least: float = 0, most: float = float("inf")) -> bool:
    """Prints a figure beside its target, and returns whether it meets it."""
    bounds = [f"at least {least:.2f}"] * (least > 0) + [f"at most {most:.2f}"] * (most < 1e9)
    met = least <= value <= most
    print(f"  {what}: {value:.2f} ({', '.join(bounds)}){'' if met else '  MISSED'}", flush=True)
    return met
