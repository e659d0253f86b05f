"""Each trial is run once a round, and gives figures by name. `scale` shortens it for a quick run."""

import contextlib
import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import grpc  # type: ignore

from servers import (BUILD, ROOT, Drover, Word, beanstalkd, droverd, gearmand, output_of, peer, running, scratch,
                     seconds_for, status_of, wait_until)
from start_up import start_up

sys.path.append(str(ROOT / "tests/e2e"))
from api import JobSpec, WorkManagerStub, messages  # type: ignore
from postgres import Postgres, programs  # type: ignore

Figures = dict[str, float]
Trial = Callable[[float], Figures]
SERVICE = "/drover.v1.WorkManager/"
# Enough to grow SQLite's log and the heap to their working sizes.
WARM_UP_JOBS = 100_000
CPUS = len(os.sched_getaffinity(0))


def durable(scale: float) -> Figures:
    with scratch() as folder, beanstalkd(folder) as (port, _):
        (figure,) = peer("beanstalk-throughput", port, int(8_000 * scale))
    figures = {"beanstalkd": figure}
    with droverd() as server:
        figures["batched"] = server.rate(int(500_000 * scale))
    with droverd() as server:
        figures["one a call"] = server.rate(int(30_000 * scale), 1, 64, "--watch")
    with droverd() as server:
        figures["one a call and a wait"] = server.rate(int(15_000 * scale), 1, 64)
    with droverd("--slots", 0) as server, server.workers(1, CPUS):
        figures["remote"] = server.rate(int(400_000 * scale))
    return figures


def memory(scale: float) -> Figures:
    jobs = int(1_000_000 * scale)
    with gearmand() as port, running(BUILD / "tests/bin/bench_peers", "gearman-worker", port, 0):
        (figure,) = peer("gearman-client", port, jobs)
    with droverd("--store", "memory") as server:
        return {"Gearman": figure, "in memory": server.rate(jobs)}


def latency(scale: float) -> Figures:
    jobs = int(2_000 * scale)
    with scratch() as folder, beanstalkd(folder) as (port, _):
        first, _ = peer("beanstalk-latency", port, 1_000)
        p50, p99 = peer("beanstalk-latency", port, jobs)
    with droverd() as server:
        # Until SQLite's log has grown to its size, each sync appends, which is slower.
        fresh = server.bench(1_000, 1, 1)["round_trip_ms"]["p50"]
        ours = server.bench(jobs, 1, 1)["round_trip_ms"]
    return {"beanstalkd fresh p50": first, "fresh p50": fresh,
            "beanstalkd p50": p50, "beanstalkd p99": p99, "p50": ours["p50"], "p99": ours["p99"]}


def commands(scale: float) -> Figures:
    count = int(5_000 * scale)
    lines = "x\n" * count
    xargs = count / seconds_for(lambda: output_of("xargs", "-P2", "-n1", "/bin/true", stdin=lines))
    with droverd("--slots", 2) as server:
        return {"xargs": xargs, "map": count / seconds_for(lambda: server.cli("map", "--", "/bin/true", stdin=lines))}


def piping(scale: float) -> Figures:
    """MiB a second from one program to another, by way of a `cat`."""
    mebibytes = int(2048 * scale)

    def rate(*middle: str | Path) -> float:
        def pipe() -> None:
            script = f'head -c {mebibytes}M /dev/zero | "$@" | wc -c'
            if int(output_of("sh", "-c", script, "sh", *middle)) != mebibytes << 20:
                raise SystemExit("bytes were lost on the way")
        return mebibytes / seconds_for(pipe)

    with droverd() as server:
        return {"bare pipe": rate("cat"),
                "piped": rate(BUILD / "bin/drover", "--server", server.socket, "run", "--", "cat")}


