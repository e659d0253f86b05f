"""Writes into tests/releases/VERSION/ what this build promises: its protos, its names and two stores.

`./dev record-release` runs it. docs/compatibility.md says when.
"""

import contextlib
import json
import re
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from api import ACCEPTED, CANCELLED, COMPLETED, FAILED, ROOT, STARTED, STUCK
from fleet import RemoteWorker
from harness import DROVERD, Sandbox, eventually, spec, task
from postgres import PASSWORD, Postgres
from releases import PROGRAMS, Release, StoreServer, exported_metrics, postgres_settings, postgres_tool

FIFTY_YEARS = 50 * 365 * 86400

# Nothing in it comes due within fifty years but the schedule. The folder's path is the same on every machine.
CONFIG = f"""
[retention]
keep_for = "0"

[resources."nfs:/mnt/scans"]
probe_after = "{FIFTY_YEARS}s"

[tasks.scan]
command = ["echo", "{{1}}"]
queue = "scans"

[folders.inbox]
path = "/proc/self/cwd/inbox"
task = "scan"
settle_after = "100ms"
rescan_after = "1s"

[cron.yearly]
schedule = "0 0 1 1 *"
time_zone = "UTC"
task = "noop"
"""


@contextlib.contextmanager
def new_sandbox():
    with tempfile.TemporaryDirectory(prefix="dr", dir="/tmp") as folder:
        with contextlib.closing(Sandbox(Path(folder).resolve())) as sandbox:
            yield sandbox


def write_json(path, tables):
    """With an item a line, so that a difference is easy to read."""
    def lines(value):
        if isinstance(value, list):
            return "[\n" + ",\n".join(json.dumps(item, sort_keys=True) for item in value) + "\n]"
        if isinstance(value, dict):
            return "{\n" + ",\n".join(f"{json.dumps(key)}: {lines(item)}" for key, item in value.items()) + "\n}"
        return json.dumps(value)
    path.write_text(lines(tables) + "\n")


def command_lines(sandbox, words):
    """By this command and each below it, with a 1 for each required argument: its flags, with their values."""
    text = sandbox.run(PROGRAMS[words[0]], *words[1:], "--help").stdout.decode()
    flags = [flag + (" 1" if value else "")
             for names, value in re.findall(r"^  (-[-\w,]+)( (?!Excludes|Needs|REQUIRED)[A-Z])?", text, re.MULTILINE)
             for flag in names.split(",") if flag not in ("-h", "--help", "--version")]
    found = {" ".join(words + ["1"] * len(re.findall(r"^  [A-Z].* REQUIRED", text, re.MULTILINE))): " ".join(flags)}
    if len(words) == 1:
        listed = text.partition("\nSubcommands:")[2].partition("\n\n")[0]
        for name in re.findall(r"^  (\w+)", listed, re.MULTILINE) + re.findall(r"^  droverd (\w+)", text, re.MULTILINE):
            found |= command_lines(sandbox, [*words, name])
    return found


def check_every_key_is_used(sandbox, release):
    """A refusal lists the keys that its table takes."""
    tables = ["", "defaults", "retention", *(f"{kind}.x" for kind in ("queues", "resources", "tasks", "folders", "cron"))]
    for role, table in [*(("server", table) for table in tables), ("worker", "")]:
        (sandbox.folder / "probe.toml").write_text(f"{table}{'.' if table else ''}no_such_key = 1")
        said = sandbox.run(DROVERD, *["worker"][:role == "worker"], "--check", "--config", "probe.toml", status=2).stderr
        known = set(re.search(r"known here are (.*)", said.decode())[1].split(", "))
        used = release.read(f"{role}.toml")
        if table:
            kind, _, named = table.partition(".")
            used = {key for each in used[kind].values() for key in each} if named else used[kind]
        assert known <= set(used), f"add {known - set(used)} to [{table}] in {release.folder}/{role}.toml"


def script(text, *arguments, stdin=b"", env=None, **fields):
    """A job that takes nothing from the machine that schedules it."""
    return spec(command={"raw_argv": [b"sh", b"-c", text.encode(), b"sh", *arguments], "cwd": "/", "stdin": stdin,
                         "replace_env": True, "env": {"PATH": "/usr/bin:/bin"} | (env or {})}, **fields)


HANG_ONCE = 'echo "attempt $DROVER_ATTEMPT"; test $DROVER_ATTEMPT -gt 1 || exec sleep 600'
FAIL_ONCE = 'echo "attempt $DROVER_ATTEMPT"; test $DROVER_ATTEMPT -gt 1'


