"""The values of jobs' environments are stored only encrypted, and no job runs without its own."""

import contextlib
import os
import re
import shutil
import signal
import sqlite3
import stat
import sys

import pytest

from api import ACCEPTED, COMPLETED, FAILED, ROOT, Failure, Job, messages
from fleet import RemoteWorker, master
from harness import DROVERD, PATIENCE, eventually, refused, shell, spec, task
from releases import Release, StoreServer, postgres_tool

SECRET = "hunter2-of-the-shell"
# The last release that stored environments in the clear, and a value that each of its stored commands has.
CLEAR_RELEASE = Release(ROOT / "tests/releases/0.1.0")
STORED_VALUE = b"/usr/bin:/bin"
REMOVED_VALUE = b"value-of-a-removed-job"


def telling(value=SECRET, **fields):
    """A job that fails unless it has the value. Its arguments have that only backwards."""
    return shell('test "$(echo "$SECRET" | rev)" = "$1"', value[::-1], env={"SECRET": value}, **fields)


def files_with(value, *paths):
    files = [file for path in paths for file in (path.iterdir() if path.is_dir() else [path]) if file.is_file()]
    assert files
    return [file.name for file in files if value in file.read_bytes()]


def has_logged(server, phrase):
    return any(phrase in line["message"] for line in server.log())


def waits_for_key(server, id):
    job = server.job(id)
    return (job.state, job.waiting_for) == (ACCEPTED, Job.ENCRYPTION_KEY)


def append(file, text):
    with file.open("a") as keys:
        keys.write(text)


def dump(cluster):
    return postgres_tool(cluster.sandbox, cluster.postgres, cluster.database, "pg_dump")


def test_a_secret_of_the_callers_shell_is_in_no_file_and_backup_says_to_keep_the_key(sandbox, server):
    server.cli("run", "--", "sh", "-c", f"test ${{#SECRET}} = {len(SECRET)}", env={"SECRET": SECRET})
    assert b"encryption.key" in server.cli("backup", "b").stderr
    piped = server.cli("backup", "-")
    assert b"encryption.key" in piped.stderr and piped.stdout.startswith(b"SQLite")
    key = server.data / "encryption.key"
    assert stat.S_IMODE(key.stat().st_mode) == 0o600
    assert files_with(SECRET.encode(), server.data, sandbox.folder) == []
    assert files_with(key.read_bytes().strip(), sandbox.folder) == []


@pytest.mark.parametrize("store", ["sqlite", "memory", "postgres"])
def test_workers_get_every_kind_of_value_and_replies_only_the_names(sandbox, request, store):
    database = request.getfixturevalue("cluster") if store == "postgres" else None
    server = database.replica("master") if database else master(sandbox, store=store)
    script = 'printf "%s," "$A" "$B" "$C" "$D" | tr a-z A-Z'

    def batch(name):
        defaults = spec(command={"argv": ["sh", "-c", script], "env": {"A": f"secret a{name}", "C": "secret lost"},
                                 "raw_env": [b"B=secret \xff"]}, queue=name)
        own = spec(command={"env": {"C": "secret c"}, "raw_env": [b"D=secret d"]}, unique_key=name)
        # The duplicate makes the server build the batch anew.
        first, _, *rest = server.schedule([own, own, spec(), task("noop")], defaults=defaults)
        return [first, *rest]

    # The first two are read from the store, in turns, and the last is sent with its commit.
    batches = {name: batch(name) for name in "12"}
    RemoteWorker(sandbox, "w", [server], slots=16)
    batches["3"] = batch("3")
    for name, ids in batches.items():
        assert server.wait(ids) == [COMPLETED] * 3
        assert server.output(ids[0]) == b"SECRET A%b,SECRET \xff,SECRET C,SECRET D," % name.encode()
        assert server.output(ids[1]) == b"SECRET A%b,SECRET \xff,SECRET LOST,," % name.encode()
        shown = server.job(ids[0]).spec.command
        assert (dict(shown.env), sorted(shown.raw_env)) == ({"A": "", "C": ""}, [b"B=", b"D="])
    assert not any(job.spec.command.encrypted_env for job in server.jobs())
    if database:
        text = dump(database)
        assert script.encode().hex() in text and b"secret ".hex() not in text
    elif store == "sqlite":
        assert files_with(script.encode(), server.data) and not files_with(b"secret ", server.data)
    else:
        assert not (server.data / "encryption.key").exists()