def ocr(scale: float) -> Figures:
    """The speed-up from one core to all."""
    with scratch() as folder:
        (folder / "text").write_text((ROOT / "LICENSE").read_text()[:int(2_400 * scale)])
        quiet = ["sh", "-c", 'exec "$@" >/dev/null 2>&1', "sh"]
        output_of(*quiet, "text2image", "--text", folder / "text", "--outputbase", folder / "page", "--font",
                  "DejaVu Serif", "--fonts_dir", "/usr/share/fonts", "--fontconfig_tmpdir", folder,
                  "--resolution", 200, "--xsize", 1700, "--ysize", int(2200 * scale), "--max_pages", 1)
        lines = "stdout\n" * (2 * CPUS)
        command = [*quiet, "env", "OMP_THREAD_LIMIT=1", "tesseract", str(folder / "page.tif")]

        def by_xargs(slots: int) -> float:
            return seconds_for(lambda: output_of("xargs", f"-P{slots}", "-n1", *command, stdin=lines))

        def by_drover(slots: int) -> float:
            with droverd("--slots", slots) as server:
                return seconds_for(lambda: server.cli("map", "--", *command, stdin=lines))

        return {"xargs speed-up": by_xargs(1) / by_xargs(CPUS), "speed-up": by_drover(1) / by_drover(CPUS)}


def pools(scale: float) -> Figures:
    watched, plain = map(float, output_of(BUILD / "tests/bin/bench_pools", int(2_000_000 * scale)).split())
    return {"pool": watched, "plain pool": plain}


