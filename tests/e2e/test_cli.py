"""The drover command against a real server, in pipes and in a terminal."""

import json
import shlex
import signal
import subprocess

import pytest

from api import CANCELLED, COMPLETED, STARTED, STUCK
from harness import DROVER, PATIENCE, command, eventually, json_lines, shell, task
from scenery import Terminal

SUBCOMMANDS = {
    "submit": ["--", "true"], "run": ["--", "true"], "map": ["--", "true"], "wait": [1], "show": [1], "list": [],
    "logs": [1], "watch": [], "why": [1], "top": [], "cancel": [1], "reschedule": [1], "workers": [],
    "queues": [], "feeds": [], "pause": ["q"], "resume": ["q"], "resources": [], "release": ["nfs"], "bench": []}


def lines(items):
    return "".join(f"{item}\n" for item in items).encode()


def running_jobs(server, count):
    return eventually(lambda: len(jobs := server.jobs(states=[STARTED])) == count and [job.id for job in jobs])


def test_every_subcommand_has_help_knows_misuse_and_says_how_to_start_a_server(sandbox):
    overview = sandbox.run(DROVER, "--help").stdout.decode()
    for name, arguments in SUBCOMMANDS.items():
        assert name in overview
        assert f"drover {name}" in sandbox.run(DROVER, name, "--help").stdout.decode()
        assert b"--frobnicate" in sandbox.run(DROVER, name, "--frobnicate", *arguments, status=2).stderr
        assert b"droverd" in sandbox.run(DROVER, name, *arguments, input=b"item\n", status=69).stderr


def test_misuse_exits_2_and_names_the_mistake(server):
    for arguments, phrase in [
            (["submit", "--timeout", "soon", "--", "true"], "--timeout"), (["show", "x"], "x"),
            (["submit", "--queue", "a\nb", "--", "true"], "queue"), (["list", "--state", "asleep"], "asleep"),
            (["cancel"], "--all"),
            *(([name, 987], "987") for name in ("show", "wait", "logs", "watch", "why", "cancel", "reschedule"))]:
        assert phrase in server.cli(*arguments, status=2).stderr.decode()
    assert not server.jobs()


def test_a_job_from_submit_to_reschedule(server):
    id = int(server.cli("submit", "--queue", "q", "--label", "k=v", "--shell", "--", "echo out; echo err >&2").stdout)
    assert server.cli("wait", id).stdout == b"%d COMPLETED\n" % id
    logs = server.cli("logs", id)
    assert (logs.stdout, logs.stderr) == (b"out\n", b"err\n")
    assert [line.split()[3] for line in server.cli("watch", id).stdout.splitlines()] == [
        b"ACCEPTED", b"STARTED", b"COMPLETED"]
    assert b"k=v" in server.cli("show", id).stdout
    assert b"echo out" in server.cli("list", "--state", "completed", "--queue", "q", "--label", "k=v").stdout
    assert server.cli("list", "--state", "failed").stdout == b""
    assert server.cli("reschedule", id).stdout == b"rescheduled 1 job\n"
    assert len(server.finished(id).attempts) == 2


def test_a_paused_queue_shows_wherever_its_jobs_are_looked_at(sandbox):
    server = sandbox.server("[queues.ocr]\nlimit = 2\n")
    assert server.cli("pause", "ocr").stdout == b"paused ocr: 0 waiting, 0 running\n"
    id = int(server.cli("submit", "--queue", "ocr", "--", "true").stdout)
    for name in "show", "why":
        assert b"the queue ocr to be resumed" in server.cli(name, id).stdout
    assert b"queue ocr is PAUSED; 1 waiting" in server.cli("top").stdout
    assert b"PAUSED" in server.cli("queues").stdout
    assert [(q["name"], q["paused"], q["limit"]) for q in server.cli_json("queues")] == [("ocr", True, 2)]
    server.cli("resume", "ocr")
    server.cli("wait", id)


def test_a_pipeline_fails_with_its_cause_and_is_revived_by_a_filter(sandbox, server, gate):
    pages = server.cli("map", "--detach", "--label", "batch=7", "--", *gate.argv("cat"), ":::", "gate", "late").stdout
    join = int(server.cli("submit", "--after", pages, "--", "true").stdout)
    assert b"after 1, 2" in b" ".join(server.cli("show", join).stdout.split())
    assert server.cli_json("why", join)[0]["job"]["waiting_for"] == "DEPENDENCY"
    gate.open()
    assert b"job 2" in server.cli("wait", 1, join, status=1).stderr
    (sandbox.folder / "late").touch()
    assert server.cli("reschedule", "--state", "failed", "--label", "batch=7").stdout == b"rescheduled 2 jobs\n"
    server.cli("wait", join)
    assert b"987" in server.cli("submit", "--after", 987, "--", "true", status=2).stderr