def test_a_request_can_neither_set_the_stored_form_nor_hide_a_value_in_an_overridden_command(server):
    forged = spec(command={"argv": ["true"], "encrypted_env": b"x"})
    with refused("INVALID_ARGUMENT", "jobs[0].command.encrypted_env"):
        server.submit(forged)
    with refused("INVALID_ARGUMENT", "defaults.command.encrypted_env"):
        server.schedule([task("noop")], defaults=forged)
    job = spec(command={"env": {"SECRET": SECRET}}).SerializeToString() + task("noop").SerializeToString()
    schedule = server.channel.unary_unary("/drover.v1.WorkManager/Schedule", None, messages.ScheduleResponse.FromString)
    assert server.wait(schedule(bytes([0x0A, len(job)]) + job, timeout=PATIENCE).job_ids) == [COMPLETED]
    assert files_with(SECRET.encode(), server.data) == []


def test_a_backup_that_is_restored_without_its_key_waits_for_it_and_loses_nothing(sandbox):
    old = master(sandbox, "old", slots=2)
    finished = old.run(telling()).id
    old.call("PauseQueue", name="later")
    waiting, plain = old.schedule([telling(queue="later"), shell("true", queue="later")])
    (sandbox.folder / "new").mkdir()
    old.cli("backup", "new/drover.db")

    new = master(sandbox, "new", slots=2)
    key = new.data / "encryption.key"
    new.call("ResumeQueue", name="later")
    new.call("Reschedule", job_ids=[finished])
    assert new.finished(plain).state == new.run(telling("another")).state == COMPLETED
    assert waits_for_key(new, waiting) and waits_for_key(new, finished) and not new.job(waiting).attempts
    assert re.search(rf"{key}.*append".encode(), new.cli("why", waiting).stdout, re.S)
    assert has_logged(new, "jobs wait for the key")

    new.call("PauseQueue", name="later")
    under_the_new_key = new.submit(telling("another", queue="later"))
    append(key, (old.data / "encryption.key").read_text())
    assert new.wait([finished]) == [COMPLETED]
    new.kill_and_restart()
    new.call("ResumeQueue", name="later")
    assert new.wait([waiting, under_the_new_key]) == [COMPLETED] * 2


def test_a_new_first_key_encrypts_and_a_reload_keeps_the_keys(sandbox):
    key = sandbox.folder / "keys"
    key.write_text("1" * 64)
    server = master(sandbox, encryption_key_file="keys")
    before = server.submit(telling())
    (sandbox.folder / "next").write_text(f"{'2' * 64}\n{'1' * 64}\n")
    (sandbox.folder / "next").rename(key)
    eventually(lambda: has_logged(server, "read the encryption keys"))
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: has_logged(server, "configuration reloaded"))
    after = server.submit(telling())
    server.stop()
    key.write_text("2" * 64)
    server.configure(slots=1)
    server.start()
    assert server.wait([after]) == [COMPLETED] and waits_for_key(server, before)
    assert not (server.data / "encryption.key").exists()


@pytest.mark.parametrize("text, phrase", [("", b"holds no encryption key"), ("c0ffee" * 9, b":1: an encryption key must")])
def test_a_bad_key_file_stops_the_start_and_is_left_alone(sandbox, text, phrase):
    (key := sandbox.folder / "encryption.key").write_text(text)
    said = sandbox.run(DROVERD, "--data-dir", sandbox.folder, status=1).stderr
    assert bytes(key) in said and phrase in said and b"c0ffee" not in said
    assert key.read_text() == text


def test_no_key_is_made_in_place_of_a_named_file_or_a_links_target(sandbox):
    assert b"cannot read" in sandbox.run(DROVERD, "--data-dir", ".", "--encryption-key-file", "away", status=1).stderr
    (sandbox.folder / "encryption.key").symlink_to("away")
    assert b"cannot read" in sandbox.run(DROVERD, "--data-dir", ".", status=1).stderr
    assert (sandbox.folder / "encryption.key").is_symlink() and not (sandbox.folder / "away").exists()