def hold(server: Drover, jobs: int) -> None:
    """Queues that many jobs, which stay queued."""
    job = JobSpec(queue="held", task={"name": "noop", "payload": b"x" * 100})
    request = messages.ScheduleRequest(jobs=[job] * 10_000).SerializeToString()
    server.cli("pause", "held")
    with grpc.insecure_channel(server.socket) as channel:
        for _ in range(jobs // 10_000):
            channel.unary_unary(SERVICE + "Schedule")(request)


def work_off(server: Drover, jobs: int) -> None:
    """Runs the jobs that `hold` has queued."""
    server.cli("resume", "held")
    with grpc.insecure_channel(server.socket) as channel:
        stub = WorkManagerStub(channel)
        stub.WaitForAll(messages.WaitForAllRequest(job_ids=range(jobs - 999, jobs + 1)))
        wait_until(lambda: not stub.ListQueues(messages.ListQueuesRequest()).queues, "the backlog's end")


def growth(jobs: int) -> Figures:
    with scratch() as folder:
        with droverd(folder=folder) as server:
            empty = status_of(server.pid, "RssAnon")
            figures = {"fill": seconds_for(lambda: hold(server, jobs))}
            figures["bytes a job"] = (status_of(server.pid, "RssAnon") - empty) * 1024 / jobs
        start = time.monotonic()
        with droverd(folder=folder) as server:
            wait_until(lambda: f'"accepted":"{jobs}"' in server.cli("top", "--json"), "the backlog")
            figures["restart"] = time.monotonic() - start
            figures["run"] = seconds_for(lambda: work_off(server, jobs))
            if server.cli("list", "--json", "--state", "accepted,started,stuck,failed,cancelled"):
                raise SystemExit("a job of the backlog has not completed")
    return figures


def backlog(scale: float) -> Figures:
    jobs, rate_jobs = 1_000_000 if scale == 1 else 200_000, int(500_000 * scale)
    figures = growth(jobs)
    with droverd() as server:
        hold(server, jobs)
        server.rate(jobs)
        figures["with a backlog"] = server.rate(rate_jobs)
    with droverd() as server:
        server.rate(WARM_UP_JOBS)
        figures["without a backlog"] = server.rate(rate_jobs)
    with scratch() as folder:
        with beanstalkd(folder, sync="-F") as (port, pid):
            peer("beanstalk-fill", port, jobs)
            figures["beanstalkd bytes a job"] = status_of(pid, "RssAnon") * 1024 / jobs
        start = time.monotonic()
        with beanstalkd(folder) as (port, _):
            peer("beanstalk-count", port, jobs)
            figures["beanstalkd restart"] = time.monotonic() - start
    return figures


def tenth(_scale: float) -> Figures:
    return {f"{name} at a tenth": figure for name, figure in growth(100_000).items()}


def limit(_scale: float) -> Figures:
    return {f"{name} at the limit": figure for name, figure in growth(10_000_000).items()}


def waits(scale: float) -> Figures:
    jobs = int(500_000 * scale)
    with droverd() as server, grpc.insecure_channel(server.socket) as channel:
        hold(server, 50_000)
        server.rate(WARM_UP_JOBS)
        figures = {"without waits": server.rate(jobs), "threads without waits": status_of(server.pid, "Threads")}

        stub = WorkManagerStub(channel)
        calls = [stub.WaitForAll.future(messages.WaitForAllRequest(job_ids=[job])) for job in range(1, 10_001)]
        streams = [stub.Watch(messages.WatchRequest(job_ids=[job])) for job in range(1, 101)]
        for stream in streams:
            next(stream)
        figures |= {"with waits": server.rate(jobs), "threads with waits": status_of(server.pid, "Threads")}
        if any(call.done() for call in calls):
            raise SystemExit("a wait has ended early")
        server.cli("cancel", "--queue", "held")
        for call in calls:
            call.result()
    return figures


def fleet(scale: float) -> Figures:
    figures = {}
    for count in 1, 2, 3:
        for name, size, jobs in ("batched", 4096, 600_000), ("unbatched", 1, 150_000):
            with droverd("--slots", 0, "--batch-size", size) as server, server.workers(count, 2):
                figures[f"{count} {name}"] = server.rate(int(jobs * scale), 1000, 8 * count)
    return figures


def sleepers(scale: float) -> Figures:
    """Jobs a second for each worker."""
    figures = {}
    for count in 1, 4, 16, 32:
        with droverd("--slots", 0) as server, server.workers(count, 4):
            figures[f"{count} sleeping"] = server.rate(int(600 * scale) * count, 20 * count, 4, "--sleep=20ms") / count
    return figures


# A row for each job, and three synced writes of it, a thousand at a time.
BARE_POSTGRES = """\\set first :first + 1000
INSERT INTO jobs SELECT id, 1, repeat('x', 100)::bytea FROM generate_series(:first, :first + 999) AS id;
UPDATE jobs SET state = 2 WHERE id BETWEEN :first AND :first + 999;
UPDATE jobs SET state = 3 WHERE id BETWEEN :first AND :first + 999;
"""


def postgres(scale: float) -> Figures:
    with contextlib.ExitStack() as stack:
        database = Postgres(stack, parent="/var/tmp")
        uri = database.uri(password=True)
        database.query("CREATE TABLE jobs (id bigint PRIMARY KEY, state int, payload bytea)")
        report = output_of(programs() / "pgbench", "-n", "-f-", "-Dfirst=0", f"-t{int(200 * scale)}", uri,
                           stdin=BARE_POSTGRES)
        figures = {"bare PostgreSQL": 1000 * float(re.findall(r"tps = ([\d.]+)", report)[0])}
        with droverd("--store", uri) as server:
            return figures | {"on PostgreSQL": server.rate(int(300_000 * scale))}


def cpu_seconds(pid: int) -> float:
    """Of every thread of the server and of its helpers. Its jobs are left out."""
    if not Path(f"/proc/{pid}/comm").read_text().startswith("drover"):
        return 0
    total = 0.0
    for thread in Path(f"/proc/{pid}/task").iterdir():
        total += int((thread / "schedstat").read_text().split()[0]) / 1e9
        total += sum(cpu_seconds(int(child)) for child in (thread / "children").read_text().split())
    return total


def idle_clients(scale: float) -> Figures:
    """Microseconds of the server's CPU a job, beside 1,000 clients whose own jobs are not moving."""
    def cost(jobs: int, *how: int) -> float:
        before = cpu_seconds(server.pid)
        server.rate(jobs, *how)
        return 1e6 * (cpu_seconds(server.pid) - before) / jobs

    def costs() -> Figures:
        return {"batched": cost(int(700_000 * scale)), "single": cost(int(15_000 * scale), 1, 64)}

    def streams_of(client: int) -> list[Any]:
        """Those of `map` and WorkManager, of `run`, or of `watch` with a filter."""
        stub, name = stubs[client % len(stubs)], f"idleclient{client:08}"
        labels, kind = {"client": name}, client % 5
        (job,) = stub.Schedule(messages.ScheduleRequest(
            jobs=[JobSpec(queue="held", labels=labels, task={"name": "noop"})],
            defaults={"attachment": {"name": name}} if kind < 3 else {})).job_ids
        watch = [{"filter": {"labels": labels}}, {"filter": {"labels": labels, "queue": "default"}},
                 {"job_ids": [job]}, {"filter": {"queue": name}}, {"filter": {"states": ["FAILED", "STUCK"]}}][kind]
        streams = [stub.Watch(messages.WatchRequest(**watch))]
        streams += [stub.Attach(messages.AttachRequest(name=name))] if kind < 3 else []
        for stream in streams:
            next(stream)
        if kind == 2:
            streams.append(stub.ReadOutput(messages.ReadOutputRequest(job_id=job, follow=True)))
        return streams

    with droverd() as server, contextlib.ExitStack() as stack:
        server.cli("pause", "--force", "held")
        server.rate(WARM_UP_JOBS)
        before = costs()
        stubs = [WorkManagerStub(stack.enter_context(grpc.insecure_channel(
            server.socket, [("grpc.use_local_subchannel_pool", 1)]))) for _ in range(20)]
        streams = [stream for client in range(1_000) for stream in streams_of(client)]
        figures = {f"{name} beside idle clients": figure for name, figure in costs().items()}
        if not all(stream.is_active() for stream in streams):
            raise SystemExit("a stream has ended early")
        stack.close()
        # The mean of before and after, as the store grows and the machine drifts.
        return figures | {f"{name} alone": (figure + before[name]) / 2 for name, figure in costs().items()}


def listing(scale: float) -> Figures:
    """Seconds, over finished jobs and one that waits."""
    with droverd() as server:
        server.rate(int(200_000 * scale))
        figures = {"list": seconds_for(lambda: server.cli("list")),
                   "list as JSON": seconds_for(lambda: server.cli("list", "--json"))}
        server.rate(int(800_000 * scale))
        server.cli("submit", "--delay", "1h", "--", "true")
        start = time.monotonic()
        wait = subprocess.run([BUILD / "bin/drover", "--server", server.socket, "wait", "--all", "--timeout", "1s"],
                              capture_output=True, check=False)
        if wait.returncode != 124:
            raise SystemExit("the wait has not timed out")
        return figures | {"wait with a timeout": time.monotonic() - start}


def watching_cost(stall_after: str, commands: list[tuple[int, list[Word]]], settle: float, seconds: float) -> float:
    """The server's and its helpers' percentage of one core, while it runs so many of each command."""
    with droverd("--slots", 200, "--stall-after", stall_after) as server:
        for count, argv in commands:
            server.cli("map", "--detach", "--", *argv, stdin="3600\n" * count)
        total = sum(count for count, _ in commands)
        wait_until(lambda: len(server.cli("list", "--json", "--state", "started").splitlines()) == total,
                   "the commands", pause=0.1)
        time.sleep(settle)  # Their start is no part of it.
        before = cpu_seconds(server.pid)
        time.sleep(seconds)
        return 100 * (cpu_seconds(server.pid) - before) / seconds


def watching(scale: float) -> Figures:
    sleeps: list[tuple[int, list[Word]]] = [(200, ["sleep"])]
    return {"idle": watching_cost("5m", [], 3 * scale, 5 * scale),
            "watching": watching_cost("5m", sleeps, 3 * scale, 15 * scale),
            "watching closely": watching_cost("30s", sleeps, 3 * scale, 15 * scale)}


def watching_programs(scale: float) -> Figures:
    """The same for programs that have threads, children, sockets, timers and meters. Each takes the last argument."""
    with scratch() as folder, socket.create_server(("127.0.0.1", 0), backlog=200) as silent:
        output_of("javac", "-d", folder, ROOT / "tests/hangs/programs/Ledger.java")
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/{{}}"
        return {"watching programs": watching_cost("5m", [
            (80, ["sleep"]),
            (30, ["sh", "-c", 'sleep "$0" | cat']),
            (50, ["curl", "--noproxy", "*", "-o", os.devnull, url]),
            (25, [sys.executable, "-c", "import threading; threading.Event().wait()"]),
            (10, ["node", "-e", "setInterval(() => 0, 1000)"]),
            (5, ["java", "-cp", folder, "Ledger"])], 20 * scale, 60 * scale)}


QUICK: list[Trial] = [durable, memory, latency, commands, piping, ocr, pools, backlog, waits]
FULL: list[Trial] = [*QUICK, tenth, start_up, fleet, sleepers, postgres, watching, watching_programs,
                     idle_clients, listing]
ALL: list[Trial] = [*FULL, limit]