def test_a_unique_key_gives_the_job_that_has_it(server, gate):
    arguments = ["--unique-key", "ocr a", "--", *gate.argv("echo", "first")]
    first = server.cli("submit", *arguments).stdout
    again = server.cli("submit", *arguments)
    assert again.stdout == first and b"unique key" in again.stderr
    mapped = server.cli("map", "--detach", "--unique-key", "ocr {.}", "--", "true", ":::", "b.tif", "a.tif").stdout
    assert mapped == b"2\n" + first
    server.cli("map", "--unique-key", "ocr {.}", "--", "true", ":::", "a.tif", status=2)

    quitter, follower = (server.cli_in_background("run", *arguments) for _ in range(2))
    eventually(lambda: all("following" in process.err.read_text() for process in (quitter, follower)))
    quitter.send_signal(signal.SIGINT)
    quitter.wait(PATIENCE)
    gate.open()
    assert follower.wait(PATIENCE) == 0 and follower.out.read_text() == "first\n"


def test_run_at_without_an_offset_is_in_the_callers_zone(server):
    (job,) = server.cli_json("submit", "--run-at", "2090-01-31 18:00", "--", "true", env={"TZ": "Asia/Tokyo"})
    assert (job["spec"]["run_at"], job["waiting_for"]) == ("2090-01-31T09:00:00Z", "TIME")


def test_json_is_the_apis_messages_a_line_each(server):
    (job,) = server.cli_json("submit", "--priority", 5, "--timeout", "1h30m", "--", "echo", "hi")
    assert (job["spec"]["priority"], job["spec"]["timeout"]) == (5, "5400s")
    for arguments in ["wait", job["id"]], ["show", job["id"]], ["list"]:
        (shown,) = server.cli_json(*arguments)
        assert (shown["id"], shown["state"], shown["result"]["exit_code"]) == (job["id"], "COMPLETED", 0)
        assert shown["waiting_detail"] == ""
    assert [event["state"] for event in server.cli_json("watch", job["id"])] == ["ACCEPTED", "STARTED", "COMPLETED"]
    assert [piece["data"] for piece in server.cli_json("logs", job["id"])] == ["aGkK"]
    assert server.cli_json("run", "--", "sh", "-c", "echo noise; exit 4", status=4)[0]["state"] == "FAILED"
    assert [e["state"] for e in server.cli_json("map", "--", "echo", input=lines("ab"))] == ["COMPLETED"] * 2
    assert server.cli_json("cancel", "--all") == [{"count": "0", "job_ids": []}]
    assert server.cli_json("workers")[0]["health"] == "HEALTHY"


def test_run_exits_as_its_command_does(server):
    result = server.cli("run", "--shell", "--", "echo out; echo err >&2; exit 42", status=42)
    assert (result.stdout, result.stderr) == (b"out\n", b"err\n")
    server.cli("run", "--shell", "--", "kill -TERM $$", status=128 + signal.SIGTERM)
    server.cli("run", "--timeout", "100ms", "--", "sleep", 1000, status=124)
    assert b"no-such-program" in server.cli("run", "--", "no-such-program", status=127).stderr
    killed = server.cli("run", "--stall-after", "200ms", "--on-stuck", "kill", "--", "sleep", 1000, status=None)
    assert killed.returncode != 0 and b"STUCK" in killed.stderr and b"sleep (pid" in killed.stderr


def test_a_command_runs_in_the_callers_folder_and_environment(sandbox, server):
    def run(*options):
        script = 'echo "$PWD ${MINE-} ${EXTRA-}"'
        return server.cli("run", *options, "--shell", "--", script, env={"MINE": "hush"}).stdout.decode().split()

    assert run() == [str(sandbox.folder), "hush"]
    assert run("--clean-env", "--env", "EXTRA=x", "--cwd", "tmp") == [str(sandbox.folder / "tmp"), "x"]
    assert b"hush" not in server.cli("--json", "list").stdout


