"""Saying why a job is stuck, and surviving a mount that never answers."""

import os
import re
import sys

import pytest

from api import ACCEPTED, CANCELLED, COMPLETED, FAILED, STARTED, STUCK, Diagnosis, Job
from harness import FIXTURE_JOB, command, elapsed, eventually, shell, task
from scenery import Gate, Mount, fifo, listener


def threads(diagnosis):
    return [thread for process in diagnosis.processes for thread in process.threads]


def with_stacks(diagnosis):
    return diagnosis if any(thread.stack for thread in threads(diagnosis)) else None


def first_report(server, id):
    return next(server.events(job_ids=[id], filter={"states": [STUCK]})).diagnosis


@pytest.fixture
def mount(sandbox, server):
    """A dead mount. It goes before the server does, which frees whatever still waits on it."""
    mount = Mount(sandbox)
    mount.hang()
    return mount


@pytest.mark.parametrize("where", [[], ["--grandchild"], ["--thread"]], ids=["child", "grandchild", "thread"])
def test_each_kind_of_hang_is_named(sandbox, where):
    server = sandbox.server(slots=8)
    pipe, lock, port = str(fifo(sandbox)), str(Gate(sandbox).path), listener(sandbox).getsockname()[1]
    peer = f"127.0.0.1:{port}"
    hangs = [
        (["read", pipe], [pipe, "FIFO"], {"path": pipe, "system_call": "openat", "state": "S"}),
        (["recv", port], [peer], {"peer": peer}),
        (["poll", port], [peer], {"peer": peer}),
        (["flock", lock], [lock, f"pid {os.getpid()}"], {"path": lock, "lock_holder_pid": os.getpid()}),
        (["deadlock"], ["deadlock"], {"system_call": "futex"}),
        (["stop"], ["stopped"], {"state": "T"})]
    ids = server.schedule([command(FIXTURE_JOB, *where, *mode, stall_after=0.3) for mode, _, _ in hangs])
    for id, (mode, phrases, facts) in zip(ids, hangs):
        report = first_report(server, id)
        assert re.match(rf"job {id} has made no progress for \w+: fixture_job \(pid \d+", report.summary)
        assert all(phrase in report.summary for phrase in phrases), report.summary
        assert any(all(getattr(t, name) == value for name, value in facts.items()) for t in threads(report)), report
        assert len(report.processes) == (3 if "--grandchild" in where else 1)
        assert server.job(id).diagnosis.chain[0].pid == report.chain[0].pid == report.processes[0].pid
        why = server.cli("why", id).stdout.decode()
        assert all(phrase in why.splitlines()[0] for phrase in phrases), why


@pytest.mark.parametrize("where", [[], ["--grandchild"], ["--thread"]], ids=["child", "grandchild", "thread"])
def test_a_busy_loop_is_caught_by_a_time_limit_alone(server, where):
    id = server.submit(command(FIXTURE_JOB, *where, "spin", stall_after=0.3, stuck_after=1))
    report = first_report(server, id)
    assert report.cause == Diagnosis.OVERDUE
    assert "CPU" in report.summary and "R" in [thread.state for thread in threads(report)]


def test_a_stuck_handler_is_diagnosed(server):
    report = first_report(server, server.submit(task("sleep", "1h", stall_after=0.2)))
    (process,) = report.processes
    (thread,) = process.threads
    assert process.pid == server.process.pid != thread.tid
    assert thread.state == "S" and thread.activity in report.summary


def test_stacks_follow_the_report_and_a_tool_that_hangs_costs_only_its_own(sandbox):
    tool = sandbox.folder / "tools/py-spy"
    tool.parent.mkdir()
    tool.write_text("#!/bin/sh\nexec /bin/sleep 1000\n")
    tool.chmod(0o755)
    sandbox.env["PATH"] = f"{tool.parent}:{sandbox.env['PATH']}"
    server, pipe = sandbox.server(), fifo(sandbox)
    python = server.submit(command(sys.executable, "-c", "import sys; open(sys.argv[1])", pipe, stall_after=0.3))
    server.until(python, STUCK)
    answer = eventually(lambda: str(pipe) in (answer := server.call("ExplainJob", id=python)).summary and answer)
    assert answer.summary.endswith("its stacks were not ready in time")
    assert answer.fresh_diagnosis.hang_cause.name == str(pipe)

    native = server.submit(command(FIXTURE_JOB, "deadlock", stall_after=0.3))
    assert not with_stacks(first_report(server, native))
    report = eventually(lambda: with_stacks(server.job(native).diagnosis))
    assert report.deadlock and "(job.cc:" in report.hang_cause.name


def test_why_shows_the_tree_and_the_last_output(sandbox, server):
    id = server.submit(shell('seq 5000; echo "reading it" >&2; cat "$1"; true', fifo(sandbox), stall_after=0.3))
    report = server.until(id, STUCK).diagnosis
    parent, child = report.processes
    assert (parent.name, child.name, child.parent_pid) == ("sh", "cat", parent.pid)
    assert report.last_stdout.endswith(b"4999\n5000\n") and report.last_stderr == b"reading it\n"
    why = server.cli("why", id).stdout.decode()
    assert re.search(rf"^  sh \(pid {parent.pid}\).*\n    cat \(pid {child.pid}\).*state S, openat", why, re.M), why
    assert "reading it" in why


