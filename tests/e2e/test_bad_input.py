"""Bad requests get the right code and a message that names the place. Odd bytes pass through."""

import os

import grpc
import pytest

from api import ACCEPTED, COMPLETED, Failure
from harness import MIB, PATIENCE, command, refused, seconds, spec, task

NOOP = task("noop")
UNKNOWN = 987654
LATIN1 = b"caf\xe9 \xff"


def test_one_bad_job_is_named_and_refuses_its_whole_batch(server):
    durations = "stuck_after", "stall_after", "timeout", "retry_backoff", "delay", "repeat_after"
    for job, phrase in [
            (spec(), "no work"),
            (command(), "command.argv"),
            (command(""), "command.argv[0]"),
            (command("echo", "a\0b"), "command.argv[1]"),
            (command("true", env={"A=B": "c"}), "command.env"),
            (task(""), "task.name"),
            (task("noop", queue="a\nb"), "queue"),
            (task("noop", resources=[""]), "resources[0]"),
            (task("noop", labels={"drover.mine": ""}), "labels"),
            (task("noop", max_attempts=-1), "max_attempts"),
            (task("noop", max_attempts=2, at_most_once=True), "at_most_once"),
            (task("noop", timeout=2**62 / 1e3), "timeout"),
            (task("echo", payload=bytes(MIB + 1)), "1 MiB"),
            *((task("noop", **{field: -1}), field) for field in durations)]:
        with refused("INVALID_ARGUMENT", "jobs[2]", phrase):
            server.schedule([NOOP, NOOP, job, NOOP])
    with refused("INVALID_ARGUMENT", "defaults.timeout"):
        server.schedule([NOOP], defaults=spec(timeout=-1))
    assert not server.jobs()


def test_a_batch_past_a_limit_is_refused_with_that_limit(server):
    with refused("INVALID_ARGUMENT", "jobs"):
        server.schedule([])
    with refused("INVALID_ARGUMENT", "jobs", "10000"):
        server.schedule([NOOP] * 10_001)
    with refused("INVALID_ARGUMENT", "request_id", "128"):
        server.schedule([NOOP], request_id="x" * 129)
    large = task("noop", payload=bytes(MIB - 1024))
    with refused("RESOURCE_EXHAUSTED"):
        server.schedule([large] * 33)
    assert not server.jobs()
    assert server.wait(server.schedule([large] * 32)) == [COMPLETED] * 32


def test_an_unknown_id_is_not_found_and_nothing_is_changed(server):
    waiting = server.submit(task("noop", delay=3600))
    done = server.run(NOOP).id
    for method, fields in [
            ("GetJob", {"id": UNKNOWN}), ("ExplainJob", {"id": UNKNOWN}),
            ("Reschedule", {"job_ids": [done, UNKNOWN]}),
            *((method, {"job_ids": [waiting, UNKNOWN]})
              for method in ("WaitForAll", "WaitForAny", "BatchGetJobs", "Cancel"))]:
        with refused("NOT_FOUND", str(UNKNOWN)):
            server.call(method, **fields)
    with refused("NOT_FOUND", str(UNKNOWN)):
        next(server.events(job_ids=[waiting, UNKNOWN]))
    with refused("NOT_FOUND", str(UNKNOWN)):
        server.output(UNKNOWN)
    with refused("NOT_FOUND", "attempt"):
        server.output(done, attempt=7)
    with refused("NOT_FOUND", "nfs:/none"):
        server.call("ReleaseResource", name="nfs:/none")
    for id in 0, -1, 2**63 - 1:
        with refused("NOT_FOUND"):
            server.job(id)
    assert server.job(waiting).state == ACCEPTED
    assert len(server.finished(done).attempts) == 1


