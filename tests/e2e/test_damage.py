"""A store that has been damaged is refused and left as it is, is reported, or else has lost nothing.

DROVER_DAMAGES says how many bytes are garbled, one at a time, and DROVER_SEED chooses them.
"""

import collections
import contextlib
import os
import random
import signal
import sqlite3
import subprocess
import sys

import pytest

from api import COMPLETED, ROOT
from harness import DROVERD, PATIENCE, connect, eventually, refused, shell, task

DAMAGES = int(os.environ.get("DROVER_DAMAGES", 12))
SEED = int(os.environ.get("DROVER_SEED", 1))
PAGE = 4096
DB, WAL, MARK = "drover.db", "drover.db-wal", "drover.db-mark"


def flip(content, offset):
    content[offset] ^= 0x10


def cut(content, size):
    del content[size:]


def overwrite(content, offset, data):
    content[offset:offset + len(data)] = data


def middle_page(content):
    return len(content) // PAGE // 2 * PAGE


class Store:
    """The files of a server that was killed: half of its jobs are in the database, and half only in the log."""

    def __init__(self, server):
        self.server = server
        self._fill(b"early")
        server.stop()
        server.start()
        self._fill(b"late")
        self.jobs = self.read()
        server.kill()
        self.sound = self.files()

    def _fill(self, word):
        for _ in range(3):
            ids = self.server.schedule([task("echo", payload=word * 300)] * 10 + [shell("seq 2000")])
            assert set(self.server.wait(ids)) == {COMPLETED}
        self.server.schedule([task("noop", payload=b"waiting " + word, delay=3600)], request_id=word)

    def read(self):
        return [(job, self.server.output(job.id) if job.spec.HasField("command") else b"") for job in self.server.jobs()]

    def files(self):
        """Without -shm, which SQLite makes anew from the log."""
        return {name: path.read_bytes() for name in (DB, WAL, MARK) if (path := self.server.data / name).exists()}

    def damage(self, name, how):
        """`how` changes the contents in place. None removes the file."""
        for each, content in self.sound.items():
            (self.server.data / each).write_bytes(content)
        if how is None:
            return (self.server.data / name).unlink()
        how(content := bytearray(self.sound[name]))
        assert content != self.sound[name]
        (self.server.data / name).write_bytes(content)

    def refusal(self):
        """Why a server will not start, having changed nothing; or None if it does start."""
        before = self.files()
        process = self.server.sandbox.spawn(DROVERD, "--config", self.server.config)
        eventually(lambda: process.poll() is not None or '"ready"' in process.err.read_text())
        process.kill()
        if process.wait(PATIENCE) == -9:
            return None
        assert process.returncode == 1
        assert self.files() == before, "the files were changed"
        assert DB in process.err.read_text()
        return process.err.read_text()


@pytest.fixture
def store(server):
    return Store(server)