def test_why_looks_afresh_while_the_job_lives_and_keeps_the_report_after(sandbox, server, gate):
    pipe = fifo(sandbox)
    id = server.submit(shell('pipe=$1; shift; "$@"; cat "$pipe"', pipe, *gate.argv(), stuck_after=0.2))
    server.until(id, STUCK)
    kept = eventually(lambda: with_stacks(server.job(id).diagnosis))
    eventually(lambda: str(gate.path) in server.call("ExplainJob", id=id).summary)
    gate.open()
    answer = eventually(lambda: str(pipe) in (answer := server.call("ExplainJob", id=id)).summary and answer)
    assert elapsed(answer.fresh_diagnosis.running_for) > elapsed(kept.running_for)
    server.call("Cancel", job_ids=[id])
    server.wait([id])
    server.kill_and_restart()
    (answer,) = server.cli_json("why", id)
    assert "fresh_diagnosis" not in answer and answer["job"]["diagnosis"]["summary"] == kept.summary


def test_a_value_from_the_environment_never_shows_in_a_command_line(server, gate):
    secret = "s3cr3t" * 200
    id = server.submit(shell('sh -c \'"$@"; :\' "-p$WORD" "$@"; :', *gate.argv(), env={"WORD": secret}, stall_after=0.3))
    stored = str(server.until(id, STUCK).diagnosis)
    assert "-p***" in stored and "s3cr3t" not in stored
    assert b"s3cr3t" not in server.cli("why", id).stdout


def test_why_works_on_a_job_that_is_not_stuck(server, gate):
    id = server.submit(gate.job())
    eventually(lambda: str(gate.path) in server.cli("why", id).stdout.decode())
    assert server.job(id).state == STARTED
    assert "status 7" in server.cli("why", server.run(shell("exit 7")).id).stdout.decode()


def test_where_proc_denies_a_read_the_rest_is_still_told(sandbox):
    # Root reads everything by these capabilities. Any other user is denied as it is.
    unprivileged = ["setpriv", "--bounding-set=-sys_ptrace,-dac_override"] if os.geteuid() == 0 else []
    server = sandbox.server(wrapper=unprivileged)
    id = server.submit(command(FIXTURE_JOB, "--undumpable", "read", fifo(sandbox), stall_after=0.3))
    report = first_report(server, id)
    (thread,) = threads(report)
    assert (thread.state, thread.path) == ("S", "")
    assert f"fixture_job (pid {thread.tid}) {thread.activity}" in report.summary and thread.activity


def job_on(mount, role, **fields):
    return {"input": command("cat", mount.path / "data", **fields),
            "program": command(mount.path / "program", **fields),
            "folder": command("true", cwd=mount.path / "folder", **fields)}[role]


ROLES = pytest.mark.parametrize("role", ["input", "program", "folder"])


@ROLES
def test_a_dead_mount_costs_no_slot_and_its_jobs_finish_when_it_returns(server, mount, role):
    ids = server.schedule([job_on(mount, role, stall_after=0.3)] * 6)
    for id in ids:
        report = server.until(id, STUCK).diagnosis
        assert str(mount.path) in report.summary and "fuse" in report.summary
        assert (str(mount.path), "fuse") in [(thread.mount_point, thread.filesystem) for thread in threads(report)]
    worker = server.worker()
    assert (len(worker.slots), len(worker.limbo)) == (4, 6)
    assert set(server.wait(server.schedule([command("true")] * 20))) == {COMPLETED}

    requests = mount.waiting_requests()
    assert str(mount.path) in server.cli("why", ids[0]).stdout.decode()
    assert mount.waiting_requests() == requests, "the diagnosis touched the mount"

    mount.resume()
    assert set(server.wait(ids)) == {COMPLETED}
    eventually(lambda: not server.worker().limbo)


def test_a_dead_mount_behind_a_link_is_named_for_every_job_that_queues_on_it(server, sandbox, mount):
    (sandbox.folder / "link").symlink_to(mount.path)
    for id in server.schedule([command("cat", sandbox.folder / "link/data", stall_after=0.3)] * 3):
        assert "link/data on a fuse mount" in first_report(server, id).summary


@pytest.mark.parametrize("where", ["--grandchild", "--thread"])
def test_a_dead_mount_is_found_deep_in_a_job(server, mount, where):
    id = server.submit(command(FIXTURE_JOB, where, "read", mount.path / "data", stall_after=0.3))
    assert f"{mount.path}/data on a fuse mount" in first_report(server, id).summary


@ROLES
def test_cancel_returns_and_what_will_not_die_waits_in_limbo(server, mount, role):
    id = server.submit(job_on(mount, role))
    eventually(mount.waiting_requests)
    server.cli("cancel", id)
    assert server.until(id, STUCK).diagnosis.cause == Diagnosis.UNSTOPPABLE
    worker = server.worker()
    assert ([slot.job_id for slot in worker.slots], [slot.job_id for slot in worker.limbo]) == ([0] * 4, [id])
    mount.resume()
    assert server.history(id) == [ACCEPTED, STARTED, STUCK, CANCELLED]
    assert server.output(id) == b""
    eventually(lambda: not server.worker().limbo)


def test_a_rescheduled_job_waits_for_its_unkillable_attempt(server, mount):
    id = server.submit(job_on(mount, "input", stall_after=0.3))
    server.until(id, STUCK)
    server.cli("reschedule", id)
    assert server.run(task("sleep", "700ms")).state == COMPLETED  # Outlasts the SIGKILL.
    job = server.job(id)
    assert (job.state, job.waiting_for) == (ACCEPTED, Job.EARLIER_ATTEMPT)
    mount.resume()
    assert server.wait([id]) == [COMPLETED]
    assert server.output(id, attempt=2) == b"data from the mount\n"


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_server_can_end_and_be_replaced_while_the_mount_is_dead(server, mount, end):
    ids = server.schedule([job_on(mount, role, stall_after=0.3) for role in ("input", "program", "folder")])
    for id in ids:
        server.until(id, STUCK)
    getattr(server, end)()
    server.start()
    assert server.wait(ids) == [FAILED] * 3
    assert server.run(command("true")).state == COMPLETED