def test_run_delivers_every_byte_or_says_that_it_did_not(sandbox, server):
    assert server.cli("run", "--", "seq", 1_000_000).stdout == sandbox.run("seq", 1_000_000).stdout
    for arguments in ["run", "--", "seq", 4_000_000], ["map", "--", "seq"]:
        result = server.cli(*arguments, input=b"4000000\n", status=None)
        if result.returncode == 0:
            assert result.stdout == sandbox.run("seq", 4_000_000).stdout
        else:
            assert result.returncode == 1 and b"incomplete" in result.stderr
    sandbox.run("sh", "-c", '"$@" >/dev/full', "sh", DROVER, "--server", server.address, "run", "--", "echo", status=1)


def test_wait_exit_statuses(server, gate):
    good, bad, hung = server.schedule([command("true"), command("false"), gate.job(stall_after=0.2)])
    server.cli("wait", good)
    assert b"FAILED" in server.cli("wait", good, bad, status=1).stderr
    assert server.cli("wait", "--any", hung, good).stdout == b"%d COMPLETED\n" % good
    assert str(gate.path) in server.cli("wait", "--return-on-stuck", good, hung, status=3).stderr.decode()
    server.cli("wait", "--timeout", "50ms", hung, status=124)

    patient = server.cli_in_background("wait", hung)
    eventually(lambda: str(gate.path) in patient.err.read_text())
    assert server.cli("cancel", hung).stdout == b"cancelled 1 job\n"
    assert patient.wait(PATIENCE) == 1


def test_map_runs_a_job_a_line_and_keeps_each_output_whole(server):
    items = ["plain", "two words", "$(echo no)", "'", *range(40)]
    result = server.cli("map", "--shell", "--", 'printf "<"; sleep 0.01; printf "%s>\\n" {}', input=lines(items))
    assert sorted(result.stdout.decode().splitlines()) == sorted(f"<{item}>" for item in items)
    assert b"44 completed" in result.stderr and b"\r" not in result.stderr
    assert b"line 2 (bad)" in server.cli("map", "--", "test", "good", "=", input=b"good\nbad\n", status=1).stderr
    ids = server.cli("map", "--detach", "--task", "noop", input=lines(range(2500))).stdout
    assert server.cli("wait", "-", input=ids).stdout.count(b"COMPLETED") == 2500


def test_map_reports_a_stuck_job_and_goes_on(sandbox, server, gate):
    arguments = ["--stall-after", "200ms", "--", "flock", "--shared", "{}", "echo", "{}"]
    server.cli("map", "--return-on-stuck", *arguments, input=b"gate\n", status=3)
    process = server.cli_in_background("map", *arguments, stdin=subprocess.PIPE)
    with process.stdin:
        process.stdin.write(b"gate\nfree\n")
    eventually(lambda: str(gate.path) in process.err.read_text() and process.out.read_text() == "free\n")
    gate.open()
    assert process.wait(PATIENCE) == 0
    assert process.out.read_text() == "free\ngate\n"


def test_submit_takes_a_file_whole_or_not_at_all(sandbox, server):
    good = json.dumps({"command": {"argv": ["echo", "hi"]}, "stall_after": "30s"})
    for bad in '{"command": {"argv": [""]}}', '{"comand": {}}', "{":
        refusal = server.cli("submit", "--file", "-", input=lines([good, "", bad]), status=2)
        assert b"line 3" in refusal.stderr
    assert not server.jobs()
    (sandbox.folder / "jobs.jsonl").write_bytes(lines([good] * 3))
    ids = [int(id) for id in server.cli("submit", "--file", "jobs.jsonl").stdout.split()]
    assert server.wait(ids) == [COMPLETED] * 3


