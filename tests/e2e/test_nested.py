"""Jobs that run other jobs and wait for them, on a server with one slot."""

import sys
import textwrap

import pytest

from api import COMPLETED, ROOT, STARTED, STUCK
from fleet import RemoteWorker, master
from harness import DROVER, command, eventually, shell, task

# Each level gets the next one as its arguments. No inner `drover` is told where the server is.
NESTINGS = {
    "run": 'drover run -- "$@"',
    "map": 'printf "a\\nb\\n" | drover map -- "$@"',
    "submit": 'id=$(drover submit -- "$@") && drover wait $id >/dev/null && drover logs $id',
}


@pytest.fixture
def sandbox(sandbox):
    sandbox.env["PATH"] = f"{DROVER.parent}:{sandbox.env['PATH']}"
    return sandbox


def nest(*levels):
    return [word for level in levels for word in ("sh", "-c", NESTINGS[level], "sh")] + ["sh", "-c", "echo leaf", "sh"]


def check_nestings(server):
    for levels, leaves in (["run", "run"], 1), (["map", "map"], 4), (["submit", "map", "run"], 2):
        job = server.run(command(*nest(*levels)))
        assert job.state == COMPLETED, server.output(job.id, "STDERR")
        assert server.output(job.id) == b"leaf\n" * leaves
    assert all(len(job.attempts) == 1 and not job.HasField("diagnosis") for job in server.jobs())


def test_nested_jobs_finish_on_the_built_in_worker(sandbox):
    check_nestings(sandbox.server(slots=1))


def test_nested_jobs_finish_on_a_remote_worker_whose_jobs_have_a_submit_token(sandbox):
    token = sandbox.folder / "submit-token"
    token.write_text("the-submit-token-0123456789")
    server = master(sandbox, listen="127.0.0.1:0", submit_token_file=str(token))
    sandbox.env["DROVER_TOKEN_FILE"] = str(token)
    RemoteWorker(sandbox, "w", [server], masters=[server.logged_address("listening")], slots=1,
                 token_file=str(server.data / "token"), pass_env=["DROVER_TOKEN_FILE"])
    check_nestings(server)


def test_a_task_and_a_job_from_the_cli_find_their_server(sandbox):
    server = sandbox.server('[tasks.outer]\ncommand = ["drover", "run", "--", "echo", "inner"]\n', slots=1)
    assert server.output(server.run(task("outer")).id) == b"inner\n"
    assert server.cli("run", "--", *nest("run")).stdout == b"leaf\n"


@pytest.mark.parametrize("worker", ["built in", "remote"])
def test_why_names_the_inner_jobs_also_after_a_crash_of_the_server(sandbox, gate, worker):
    server = master(sandbox, slots=int(worker == "built in"))
    if worker == "remote":
        RemoteWorker(sandbox, "w", [server], slots=1)
    outer = server.submit(shell('printf "a\\nb\\n" | drover map -- "$@"', *gate.argv("echo")))
    for _ in range(2):
        eventually(lambda: server.job(outer).awaited_job_ids == [outer + 1, outer + 2])
        assert f"jobs {outer + 1} and {outer + 2}" in server.cli("why", outer).stdout.decode()
        server.until(outer + 1, STARTED)
        server.crash()
        server.start()
    gate.open()
    assert server.wait([outer]) == [COMPLETED]
    assert sorted(server.output(outer).split()) == [b"a", b"b"]


def test_nested_jobs_share_one_place_of_a_resource(sandbox):
    server = sandbox.server("[resources.db]\nlimit = 1\n", slots=1)
    run = ["run", "--resource", "db", "--"]
    assert server.cli(*run, "drover", *run, "echo", "inner").stdout == b"inner\n"


def test_nested_maps_that_keep_all_the_memory_become_stuck_and_go_on_when_one_is_cancelled(sandbox):
    server = sandbox.server('[queues.q]\nmemory = "1G"\nstall_after = "1s"\n', slots=4, memory="2G")
    # The loop stands for a client that reports while it waits, which is no progress.
    script = 'while sleep 0.1; do date +%N; done & printf "a\\nb\\n" | drover map --queue q -- echo; kill $!'
    outer = server.schedule([shell(script, queue="q")] * 2)
    eventually(lambda: all(job.state == STUCK and "deadlock" in job.diagnosis.summary
                           for job in map(server.job, outer)))
    assert "the waiting jobs 1, 2" in " ".join(server.cli("why", outer[0]).stdout.decode().split())
    server.cli("cancel", outer[1])
    eventually(lambda: server.job(outer[0]).state == COMPLETED)


def test_a_client_that_sends_no_header_is_known_by_its_process(sandbox):
    server = sandbox.server(slots=1)
    script = textwrap.dedent(f"""
        import grpc
        from api import WorkManagerStub, messages
        drover = WorkManagerStub(grpc.insecure_channel("{server.address}"))
        ids = drover.Schedule(messages.ScheduleRequest(jobs=[{{"command": {{"argv": ["true"]}}}}] * 2)).job_ids
        print(drover.WaitForAll(messages.WaitForAllRequest(job_ids=ids)).all_finished)""")
    # Only the script's parent has the variable.
    job = server.run(shell('env -u DROVER_CALLER "$@"; exit', sys.executable, "-B", "-c", script,
                           env={"PYTHONPATH": str(ROOT / "tests/e2e")}))
    assert server.output(job.id) == b"True\n", server.output(job.id, "STDERR")


def test_a_job_that_has_cleared_its_environment_still_lends(sandbox):
    server = sandbox.server(slots=1)
    inner = [DROVER, "--server", server.address, "run", "--", "/bin/echo", "inner"]
    assert server.cli("run", "--", "env", "-i", *inner).stdout == b"inner\n"
