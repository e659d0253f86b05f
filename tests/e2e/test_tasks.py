"""Named tasks and the configuration file."""

import signal

from api import COMPLETED, ROOT, STARTED, Failure, Job
from harness import DROVERD, command, eventually, refused, spec, task


def says(word):
    return f'[tasks.say]\ncommand = ["echo", "{word}"]\n'


def test_a_task_brings_its_command_environment_queue_resources_and_policy(sandbox):
    (sandbox.folder / "work").mkdir()
    server = sandbox.server('''
        [tasks.greet]
        command = ["sh", "-c", 'echo "$GREETING $1 in $PWD"; cat; sleep 1000', "sh", "<{1}>"]
        env = { GREETING = "hello" }
        cwd = "work"
        queue = "greetings"
        resources = ["voice"]
        timeout = "2s"
        [resources.voice]
        limit = 1
        ''')
    first, second = server.schedule([task("greet", "you", payload=b"payload")] * 2)
    assert server.job(second).waiting_for == Job.RESOURCE
    assert [job.id for job in server.jobs(queue="greetings")] == [first, second]
    assert server.finished(first).failure.reason == Failure.TIMED_OUT
    assert server.output(first).decode() == f"hello <you> in {sandbox.folder}/work\npayload"


def test_an_argument_is_data(sandbox):
    server = sandbox.server('[tasks.lines]\ncommand = ["printf", "[%s]", "{args}"]\n')
    words = [b"a b", b"$(echo no)", b"; echo no", b"*", b"{1}", b"{args}", b"", b"'\"\n", b"caf\xe9"]
    assert server.cli("run", "--task", "lines", "--", *words).stdout == b"".join(b"[%s]" % word for word in words)


def test_a_file_called_rf_is_not_taken_for_an_option(sandbox):
    folder = sandbox.folder / "work"
    (folder / "keep").mkdir(parents=True)
    (folder / "-rf").touch()
    server = sandbox.server('[tasks.remove]\ncommand = ["rm", "{args}"]\ncwd = "work"\n')
    server.run(task("remove", "-rf", "keep"))
    assert [path.name for path in folder.iterdir()] == ["keep"]


def test_the_wrong_number_of_arguments_is_refused(sandbox):
    server = sandbox.server('[tasks.copy]\ncommand = ["cp", "{1}", "{2}"]\n')
    with refused("INVALID_ARGUMENT", "jobs[1].task.args"):
        server.schedule([task("copy", "a", "b"), task("copy", "a")])
    server.cli("submit", "--task", "copy", "--", "a", "b", "c", status=2)
    assert not server.jobs()


def test_without_allow_commands_only_named_tasks_run(sandbox):
    server = sandbox.server(says("yes"), allow_commands=False)
    with refused("PERMISSION_DENIED", "jobs[1]", "allow_commands"):
        server.schedule([task("say"), command("true")])
    with refused("PERMISSION_DENIED"):
        server.schedule([spec()], defaults=command("true"))
    server.cli("run", "--", "true", status=77)
    assert server.cli("run", "--task", "say").stdout == b"yes\n"


def test_check_passes_a_good_file_and_starts_nothing(sandbox):
    sandbox.run(DROVERD, "--config", ROOT / "examples/demo/drover.toml", "--check")
    assert not (sandbox.folder / ".local").exists()


def test_check_gives_the_line_of_a_mistake(sandbox):
    for text, phrase in [
            ("slotz = 2", "slotz"),
            ('slots = "many"', "slots"),
            ("slots = = 2", ""),
            ('[defaults]\nstall_after = "soon"', "stall_after"),
            ('[queues.q]\ntimeout = "-1s"', "timeout"),
            ("[resources.db]\nlimit = -1", "limit"),
            ('[tasks.t]\ncommand = ["true"]\nstal_after = "1s"', "stal_after"),
            ("[tasks.t]\ncommand = []", "command"),
            ('[tasks.t]\ncommand = ["{1}"]', "program"),
            ('[tasks.t]\ncommand = ["python3", "-c", "print({1})"]', "as code")]:
        (sandbox.folder / "bad.toml").write_text(f"# A comment.\n\n{text}\n")
        line = 3 + text.count("\n")
        for check in ["--check"], []:
            refusal = sandbox.run(DROVERD, "--config", "bad.toml", *check, status=2).stderr.decode()
            assert f"bad.toml:{line}" in refusal and phrase in refusal, text
    assert b"missing.toml" in sandbox.run(DROVERD, "--config", "missing.toml", "--check", status=2).stderr


def test_sighup_applies_a_good_file_and_keeps_the_old_one_over_a_bad(sandbox, gate):
    server = sandbox.server(says("old"))
    running, orphan = server.schedule([gate.job(), task("added")])
    server.until(running, STARTED)

    server.configure(says("new") + '[tasks.added]\ncommand = ["true"]\n', slots=2)
    server.process.send_signal(signal.SIGHUP)
    assert server.wait([orphan]) == [COMPLETED]
    assert server.cli("run", "--task", "say").stdout == b"new\n"
    eventually(lambda: server.worker().size == 2)

    server.configure(says("broken") + "mistake = 1\n", slots=3)
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: "mistake" in str(server.log()))
    assert server.cli("run", "--task", "say").stdout == b"new\n"
    assert server.worker().size == 2

    gate.open()
    assert len(server.finished(running).attempts) == 1


def test_sighup_raises_a_limit_for_jobs_that_already_wait(sandbox, gate):
    server = sandbox.server("[resources.db]\nlimit = 1\n")
    _, waiting = server.schedule([gate.job(resources=["db"]), task("noop", resources=["db"])])
    assert server.job(waiting).waiting_for == Job.RESOURCE
    server.configure("[resources.db]\nlimit = 2\n")
    server.process.send_signal(signal.SIGHUP)
    assert server.wait([waiting]) == [COMPLETED]