@pytest.mark.parametrize("subcommand, count", [("run", 1), ("map", 4)])
def test_ctrl_c_cancels_the_attached_jobs_and_no_others(sandbox, server, gate, subcommand, count):
    other = server.submit(task("noop", delay=3600))
    (sandbox.folder / "items").write_bytes(lines(range(10)))
    with (sandbox.folder / "items").open() as items:
        process = server.cli_in_background(subcommand, "--", *gate.argv(), stdin=items)
    running_jobs(server, count)
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE) in (128 + signal.SIGINT, -signal.SIGINT)
    assert set(server.wait([job.id for job in server.jobs() if job.id != other])) == {CANCELLED}
    assert server.job(other).state != CANCELLED


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_attached_commands_ride_out_a_restart(server, gate, end):
    run = server.cli_in_background("run", "--", *gate.argv("echo", "ran"))
    (id,) = running_jobs(server, 1)
    mapping = server.cli_in_background("map", "--", *gate.argv("echo"), stdin=subprocess.PIPE)
    mapping.stdin.write(b"before\n"), mapping.stdin.flush()
    running_jobs(server, 2)
    hung = server.submit(task("sleep", "1h", stall_after=0.1))
    watch = server.cli_in_background("--json", "watch", id)
    wait = server.cli_in_background("wait", id, hung)
    eventually(lambda: "STARTED" in watch.out.read_text() and "STUCK" in wait.err.read_text())

    getattr(server, end)()
    with mapping.stdin:
        mapping.stdin.write(b"during\n")
    gate.open()
    server.start()
    assert [process.wait(PATIENCE) for process in (run, mapping, watch, wait)] == [0, 0, 0, 1]
    assert sorted(mapping.out.read_text().split()) == ["before", "during"]
    assert run.out.read_text() == "ran\n"
    assert wait.out.read_text() == f"{id} COMPLETED\n{hung} FAILED\n"
    assert [event["state"] for event in json_lines(watch.out.read_text())] == [
        "ACCEPTED", "STARTED", "ACCEPTED", "STARTED", "COMPLETED"]
    assert len(server.jobs()) == 4


def test_logs_follow_shows_output_as_it_comes(server, gate):
    id = server.submit(shell('echo early; "$@"', *gate.argv("echo", "late")))
    logs = server.cli_in_background("logs", "-f", id)
    eventually(lambda: logs.out.read_text() == "early\n")
    gate.open()
    assert logs.wait(PATIENCE) == 0
    assert logs.out.read_text() == "early\nlate\n"


def in_shell(server, *arguments):
    return shlex.join(map(str, [DROVER, "--server", server.address, *arguments]))


def test_top_fits_a_narrow_terminal_with_stuck_jobs_first(sandbox, gate):
    server = sandbox.server('[resources.nfs]\nprobe_after = "1h"\n', slots=2)
    terminal = Terminal(sandbox, "echo before; " + in_shell(server, "top"), columns=40, rows=30)
    terminal.showing("0 stuck, 0/2 slots busy")

    server.submit(gate.job("echo", "日本語" * 30, queue="wide"))
    stuck = server.schedule([gate.job(stall_after=0.2, resources=["nfs"], queue="scans")] * 2)
    screen = terminal.showing("2 stuck, 1/2 slots busy, 2 in limbo", "nfs is QUARANTINED", "scans", "SLOT")
    assert len(screen) <= 31 and max(map(len, screen)) <= 40, screen
    places = [next(i for i, line in enumerate(screen) if phrase in line)
              for phrase in (f"STUCK {stuck[0]}", "QUARANTINED", "QUEUE", "SLOT")]
    assert places == sorted(places)

    terminal.resize(20, 8)
    eventually(lambda: len(screen := terminal.lines()) <= 9 and max(map(len, screen)) <= 20
               and any(line.startswith("STUCK") for line in screen))
    gate.open()
    terminal.showing("0 stuck")
    terminal.press("q")
    assert "stuck" not in " ".join(terminal.showing("before", "exit 0"))


def test_top_prints_one_snapshot_into_a_pipe(server, gate):
    server.until(server.submit(gate.job(stall_after=0.2)), STUCK)
    snapshot = server.cli("top").stdout.decode()
    assert snapshot.startswith("1 stuck") and "\x1b" not in snapshot


def test_maps_progress_bar_stays_on_one_line_of_a_narrow_terminal(sandbox, server, gate):
    mapping = in_shell(server, "map", "--stall-after", "300ms", "--", "flock", "--shared", "{}", "echo", "did", "{}")
    terminal = Terminal(sandbox, f"printf '%s\\n' a b gate c | {mapping}", columns=36, rows=24)
    screen = terminal.showing("] 3/4 1 stuck")
    assert [line for line in screen if "/4" in line] == screen[-1:]
    assert screen[-1].startswith("[#") and len(screen[-1]) < 36
    gate.open()
    screen = terminal.showing("4 completed", "exit 0")
    assert not [line for line in screen if "/4" in line]
    assert sorted(line for line in screen if line.startswith("did")) == ["did a", "did b", "did c", "did gate"]