def test_nothing_is_stored_under_a_key_whose_file_has_gone(sandbox):
    (key := sandbox.folder / "encryption.key").write_text("5" * 64)
    server = sandbox.server(encryption_key_file=str(key))
    server.call("PauseQueue", name="later")
    earlier = server.submit(telling(queue="later"))
    key.rename(sandbox.folder / "aside")
    eventually(lambda: has_logged(server, "the key file is bad"))
    with refused("FAILED_PRECONDITION", "encryption.key"):
        server.submit(telling())
    server.call("ResumeQueue", name="later")
    assert server.finished(earlier).state == server.run(shell("true")).state == COMPLETED
    (sandbox.folder / "aside").rename(key)
    eventually(lambda: has_logged(server, "read the encryption keys"))
    assert server.run(telling()).state == COMPLETED


def test_a_replica_with_another_key_says_so_and_runs_no_job_without_its_environment(cluster, sandbox):
    leader, follower = cluster.replica("leader"), cluster.replica("follower")
    eventually(lambda: has_logged(follower, "lacks the leader's encryption key"))
    alike = cluster.replica("alike", encryption_key_file="leader/encryption.key")
    assert has_logged(follower, "give every replica") and not has_logged(alike, "give every replica")
    alike.stop()
    id = follower.submit(telling())
    leader.stop()
    eventually(follower.leads)
    RemoteWorker(sandbox, "w", [follower])
    assert follower.run(telling("another")).state == COMPLETED and waits_for_key(follower, id)
    append(follower.data / "encryption.key", (leader.data / "encryption.key").read_text())
    assert follower.wait([id]) == [COMPLETED]


def test_an_environment_that_was_changed_in_the_database_fails_only_its_job(cluster, sandbox):
    server = cluster.replica("only")
    changed, sound = server.submit(telling()), server.submit(telling())
    cluster.query("UPDATE drover_specs SET specs = set_byte(specs, length(specs) - 1,"
                  f" get_byte(specs, length(specs) - 1) # 1) WHERE first_job = {changed}")
    RemoteWorker(sandbox, "w", [server])
    assert server.wait([changed, sound]) == [FAILED, COMPLETED]
    failure = server.job(changed).failure
    assert failure.reason == Failure.SPAWN_ERROR and "cannot be decrypted" in failure.message


def clear_store(sandbox, form="stopped"):
    """A server, not yet started, on the release's store, with the bytes of removed jobs in and between its pages."""
    server = StoreServer(sandbox)
    server.configure(CLEAR_RELEASE.read("sqlite.json")["config"])
    shutil.copytree(CLEAR_RELEASE.folder / "data", server.data)
    ending = {"crashed": "os._exit(0)", "backup": "db.execute('PRAGMA journal_mode = DELETE')"}.get(form, "db.close()")
    sandbox.run(sys.executable, "-c", f"""if True:
        import os, sqlite3
        db = sqlite3.connect("data/drover.db", isolation_level=None)
        db.execute("PRAGMA secure_delete = OFF")
        for first, copies in (10**6, 1), (10**6 + 1, 50_000):
            db.execute("INSERT INTO specs VALUES (?, 0, ?, 0)", [first, {REMOVED_VALUE} * copies])
        db.execute("DELETE FROM specs WHERE first_job >= 1e6")
        {ending}""")
    if form == "backup":
        (server.data / "drover.db-mark").unlink()
    assert files_with(STORED_VALUE, server.data)
    assert files_with(REMOVED_VALUE, server.data) == ["drover.db-wal" if form == "crashed" else "drover.db"]
    return server


def check_runs_with_its_environment(server, kind="sqlite"):
    """The job prints a variable. What it prints is the only clear copy of that."""
    id = CLEAR_RELEASE.read(f"{kind}.json")["ids"]["paused"]
    RemoteWorker(server.sandbox, "w", [server])
    server.call("ResumeQueue", name="scans")
    assert server.wait([id]) == [COMPLETED] and server.output(id) == b"hello caf\xe9\ninput"


def check_migrated(server):
    server.start()
    server.cli("backup", "b")
    for value in STORED_VALUE, REMOVED_VALUE:
        assert files_with(value, server.data, server.sandbox.folder / "b") == []
    assert not list(server.data.glob("*migrating*"))
    check_runs_with_its_environment(server)


@pytest.mark.parametrize("form", ["stopped", "crashed", "backup"])
def test_the_migration_leaves_no_clear_copy_in_a_sqlite_store(sandbox, form):
    server = clear_store(sandbox, form)
    check_migrated(server)
    assert has_logged(server, "has been restored") == (form == "backup")


def test_the_migration_keeps_a_link_and_the_files_mode(sandbox):
    server = clear_store(sandbox)
    link = server.data / "drover.db"
    target = link.rename(sandbox.folder / "elsewhere.db")
    target.chmod(0o640)
    link.symlink_to(target)
    check_migrated(server)
    assert link.is_symlink() and stat.S_IMODE(target.stat().st_mode) == 0o640


