"""Starts Drover and its peers on loopback, each in a scratch folder."""

import contextlib
import json
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("DROVER_BUILD_DIR", ROOT / "build"))
Word = str | int | Path


def wait_until(condition: Callable[[], bool], what: str, pause: float = 0.005) -> None:
    deadline = time.monotonic() + 300
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit(f"gave up waiting for {what}")
        time.sleep(pause)


def output_of(*argv: Word, stdin: str = "") -> str:
    return subprocess.run([*map(str, argv)], input=stdin, text=True, stdout=subprocess.PIPE, check=True).stdout


def seconds_for(work: Callable[[], object]) -> float:
    start = time.monotonic()
    work()
    return time.monotonic() - start


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    # Not /tmp, which is often in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(prefix="drover-bench-", dir="/var/tmp") as folder:
        yield Path(folder)


@contextlib.contextmanager
def running(*argv: Word) -> Iterator[int]:
    with subprocess.Popen([*map(str, argv)]) as process:
        try:
            yield process.pid
        finally:
            process.terminate()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def status_of(pid: int, field: str) -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field + ":"))


class Drover:
    def __init__(self, folder: Path, port: int, pid: int) -> None:
        self.folder, self.pid, self.address = folder, pid, f"127.0.0.1:{port}"
        self.socket = f"unix:{folder}/drover.sock"
        self.token: list[Word] = ["--token-file", folder / "token"]

    def cli(self, *args: Word, stdin: str = "") -> str:
        return output_of(BUILD / "bin/drover", "--server", self.socket, *args, stdin=stdin)

    def bench(self, jobs: int, batch: int, in_flight: int, *more: str) -> Any:
        """Over TCP, as the peers are measured."""
        return json.loads(output_of(
            BUILD / "bin/drover", "--server", self.address, *self.token, "bench", "--json",
            f"--jobs={jobs}", f"--batch={batch}", f"--in-flight={in_flight}", *more))

    def rate(self, jobs: int, batch: int = 4000, in_flight: int = 6, *more: str) -> float:
        return float(self.bench(jobs, batch, in_flight, *more)["jobs_per_second"])

    @contextlib.contextmanager
    def workers(self, count: int, slots: int) -> Iterator[None]:
        with contextlib.ExitStack() as fleet:
            for _ in range(count):
                fleet.enter_context(running(BUILD / "bin/droverd", "worker", "--master", self.address, *self.token,
                                            "--slots", slots, "--log-level", "error"))
            wait_until(lambda: len(self.cli("workers", "--json").splitlines()) == 1 + count, "the workers")
            yield


@contextlib.contextmanager
def droverd(*flags: Word, folder: Path | None = None) -> Iterator[Drover]:
    """With its syncs, its watchdog, its metrics and its events, as ever."""
    with contextlib.ExitStack() as stack:
        folder, port = folder or stack.enter_context(scratch()), free_port()
        pid = stack.enter_context(running(
            BUILD / "bin/droverd", "--data-dir", folder, "--listen", f"127.0.0.1:{port}", "--metrics-listen",
            "127.0.0.1:0", "--log-level", "error", "--drain-grace", "0", *flags))
        wait_until(lambda: listens(port), "droverd")
        yield Drover(folder, port, pid)


@contextlib.contextmanager
def beanstalkd(folder: Path, sync: str = "-f0") -> Iterator[tuple[int, int]]:
    """Gives its port and its process id."""
    port = free_port()
    with running("beanstalkd", "-l", "127.0.0.1", "-p", port, "-b", folder, sync) as pid:
        wait_until(lambda: listens(port), "beanstalkd")
        yield port, pid


@contextlib.contextmanager
def gearmand() -> Iterator[int]:
    port = free_port()
    with scratch() as folder, running("gearmand", "--listen=127.0.0.1", f"--port={port}", "--threads=0",
                                      "--verbose=FATAL", f"--log-file={folder}/log", f"--pid-file={folder}/pid"):
        wait_until(lambda: listens(port), "gearmand")
        yield port


def peer(role: str, port: int, jobs: int) -> list[float]:
    return [*map(float, output_of(BUILD / "tests/bin/bench_peers", role, port, jobs).split())]