def test_damage_to_a_whole_file_or_to_the_log_is_refused_untouched(store):
    for case, name, how, phrase in [
            ("no database", DB, None, "missing"),
            ("empty", DB, lambda c: cut(c, 0), "missing or damaged"),
            ("no log", WAL, None, "lacks its last"),
            ("log cut in half", WAL, lambda c: cut(c, len(c) // 2), "lacks its last"),
            ("garbled log header", WAL, lambda c: flip(c, 20), "lacks its last"),
            ("garbled log", WAL, lambda c: flip(c, len(c) // 2), "lacks its last"),
            ("garbled last commit", WAL, lambda c: flip(c, -1), "lacks its last 1 commit"),
            ("garbled mark", MARK, lambda c: flip(c, 8), "damaged")]:
        store.damage(name, how)
        assert phrase in (store.refusal() or "it started"), case


def test_damage_to_finished_jobs_is_found_in_the_background_by_reads_and_by_a_backup(store):
    noise, server = random.Random(SEED).randbytes(PAGE), store.server
    for case, how in [
            ("zeroed page", lambda c: overwrite(c, c.index(b"\n1500\n") // PAGE * PAGE, bytes(PAGE))),
            ("garbled page", lambda c: overwrite(c, c.index(b"\n1500\n") // PAGE * PAGE, noise)),
            ("garbled output", lambda c: flip(c, c.index(b"\n1500\n")))]:
        store.damage(DB, how)
        server.start()
        eventually(lambda: "drover.db is damaged" in server.call("GetServerStatus").store_problem)
        with refused("DATA_LOSS", "damaged"):
            store.read()
        assert b"damaged" in server.cli("backup", "-", status=1).stderr, case
        server.kill()


def test_retention_removes_damaged_jobs_and_the_server_stays_ready(server):
    for job in shell("true NEEDLE"), task("echo", payload=b"NEEDLE" * 100), shell("echo NEED''LE"):
        server.run(job)
    server.stop()
    (server.data / DB).write_bytes((server.data / DB).read_bytes().replace(b"NEEDLE", b"NOODLE"))
    server.start()
    eventually(lambda: "damaged" in server.call("GetServerStatus").store_problem)
    assert server.http("/readyz")[0] == 200 and server.metrics()["drover_store_healthy"] == 0
    server.configure('[retention]\nkeep_for = "1s"\n')
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: not server.call("GetServerStatus").store_problem)
    assert not server.jobs()
    server.cli("backup", "copy.db")


@pytest.mark.parametrize("size", [0, 1])
def test_a_stump_of_a_database_is_refused_even_alone(store, size):
    store.damage(DB, lambda c: cut(c, size))
    for name in WAL, MARK, "drover.db-shm":
        (store.server.data / name).unlink()
    assert "missing or damaged" in (store.refusal() or "it started")


def test_the_log_of_a_linked_database_is_left_untouched(sandbox, store):
    store.damage(WAL, lambda c: cut(c, len(c) // 2))
    for name in DB, WAL:
        (store.server.data / name).rename(sandbox.folder / name)
    (store.server.data / DB).symlink_to(sandbox.folder / DB)
    log = (sandbox.folder / WAL).read_bytes()
    assert "lacks its last" in (store.refusal() or "it started")
    assert (sandbox.folder / WAL).read_bytes() == log


def test_a_garbled_byte_is_found_or_harmless(store):
    dice, outcomes, server = random.Random(SEED), collections.Counter(), store.server
    for _ in range(DAMAGES):
        name = dice.choice([DB, DB, DB, WAL])
        # Half of them where a page describes itself.
        offset = dice.randrange(len(store.sound[name]) // PAGE) * PAGE + dice.randrange(dice.choice([32, PAGE]))
        store.damage(name, lambda content: flip(content, offset))
        process = server.sandbox.spawn(DROVERD, "--config", server.config)
        eventually(lambda: process.poll() is not None or '"ready"' in process.err.read_text())
        if process.poll() is not None:
            assert process.returncode == 1 and DB in process.err.read_text(), (name, offset)
            outcomes["refused"] += 1
            continue
        if (backup := server.cli("backup", "-", status=None)).returncode != 0:
            assert b"damaged" in backup.stderr, (name, offset)
            outcomes["found by a backup"] += 1
        else:
            with connect(server.address) as server.channel:
                assert store.read() == store.jobs, (name, offset)
            outcomes["harmless"] += 1
        process.kill()
        process.wait(PATIENCE)
    print(f"\nseed {SEED}: {dict(outcomes)}")
    assert outcomes["harmless"] < DAMAGES


def test_a_store_on_a_network_file_system_is_refused(sandbox):
    image, share = sandbox.folder / "image", sandbox.folder / "share"
    image.mkdir()
    share.mkdir()
    argv = [sys.executable, ROOT / "tests/fixtures/disk.py", image, share, "--seed=0", "--type=fuse.sshfs"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as disk:
        if (greeting := disk.stdout.readline().strip()) != "ready":
            pytest.skip(greeting)
        (sandbox.folder / "linked").mkdir()
        (sandbox.folder / "linked" / DB).symlink_to(share / DB)
        for folder in share, "linked":
            said = sandbox.run(DROVERD, "--data-dir", folder, status=1).stderr
            assert b"network file system (fuse.sshfs)" in said and b"--data-dir" in said
        assert not list(share.glob("drover.*"))


def test_a_newer_store_is_refused_untouched_with_its_log(store):
    upgrade_and_crash = ("import os, sqlite3, sys; database = sqlite3.connect(sys.argv[1]); "
                         "database.execute('PRAGMA user_version = 99'); os._exit(0)")
    store.server.sandbox.run(sys.executable, "-c", upgrade_and_crash, store.server.data / DB)
    assert store.files()[WAL].startswith(store.sound[WAL])
    assert "schema version 99" in store.refusal()


def test_an_operator_can_go_on_without_a_lost_log(store):
    store.damage(WAL, None)
    assert f"remove {store.server.data / MARK} to go on" in store.refusal()
    (store.server.data / MARK).unlink()
    store.server.start()
    assert store.read() == store.jobs[:len(store.jobs) // 2]
    assert store.server.submit(task("noop")) > store.jobs[-1][0].id


def test_a_job_that_is_garbled_under_a_running_server_is_not_run(sandbox, server):
    server.call("PauseQueue", name="default")
    id = server.submit(shell("touch original", cwd=sandbox.folder))
    server.stop()
    server.start()
    with (server.data / DB).open("r+b") as file:
        file.seek(file.read().index(b"original"))
        file.write(b"garbled!")
    server.begin("ResumeQueue", name="default").exception()  # Its answer races with the failure.
    eventually(lambda: "damaged" in server.http("/readyz")[1])
    with refused("DATA_LOSS", "checksum"):
        server.job(id)
    server.kill()
    assert not (sandbox.folder / "garbled!").exists()


def test_sqlites_own_tools_do_no_harm(store):
    with contextlib.closing(sqlite3.connect(store.server.data / DB)) as database:
        database.execute("VACUUM")
    store.server.start()
    assert store.read() == store.jobs
    assert store.server.submit(task("noop")) == store.jobs[-1][0].id + 1
