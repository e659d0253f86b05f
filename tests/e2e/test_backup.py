"""`drover backup`, and restoring what it has written."""

import contextlib
import os
import random
import re
import shutil
import signal
import sqlite3
import stat

from api import ACCEPTED, COMPLETED, ROOT, STARTED
from audit import Load
from fleet import RemoteWorker, master
from harness import DROVER, DROVERD, MIB, PATIENCE, eventually, refused, shell, task
from postgres import PASSWORD, Postgres, programs
from replicas import Replica
from scenery import small_disk

SKIPPED_IDS = 10**9


def fill(server, mebibytes):
    """More than gRPC buffers, so that a backup that is not read stays under way."""
    for _ in range(mebibytes // 2):
        server.schedule([task("noop", payload=random.randbytes(MIB // 2), delay=3600)] * 4)


def restore(server, file):
    for left in "drover.db-wal", "drover.db-shm":
        (server.data / left).unlink(missing_ok=True)
    shutil.copy(file, server.data / "drover.db")


def names(folder):
    return sorted(path.name for path in folder.glob("copy*"))


def test_a_backup_under_load_is_of_one_moment_and_restores_elsewhere(sandbox):
    server = sandbox.server(listen="127.0.0.1:0")
    load = Load(sandbox, server.address, seed=1, payload_bytes=20_000)
    for _ in range(3):
        load.await_more()
    before = max(list(load.acknowledged))
    sandbox.run(DROVER, "--server", server.logged_address("listening"), "--token-file", server.data / "token",
                "backup", "copy.db")
    load.await_more()
    load.finish(server)
    assert (load.faults(), load.errors) == ({}, [])
    copy = sandbox.folder / "copy.db"
    assert stat.S_IMODE(copy.stat().st_mode) == 0o600
    with contextlib.closing(sqlite3.connect(copy)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        (last_job,) = database.execute("SELECT last_job FROM head").fetchone()
    assert names(sandbox.folder) == ["copy.db"] and before <= last_job < max(load.jobs)

    (sandbox.folder / "other").mkdir()
    shutil.copy(copy, sandbox.folder / "other/drover.db")
    other = master(sandbox, "other")
    jobs = other.jobs()
    assert [job.spec for job in jobs] == [load.jobs[id].spec for id in range(1, last_job + 1)]
    completed = [job for job in jobs if job.state == COMPLETED]
    assert completed and completed == [load.jobs[job.id] for job in completed]
    assert all(other.output(job.id) == load.outputs[job.id] for job in completed if job.id in load.outputs)


def test_a_restored_store_runs_what_waited_and_takes_nothing_later_for_its_own(sandbox, gate):
    server = master(sandbox)
    waiting, once = server.schedule([gate.job("echo", "ran"), shell("echo >>once", cwd=sandbox.folder,
                                                                   at_most_once=True, queue="mail")])
    cursor = server.cursor()
    assert server.cli_json("backup", "copy.db")[0]["last_job_id"] == str(once)
    RemoteWorker(sandbox, "w", [server], slots=4)
    later = server.submit(gate.job("echo", "from the lost past"))
    server.wait([once])
    for id in waiting, later:
        server.until(id, STARTED)
    server.kill()
    gate.open()  # The worker keeps both results for the master's return.

    shutil.copy(sandbox.folder / "copy.db", server.data / "drover.db")
    files = {path: path.read_bytes() for path in server.data.glob("drover.db*")}
    assert b"drover.db-wal is left from the store that it replaced" in sandbox.run(
        DROVERD, "--config", server.config, status=1).stderr
    assert files == {path: path.read_bytes() for path in server.data.glob("drover.db*")}
    restore(server, sandbox.folder / "copy.db")
    server.start()

    new = server.submit(shell("echo new"))
    assert new == later + SKIPPED_IDS + 1
    assert server.wait([waiting, new]) == [COMPLETED, COMPLETED]
    assert [server.output(waiting), server.output(new)] == [b"ran\n", b"new\n"]
    assert [job.id for job in server.jobs()] == [waiting, once, new]
    with refused("NOT_FOUND"):
        server.job(later)
    with refused("OUT_OF_RANGE", "restored"):
        next(server.call("Watch", cursor=cursor))
    assert [queue.name for queue in server.call("ListQueues").queues if queue.paused] == ["mail"]
    assert server.job(once).state == ACCEPTED and (sandbox.folder / "once").read_text() == "\n"

    server.kill_and_restart()
    assert server.submit(task("noop")) == new + 1, "it was restored twice"


def test_a_backup_that_is_not_read_holds_up_no_commit_and_no_shutdown(sandbox, server):
    fill(server, 30)
    stalled = server.call("Backup")
    first = next(stalled)
    assert b"another backup" in server.cli("backup", "copy.db", status=1).stderr
    fill(server, 20)
    assert server.run(shell("true")).state == COMPLETED
    (sandbox.folder / "copy.db").write_bytes(first.data + b"".join(piece.data for piece in stalled))
    assert (sandbox.folder / "copy.db").stat().st_size == first.total_bytes

    stalled = server.call("Backup")
    next(stalled)
    server.stop()
    restore(server, sandbox.folder / "copy.db")
    server.start()
    assert server.cli_json("list", "--newest-first", "--limit", 1)[0]["id"] == str(first.last_job_id) == "60"


def test_an_interrupted_backup_leaves_no_file(sandbox, server):
    server.process.send_signal(signal.SIGSTOP)
    client = server.cli_in_background("backup", "copy.db")
    eventually(lambda: names(sandbox.folder) and len(os.listdir(f"/proc/{client.pid}/task")) > 1)
    client.send_signal(signal.SIGINT)
    assert client.wait(PATIENCE) == -signal.SIGINT
    assert not names(sandbox.folder)


def test_a_backup_that_does_not_fit_leaves_no_file(sandbox, server):
    fill(server, 2)
    disk = small_disk(sandbox, 1)
    assert b"No space left" in server.cli("backup", disk / "copy.db", status=1).stderr
    assert not names(disk)


def test_a_backup_gives_way_to_commits_before_the_disk_fills(sandbox):
    """If all 60 MiB were left in the log, there would be no room to fold them in."""
    disk = small_disk(sandbox, 120)
    server = sandbox.server(data_dir=str(disk / "data"))
    fill(server, 20)
    stalled = server.call("Backup")
    next(stalled)
    fill(server, 60)
    with refused("ABORTED", "given up"):
        list(stalled)


def test_a_backup_replaces_nothing_unasked(sandbox, server):
    copy = sandbox.folder / "copy.db"
    copy.write_text("precious")
    assert b"--force" in server.cli("backup", copy, status=1).stderr
    assert copy.read_text() == "precious"
    assert b"not a regular file" in server.cli("backup", "--force", sandbox.folder, status=2).stderr
    for suffix in "", "-wal", "-shm", "-mark":
        assert b"in use" in server.cli("backup", "--force", server.data / f"drover.db{suffix}", status=2).stderr
    assert b"No such file" in server.cli("backup", "missing/copy.db", status=1).stderr
    server.cli("backup", "--force", copy)
    assert copy.read_bytes() == server.cli("backup", "-").stdout
    assert stat.S_IMODE(copy.stat().st_mode) == 0o600 and names(sandbox.folder) == ["copy.db"]


def test_a_damaged_store_is_not_backed_up(sandbox, server):
    server.run(shell("echo some output"))
    server.stop()
    server.start()
    with (server.data / "drover.db").open("r+b") as file:
        file.seek(file.read().index(b"some output\n"))
        file.write(b"SOME")
    assert b"damaged" in server.cli("backup", "copy.db", status=1).stderr
    assert not names(sandbox.folder)


def test_a_memory_store_says_that_it_has_nothing_to_back_up(sandbox):
    server = sandbox.server(store="memory")
    assert b"in memory" in server.cli("backup", "copy.db", status=1).stderr
    assert not names(sandbox.folder)


def test_postgresql_is_left_to_pg_dump_and_restored_as_the_manual_says(sandbox):
    postgres = Postgres(sandbox.on_exit)
    (sandbox.folder / "password").write_text(PASSWORD)

    def replica(database):
        server = Replica(sandbox, store=postgres.uri(database), store_password_file="password")
        server.configure()
        server.start()
        return server

    old, new = postgres.new_database(), postgres.new_database()
    server = replica(old)
    job, cursor = server.run(shell("echo kept")), server.cursor()
    assert b"pg_dump" in server.cli("backup", "copy.db", status=1).stderr
    dump = sandbox.run(programs() / "pg_dump", postgres.uri(old, password=True)).stdout
    server.stop()
    sandbox.run(programs() / "psql", "-Xq", "-v", "ON_ERROR_STOP=1", postgres.uri(new, password=True), input=dump)
    postgres.query(re.search(r"UPDATE drover_head.*", (ROOT / "docs/backup.md").read_text())[0], new)
    server = replica(new)
    assert server.job(job.id) == job and server.output(job.id) == b"kept\n"
    assert server.run(task("noop")).id == job.id + SKIPPED_IDS + 1
    with refused("OUT_OF_RANGE"):
        next(server.call("Watch", cursor=cursor))