def fill(server, release):
    """Leaves the server stopped, with one of everything in its store, and gives what a test should find there."""
    sandbox, ids = server.sandbox, {}

    def add(role, job, state=ACCEPTED):
        ids[role] = server.submit(job)
        if state >= COMPLETED:
            assert server.finished(ids[role]).state == state, server.job(ids[role])
        return server.until(ids[role], state)

    def drop(name):
        (sandbox.folder / "inbox" / name).write_text(name)
        return eventually(lambda: [job.id for job in server.jobs(labels={"drover.feed": "inbox"})
                                   if job.spec.task.args[0].endswith(name)])[0]

    # Retention passes over a job that is open, and removes the next.
    server.configure(CONFIG.replace('keep_for = "0"', 'keep_for = "1ms"'), slots=4)
    server.start()
    expired_cursor = server.cursor()
    add("delayed", task("noop", delay=FIFTY_YEARS, unique_key="the key"))
    ids["removed"] = server.submit(task("noop"))
    eventually(lambda: len(server.jobs()) == 1)
    server.stop()

    server.configure(CONFIG)
    server.start()
    cursor = server.cursor()
    request = {"request_id": "the request", "defaults": {"task": {"name": "echo"}, "labels": {"batch": "7"}},
               "jobs": [{"unique_key": "the key"}] + [{"task": {"args": [str(n)]}} for n in range(64)]}
    (answer,) = release.call(server, "Schedule", **request)
    server.wait(map(int, answer["job_ids"][1:]))
    add("large result", task("echo", payload=bytes(range(256)) * 2), COMPLETED)
    add("output", script(r"printf 'out \377\n'; echo err >&2", priority=5, timeout=3600), COMPLETED)
    add("retried", script(FAIL_ONCE, max_attempts=2, retry_backoff=0.001), COMPLETED)
    add("signalled", script("kill -9 $$", at_most_once=True), FAILED)
    add("failed", script(FAIL_ONCE), FAILED)
    add("dependant of failed", task("noop", depends_on=[ids["failed"]]), FAILED)
    server.call("Cancel", job_ids=[add("cancelled", task("noop", delay=3600)).id])
    server.until(ids["cancelled"], CANCELLED)
    ids["periodic"] = server.submit(task("noop", repeat_after=FIFTY_YEARS))
    eventually(lambda: any(attempt.HasField("result") for attempt in server.job(ids["periodic"]).attempts))
    for role in "killed", "killed too":
        add(role, script("exec sleep 600", stall_after=0.3, on_stuck="KILL", resources=["nfs:/mnt/scans"]), FAILED)
    add("quarantined", task("noop", resources=["nfs:/mnt/scans"]))
    server.wait([drop("done.txt")])
    eventually(lambda: not any(feed.unfinished for feed in server.call("ListFeeds").feeds))
    add("interrupted", script(HANG_ONCE, queue="scans", stall_after=0), STARTED)
    eventually(lambda: server.output(ids["interrupted"]))
    server.call("PauseQueue", name="scans")
    ids["watched"] = drop("waiting.txt")
    add("paused", script('echo "$GREETING $1"; cat', b"caf\xe9", env={"GREETING": "hello"}, stdin=b"input", queue="scans"))
    add("dependant", task("noop", depends_on=[ids["paused"]]))
    server.stop()

    # A remote worker's jobs stay as they are until its lease has run out.
    server.configure(CONFIG, slots=0)
    server.start()
    worker = RemoteWorker(sandbox, "scanner", [server])
    add("started", script(HANG_ONCE, stall_after=0), STARTED)
    add("stuck", script(HANG_ONCE, stuck_after=0.3), STUCK)
    eventually(lambda: server.output(ids["started"]) and server.output(ids["stuck"]))
    add("last", task("noop", delay=FIFTY_YEARS))
    portrait = release.portrait(server, cursor, ids["last"])
    server.stop()
    worker.kill()
    return {"time_us": time.time_ns() // 1000, "config": CONFIG, "ids": ids, "cursor": cursor,
            "expired_cursor": expired_cursor, "request": request, "answer": answer, "portrait": portrait}


def check_anonymous(sandbox, *files):
    private = [str(sandbox.folder), str(ROOT), sandbox.env["PATH"], socket.gethostname(), PASSWORD, "127.0.0.1"]
    for file in files:
        content = file.read_bytes()
        # A shorter word would be there by chance.
        for word in (word.encode() for word in private if len(word) > 5):
            assert word not in content and word.hex().encode() not in content, f"{file} has {word} in it"


def record_sqlite(sandbox, release):
    server = StoreServer(sandbox)
    write_json(release.folder / "sqlite.json", fill(server, release))
    data = release.folder / "data"
    shutil.rmtree(data, ignore_errors=True)
    shutil.copytree(server.data, data, ignore=shutil.ignore_patterns("*.sock", "*.lock", "*-shm", "token"))
    check_anonymous(sandbox, release.folder / "sqlite.json", *data.iterdir())


def record_postgres(sandbox, release):
    postgres = Postgres(sandbox.on_exit)
    database = postgres.new_database()
    server = StoreServer(sandbox, **postgres_settings(sandbox, postgres, database), **release.key_settings())
    write_json(release.folder / "postgres.json", fill(server, release))
    postgres.query("UPDATE drover_leader SET secret = '', address = '', term_end = '-infinity'", database)
    dump = postgres_tool(sandbox, postgres, database, "pg_dump", "--no-owner")
    # Without what only some versions of psql understand.
    lines = (line for line in dump.splitlines(True) if not re.match(r"--|\n|\\(un)?restrict |SET \w+_timeout", line))
    (release.folder / "postgres.sql").write_text("".join(lines))
    check_anonymous(sandbox, release.folder / "postgres.json", release.folder / "postgres.sql")


def record_names(sandbox, release):
    check_every_key_is_used(sandbox, release)
    write_json(release.folder / "names.json", {
        "flags": command_lines(sandbox, ["drover"]) | command_lines(sandbox, ["droverd"]),
        "metrics": exported_metrics(sandbox)})


def main():
    version = subprocess.run([DROVERD, "--version"], check=True, capture_output=True, text=True).stdout.split()[1]
    release = Release(ROOT / "tests/releases" / version)
    assert release.folder.is_dir(), f"first copy program.cc and *.toml from the last release to {release.folder}"
    records = [f"--path={path.relative_to(ROOT)}" for path in ROOT.glob("server/*/record.proto")]
    for name, sources in ("api", ["proto"]), ("records", ["server", *records]):
        subprocess.run(["buf", "build", *sources, "--exclude-source-info", "-o", release.folder / f"{name}.binpb"],
                       cwd=ROOT, check=True)
    shutil.copy(ROOT / "helm/drover/values.yaml", release.folder)
    for record in record_names, record_sqlite, record_postgres:
        with new_sandbox() as sandbox:
            record(sandbox, release)
    print(f"recorded {release.folder}")


if __name__ == "__main__":
    main()
