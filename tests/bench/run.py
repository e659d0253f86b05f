"""Measures Drover beside durable beanstalkd, interleaved, and what watching jobs costs.

Run it with ./dev bench. docs/performance.md has the method.
"""

import argparse
import contextlib
import functools
import json
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

BUILD = Path(__file__).resolve().parents[2] / "build"
PAYLOAD = b"x" * 100
PEER = "beanstalkd, durable"


def wait_until(condition: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit(f"gave up waiting for {what}")
        time.sleep(0.05)


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    # Not /tmp, which is often in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(prefix="drover-bench-", dir="/var/tmp") as folder:
        yield Path(folder)


@contextlib.contextmanager
def running(*argv: str | Path) -> Iterator[int]:
    with subprocess.Popen(argv) as process:
        try:
            yield process.pid
        finally:
            process.terminate()


class Server:
    def __init__(self, folder: Path, pid: int) -> None:
        self.socket = folder / "drover.sock"
        self.pid = pid

    def cli(self, *args: str, stdin: str = "") -> str:
        argv: list[str | Path] = [BUILD / "bin/drover", "--server", f"unix:{self.socket}", *args]
        return subprocess.run(argv, input=stdin, text=True, stdout=subprocess.PIPE, check=True).stdout


@contextlib.contextmanager
def droverd(*flags: str) -> Iterator[Server]:
    quiet = ["--log-level", "error", "--drain-grace", "0"]
    with scratch() as folder, running(BUILD / "bin/droverd", "--data-dir", folder, *quiet, *flags) as pid:
        server = Server(folder, pid)
        wait_until(server.socket.exists, "droverd")
        yield server


def drover_rate(store: str, jobs: int, batch: int, in_flight: int) -> float:
    with droverd("--store", store) as server:
        shape = [f"--jobs={jobs}", f"--batch={batch}", f"--in-flight={in_flight}"]
        return float(json.loads(server.cli("bench", "--json", *shape))["jobs_per_second"])


def fleet_rate(workers: int, slots: int, flags: list[str], shape: list[str]) -> float:
    """Through that many workers, over TCP, from a durable master that only schedules."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    with droverd("--slots", "0", "--listen", address, *flags) as server, contextlib.ExitStack() as fleet:
        for _ in range(workers):
            fleet.enter_context(running(
                BUILD / "bin/droverd", "worker", "--master", address, "--slots", str(slots),
                "--token-file", server.socket.with_name("token"), "--log-level", "error"))
        wait_until(lambda: len(server.cli("workers", "--json").splitlines()) == 1 + workers, "the workers")
        return float(json.loads(server.cli("bench", "--json", *shape))["jobs_per_second"])


def noop_fleet_rate(workers: int, batched: bool) -> float:
    flags, jobs = ([], 300_000) if batched else (["--batch-size", "1"], 50_000)
    return fleet_rate(workers, 2, flags, [f"--jobs={jobs}", "--batch=1000", "--in-flight=8"])


def sleeping_rate(workers: int) -> float:
    """Some 3 seconds of 20 ms jobs."""
    shape = [f"--jobs={600 * workers}", f"--batch={20 * workers}", "--in-flight=4", "--sleep=20ms"]
    return fleet_rate(workers, 4, [], shape)


def beanstalkd_rate(jobs: int, window: int = 100) -> float:
    """Puts, reserves and deletes each job, pipelined, with a sync after every write."""
    with scratch() as folder, running("beanstalkd", "-l", f"unix:{folder}/s", "-b", folder, "-f0"):
        connection = socket.socket(socket.AF_UNIX)
        wait_until(lambda: connection.connect_ex(f"{folder}/s") == 0, "beanstalkd")
        replies = connection.makefile("rb")

        def expect(word: bytes) -> list[bytes]:
            fields = replies.readline().split()
            if fields[:1] != [word]:
                raise SystemExit(f"beanstalkd answered {fields!r}, not {word!r}")
            return fields

        start = time.monotonic()
        for _ in range(jobs // window):
            connection.sendall(b"put 0 0 60 100\r\n%b\r\n" % PAYLOAD * window + b"reserve\r\n" * window)
            for _ in range(window):
                expect(b"INSERTED")
            deletes = b""
            for _ in range(window):
                deletes += b"delete %b\r\n" % expect(b"RESERVED")[1]
                expect(PAYLOAD)
            connection.sendall(deletes)
            for _ in range(window):
                expect(b"DELETED")
        return jobs / (time.monotonic() - start)


def cpu_seconds(pid: int) -> float:
    """Of every thread of the process and of its descendants."""
    total = 0.0
    for thread in Path(f"/proc/{pid}/task").iterdir():
        total += int((thread / "schedstat").read_text().split()[0]) / 1e9
        total += sum(cpu_seconds(int(child)) for child in (thread / "children").read_text().split())
    return total


def watching_cost(commands: int, stall_after: str, seconds: float) -> float:
    """The server's and its helpers' percentage of one core, over quiet commands."""
    with droverd("--slots", "200", "--stall-after", stall_after) as server:
        if commands:
            server.cli("map", "--detach", "--", "sleep", "{}", stdin="3600\n" * commands)
        started = ["list", "--json", "--state", "started", "--limit", "1000"]
        wait_until(lambda: len(server.cli(*started).splitlines()) == commands, "the commands")
        before = cpu_seconds(server.pid)
        time.sleep(seconds)
        return 100 * (cpu_seconds(server.pid) - before) / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one round, in under a minute")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    options = parser.parse_args()

    contenders: dict[str, Callable[[], float]] = {
        PEER: lambda: beanstalkd_rate(6_000),
        "Drover, durable, 1,000 a call": lambda: drover_rate("sqlite", 400_000, 1_000, 8),
        "Drover, durable, 1 a call, 64 calls in flight": lambda: drover_rate("sqlite", 15_000, 1, 64),
        "Drover, durable, 1 at a time": lambda: drover_rate("sqlite", 1_500, 1, 1),
        "Drover, in memory, 1,000 a call": lambda: drover_rate("memory", 400_000, 1_000, 8),
    }
    for workers in [1] if options.quick else [1, 2, 3]:
        for batched in True, False:
            name = f"Drover, durable, {workers} remote, {'batched' if batched else 'batch size 1'}"
            contenders[name] = functools.partial(noop_fleet_rate, workers, batched)
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(1 if options.quick else 3):
        for name, measure in contenders.items():
            rates[name].append(measure())
    sleeping = {workers: sleeping_rate(workers) for workers in ([1, 32] if options.quick else [1, 2, 4, 8, 16, 32])}
    window = 5 if options.quick else 25
    costs = {
        "idle": watching_cost(0, "5m", window / 2),
        "watching 200 commands, stall_after 5m": watching_cost(200, "5m", window),
        "watching 200 commands, stall_after 30s": watching_cost(200, "30s", window),
    }

    if options.json:
        print(json.dumps({"jobs_per_second": rates, "sleeping_jobs_per_second": sleeping, "percent_of_a_core": costs}))
        return
    print(f"{'no-op jobs a second':48}{'median':>9}{'lowest':>9}{'highest':>9}{'ratio':>8}")
    for name, runs in rates.items():
        median = statistics.median(runs)
        ratio = median / statistics.median(rates[PEER])
        print(f"{name:48}{median:9,.0f}{min(runs):9,.0f}{max(runs):9,.0f}{ratio:7.1f}x")
    print(f"\n{'20 ms jobs on workers of 4 slots':48}{'jobs/s':>9}{'of linear':>11}{'of ideal':>10}")
    for workers, rate in sleeping.items():
        print(f"{workers:<48}{rate:9,.0f}{rate / workers / sleeping[1]:11.0%}{rate / workers / 200:10.0%}")
    print()
    for name, percent in costs.items():
        print(f"{name:48}{percent:8.2f}% of a core")


if __name__ == "__main__":
    main()
