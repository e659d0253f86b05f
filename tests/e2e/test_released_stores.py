"""What a release has stored opens whole, and its jobs go on. record_release.py wrote the stores."""

import contextlib
import shutil
import sqlite3
import struct
import time
import zlib

import pytest

from api import ACCEPTED, COMPLETED, FAILED, Failure
from harness import eventually, refused, task
from postgres import Postgres
from releases import RELEASES, StoreServer, postgres_settings, postgres_tool


class SqliteCopy:
    settings = {}

    def __init__(self, sandbox, release):
        self._file = shutil.copytree(release.folder / "data", sandbox.folder / "data") / "drover.db"

    def edit(self, table, key_column, key, column, change):
        row = f"{key_column} = x'{key.hex()}'"
        with contextlib.closing(sqlite3.connect(self._file, isolation_level=None)) as database:
            ((value,),) = database.execute(f"SELECT {column} FROM {table} WHERE {row}")
            database.execute(f"UPDATE {table} SET {column} = ? WHERE {row}", [change(value)])
            ((*values, _),) = database.execute(f"SELECT * FROM {table} WHERE {row}")
            numbers = b"".join(struct.pack("<q", each) for each in values if isinstance(each, int))
            blobs = b"".join(each for each in values if isinstance(each, bytes))
            checksum = struct.unpack("<q", struct.pack("<II", zlib.crc32(blobs), zlib.crc32(numbers)))
            database.execute(f"UPDATE {table} SET sum = ? WHERE {row}", checksum)


class PostgresCopy:
    def __init__(self, sandbox, release):
        self._postgres = Postgres(sandbox.on_exit)
        self._database = self._postgres.new_database()
        self.settings = postgres_settings(sandbox, self._postgres, self._database) | release.key_settings()
        postgres_tool(sandbox, self._postgres, self._database, "psql", "-X1v", "ON_ERROR_STOP=1",
                      "-f", release.folder / "postgres.sql")

    def edit(self, table, key_column, key, column, change):
        row = rf"{key_column} = '\x{key.hex()}'"
        text = self._postgres.query(f"SELECT {column} FROM drover_{table} WHERE {row}", self._database)
        new = rf"'\x{change(bytes.fromhex(text[2:])).hex()}'" if text.startswith(r"\x") else change(int(text))
        self._postgres.query(f"UPDATE drover_{table} SET {column} = {new} WHERE {row}", self._database)


def edit_memo(copy, release, key, kind, **fields):
    def change(value):
        memo = release.message("drover.record.Memo").FromString(value)
        record = release.message(kind).FromString(memo.value)
        record.MergeFrom(release.message(kind)(**fields))
        memo.value = record.SerializeToString()
        return memo.SerializeToString()
    copy.edit("entries", "key", key, "value", change)


def version_of(file):
    """As 0.1.0 worked it out. With any other hash, an upgrade would submit every kept file again."""
    status, version = file.stat(), 0xcbf29ce484222325
    for byte in " {} {} {} {}".format(status.st_size, *divmod(status.st_mtime_ns, 10**9), status.st_ino).encode():
        version = (version ^ byte) * 0x100000001b3 % 2**64
    return version


def bring_here_and_now(copy, release, stored, inbox):
    """Three records hold a time or an inode that no copy can match. They are edited in the release's own format."""
    age_us = time.time_ns() // 1000 - stored["time_us"]
    copy.edit("requests", "id", stored["request"]["request_id"].encode(), "time_us", lambda then: then + age_us)
    edit_memo(copy, release, b"cron\nyearly\n", "drover.record.Cron",
              handled_until_us=stored["time_us"] - 2 * 366 * 86400 * 10**6)
    (inbox / "done.txt").write_text("done.txt")
    edit_memo(copy, release, b"folder\ninbox\ndone.txt", "drover.record.FolderItem",
              version=version_of(inbox / "done.txt"), folder_inode=inbox.stat().st_ino)


@pytest.mark.parametrize("kind, Copy", [("sqlite", SqliteCopy), ("postgres", PostgresCopy)], ids=["sqlite", "postgres"])
@pytest.mark.parametrize("release", RELEASES, ids=str)
def test_the_store_opens_whole_and_its_jobs_go_on(sandbox, release, kind, Copy):
    stored, copy, inbox = release.read(f"{kind}.json"), Copy(sandbox, release), sandbox.folder / "inbox"
    ids = stored["ids"]
    server = StoreServer(sandbox, **copy.settings)
    server.configure(stored["config"])
    bring_here_and_now(copy, release, stored, inbox)
    server.start()

    found = release.portrait(server, stored["cursor"], ids["last"])
    for part, expected in stored["portrait"].items():
        assert found[part] == expected, part
    with refused("NOT_FOUND"):
        server.job(ids["removed"])
    with refused("OUT_OF_RANGE", "expired"):
        next(server.events(cursor=stored["expired_cursor"]))
    assert list(release.call(server, "Schedule", **stored["request"])) == [stored["answer"]]
    assert server.submit(task("noop", unique_key="the key")) == ids["delayed"]

    # The schedule makes up for the runs that it has missed, and the folder knows its items.
    eventually(lambda: server.jobs(labels={"drover.feed": "yearly"}))
    eventually(lambda: [feed for feed in server.call("ListFeeds").feeds if feed.name == "inbox" and feed.unfinished == 1])
    (inbox / "new.txt").touch()
    submitted = eventually(lambda: [job for job in server.jobs(labels={"drover.feed": "inbox"}) if job.id > ids["last"]])
    assert [job.spec.task.args[0].rpartition("/")[2] for job in submitted] == ["new.txt"]

    # Now with slots, and past the lease of the worker that had two of the jobs.
    server.stop()
    server.configure(stored["config"], slots=2, lease="4s")
    server.start()
    server.call("ResumeQueue", name="scans")
    server.call("ReleaseResource", name="nfs:/mnt/scans")
    server.call("Reschedule", job_ids=[ids["failed"]])
    for role in ("paused", "dependant", "watched", "quarantined", "interrupted", "started", "failed",
                 "dependant of failed"):
        assert server.finished(ids[role]).state == COMPLETED, role
    assert server.output(ids["paused"]) == b"hello caf\xe9\ninput"
    assert server.output(ids["started"]) == server.output(ids["interrupted"]) == b"attempt 2\n"
    stuck = server.finished(ids["stuck"])
    assert (stuck.state, stuck.failure.reason, len(stuck.attempts)) == (FAILED, Failure.WORKER_LOST, 1)
    assert [server.job(ids[role]).state for role in ("delayed", "periodic")] == [ACCEPTED, ACCEPTED]