@pytest.mark.parametrize("form", ["crashed", "backup"])
@pytest.mark.parametrize("file, call, count", [
    ("drover.db-migrating", "pwrite64", 20), ("drover.db-migrating", "/^rename", 1), ("drover.db-mark", "openat", 2)])
def test_a_migration_that_is_killed_is_finished_by_the_next_start(sandbox, form, file, call, count):
    server = clear_store(sandbox, form)
    sandbox.run("strace", "-o", os.devnull, "-P", server.data / file, "-e", f"inject={call}:signal=KILL:when={count}",
                DROVERD, "--config", server.config, status=-signal.SIGKILL)
    assert (server.data / "drover.db-migrating").exists() == (file == "drover.db-migrating")
    check_migrated(server)


def test_a_migration_without_room_says_so_and_leaves_the_store_as_it_was(sandbox):
    server = clear_store(sandbox)
    before = (server.data / "drover.db").read_bytes()
    said = sandbox.run("strace", "-o", os.devnull, "-P", server.data / "drover.db-migrating",
                       "-e", "inject=pwrite64:error=ENOSPC:when=20+", DROVERD, "--config", server.config, status=1).stderr
    assert re.search(rb"room for a copy of about \d+ MiB.*disk is full.*the store is as it was", said)
    assert (server.data / "drover.db").read_bytes() == before and not list(server.data.glob("*migrating*"))
    check_migrated(server)


def test_a_store_that_another_program_has_open_is_not_replaced_under_it(sandbox):
    server = clear_store(sandbox)
    with contextlib.closing(sqlite3.connect(server.data / "drover.db")) as reader:
        reader.execute("SELECT * FROM head").fetchall()
        assert b"another program has the store open" in sandbox.run(DROVERD, "--config", server.config, status=1).stderr
    check_migrated(server)


def test_the_migration_leaves_no_clear_copy_in_a_dump_and_shuts_out_the_releases_replicas(cluster, sandbox):
    postgres_tool(sandbox, cluster.postgres, cluster.database, "psql", "-X1v", "ON_ERROR_STOP=1",
                  "-f", CLEAR_RELEASE.folder / "postgres.sql")
    uncounted = ("SELECT bytes - (SELECT sum(length(specs)) FROM drover_specs)"
                 " - (SELECT sum(length(spec)) FROM drover_defaults) FROM drover_head")
    before = cluster.query(uncounted)
    master(sandbox, "other").stop()
    sandbox.run(DROVERD, "copy", "--data-dir", "other", "--store", cluster.postgres.uri(cluster.database),
                "--store-password-file", "password", status=1)
    assert STORED_VALUE.hex() in dump(cluster), "a copy that is refused has migrated the tables"

    # It migrates, and then stops for want of its tokens, before it has written anything else.
    server = cluster.replica("new", config='[retention]\nkeep_for = "0"', start=False, token_file="late")
    sandbox.run(DROVERD, "--config", server.config, status=1)
    assert STORED_VALUE.hex() not in dump(cluster) and cluster.query(uncounted) == before
    assert cluster.query("SELECT count(*) FROM information_schema.columns WHERE column_name = 'until'") == "0"
    cluster.query(re.search(r"VACUUM .*", (ROOT / "docs/compatibility.md").read_text())[0])
    cluster.query("CHECKPOINT")
    tables = [cluster.query(f"SELECT pg_relation_filepath('drover_{name}')") for name in ("specs", "defaults")]
    assert files_with(STORED_VALUE, *(cluster.postgres.folder / "data" / table for table in tables)) == []
    shutil.copy(sandbox.folder / "token", sandbox.folder / "late")
    server.start()
    check_runs_with_its_environment(server, "postgres")


def test_copy_encrypts_a_releases_store_and_names_the_key_that_replicas_need(cluster, sandbox):
    key = clear_store(sandbox).data / "encryption.key"
    said = sandbox.run(DROVERD, "copy", "--data-dir", "data", "--store", cluster.postgres.uri(cluster.database),
                       "--store-password-file", "password").stdout
    assert bytes(key) in said and STORED_VALUE.hex() not in dump(cluster)
    server = cluster.replica("new", config='[retention]\nkeep_for = "0"', encryption_key_file=str(key))
    check_runs_with_its_environment(server)