def test_other_requests_name_their_bad_field(server):
    id = server.run(NOOP).id
    for method, fields, phrase in [
            ("WaitForAll", {"job_ids": [id], "timeout": seconds(-1)}, "timeout"),
            ("WaitForAny", {"job_ids": [id], "timeout": seconds(-1)}, "timeout"),
            ("WaitForAll", {"job_ids": range(1, 100_002)}, "100000"),
            ("BatchGetJobs", {"job_ids": range(1, 100_002)}, "100000"),
            ("BatchGetJobs", {"job_ids": [id], "page_token": "nonsense"}, "page_token"),
            ("ListJobs", {"page_token": "nonsense"}, "page_token"),
            ("ListJobs", {"page_size": -1}, "page_size"),
            ("ListJobs", {"filter": {"states": [99]}}, "filter.states[0]"),
            ("Cancel", {}, "job_ids"),
            ("Cancel", {"job_ids": [id], "filter": {}}, "filter"),
            ("Reschedule", {}, "job_ids")]:
        with refused("INVALID_ARGUMENT", phrase):
            server.call(method, **fields)
    with refused("INVALID_ARGUMENT", "cursor"):
        next(server.events(cursor="nonsense"))
    with refused("INVALID_ARGUMENT", "stdout_offset"):
        server.output(id, stdout_offset=-1)


def test_bytes_that_are_no_message_harm_nothing(server):
    with pytest.raises(grpc.RpcError):
        server.channel.unary_unary("/drover.v1.WorkManager/Schedule")(b"\xff" * 64, timeout=PATIENCE)
    assert server.run(NOOP).state == COMPLETED


def test_names_and_output_that_are_not_utf8_pass_through_the_api(sandbox, server):
    folder = bytes(sandbox.folder) + b"/" + LATIN1
    os.mkdir(folder)
    argv = [b"sh", b"-c", b'printf "%s|%s|%s" "$1" "$V" "$PWD"; cat >&2', b"sh", LATIN1]
    job = server.run(spec(command={
        "raw_argv": argv, "raw_env": [b"V=" + LATIN1], "raw_cwd": folder, "stdin": bytes(range(256))}))
    assert server.output(job.id) == b"|".join([LATIN1, LATIN1, folder])
    assert server.output(job.id, "STDERR") == bytes(range(256))
    assert list(job.spec.command.raw_argv) == argv


def test_names_and_output_that_are_not_utf8_pass_through_the_cli(sandbox, server):
    (sandbox.folder / os.fsdecode(LATIN1)).write_bytes(bytes(range(256)))
    assert server.cli("run", "--", "cat", LATIN1).stdout == bytes(range(256))
    assert server.cli("map", "--", "cat", "{}", input=LATIN1 + b"\n").stdout == bytes(range(256))
    assert [job["state"] for job in server.cli_json("list")] == ["COMPLETED"] * 2
    assert "caf" in server.cli("list").stdout.decode()


def test_messages_escape_bytes_that_are_not_utf8(sandbox, server):
    missing = server.run(spec(command={"raw_argv": [LATIN1]}))
    assert missing.failure.reason == Failure.SPAWN_ERROR
    assert r"caf\xe9" in missing.failure.message

    path = bytes(sandbox.folder) + b"/" + LATIN1
    os.mkfifo(path)
    id = server.submit(spec(command={"raw_argv": [b"cat", path]}, stall_after=0.2))
    server.call("WaitForAll", job_ids=[id], return_on_stuck=True)
    assert r"caf\xe9" in server.job(id).diagnosis.summary
    assert r"caf\xe9" in server.worker().limbo[0].activity


def test_control_characters_never_reach_a_terminal(server):
    escape = "\x1b[31m"
    job = server.run(command(escape + "program", escape, labels={"k": escape}))
    for arguments in ["show", job.id], ["list"], ["why", job.id], ["watch", job.id], ["wait", job.id]:
        result = server.cli(*arguments, status=None)
        assert result.stdout and b"\x1b" not in result.stdout + result.stderr


def test_json_lines_that_protobuf_would_misread_are_refused(server):
    for line, phrase in [(b'{"command":{"argv":["echo",null,"b"]}}', b"null"),
                         (b'{"command":{"argv":["echo"],"argv":["b"]}}', b"argv"),
                         (b'{"task":{"name":"noop"},"timeout":"soon"}', b"timeout")]:
        errors = server.cli("submit", "--file", "-", input=b"\n" + line, status=2).stderr
        assert b"line 2" in errors and phrase in errors
    assert not server.jobs()
    server.cli("submit", "--file", "-", input=b'{"task":{"name":"noop"},"stallAfter":"1m500ms","priority":-7}')
    assert server.job(1).spec.stall_after.ToMilliseconds() == 60_500 and server.job(1).spec.priority == -7
