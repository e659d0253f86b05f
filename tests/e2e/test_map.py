"""drover map, as users of xargs and GNU parallel expect it."""

import json
import subprocess

from api import CANCELLED, COMPLETED, FAILED, STARTED
from harness import DROVER, PATIENCE, eventually, json_lines, task

NAMES = ["two words.tif", "it's \"so\".tif", "café à 日本.tif", "$(touch no) `touch no`; *.tif", "-rf \\n.tif"]


def lines(items):
    return "".join(f"{item}\n" for item in items).encode()


def test_awkward_names_arrive_unchanged_by_every_route(sandbox, server):
    paths = [f"in box/{name}" for name in NAMES]
    expected = lines(f"{number}|{path}|{path[:-4]}|{name}|in box|{name[:-4]}"
                     for number, (path, name) in enumerate(zip(paths, NAMES), 1))
    plain = ["--", "printf", "%s\\n", "{#}|{}|{.}|{/}|{//}|{/.}"]
    scripted = ["--shell", "--", "printf '%s\\n' {#}\\|{}\"|{.}|\"'{/}|{//}|'{/.}"]
    windows = b"\xef\xbb\xbf\r\n" + "\r\n\r\n".join(paths).encode()
    for command in plain, scripted:
        for input in lines(paths), windows:
            assert server.cli("map", "-k", *command, input=input).stdout == expected
        assert server.cli("map", "-k0", *command, input="\0".join(paths).encode() + b"\0").stdout == expected
        assert server.cli("map", "-k", *command, ":::", *paths, input=b"unread\n").stdout == expected
    assert not (sandbox.folder / "no").exists()


def test_the_item_is_appended_and_under_0_may_hold_any_byte(server):
    items = [b"line\nbreak\r", b"caf\xe9", b" ", b""]
    for command in ["--", "printf", "<%s>"], ["--shell", "--", "printf '<%s>'"]:
        result = server.cli("map", "-0", "-k", *command, input=b"".join(item + b"\0" for item in items))
        assert result.stdout == b"".join(b"<%s>" % item for item in items)
    assert server.cli("map", "-k", "--task", "echo", ":::", "a", "b").stdout == b"ab"


def test_bad_input_is_named_by_its_place_and_the_jobs_before_it_finish(server):
    result = server.cli("map", "--", "echo", input=b"a\n\nb\0c\nd\n", status=2)
    assert result.stdout == b"a\n" and b"line 3: contains a NUL byte" in result.stderr and b"-0" in result.stderr
    assert b"line 1: the input is UTF-16" in server.cli("map", "--", "echo", input="a\n".encode("utf-16"), status=2).stderr
    assert b"argument 2 (bad)" in server.cli("map", "--", "test", "good", "=", ":::", "good", "bad", status=1).stderr
    assert b"item 1 (bad)" in server.cli("map", "-0", "--", "test", "good", "=", input=b"bad\0", status=1).stderr
    for misuse in (["--detach", "-j2", "--", "echo"], ["-0", "--", "echo", ":::", "a"], ["--", ":::", "a"],
                   ["--", "echo", ":::", "a", ":::", "b"], ["-j", "many", "--", "echo"]):
        server.cli("map", *misuse, status=2)
    assert len(server.jobs()) == 4


def test_dry_run_needs_no_server_and_prints_what_a_shell_would_run(sandbox):
    def dry_run(*arguments):
        return sandbox.run(DROVER, "map", "--dry-run", *arguments, input=lines(NAMES)).stdout

    assert dry_run("--", "mv", "{}", "{.}.bak").startswith(b"mv 'two words.tif' 'two words.bak'\n")
    for command in ["--", "printf", "%s\\n"], ["--shell", "--", "printf '%s\\n' \"{}\" | cat"], ["--shell", "--", ": # it's\ncat <<E\n{}\nE"]:
        assert sandbox.run("sh", input=dry_run(*command)).stdout == lines(NAMES)
    assert [job["task"]["args"] for job in json_lines(dry_run("--json", "--task", "ocr"))] == [[name] for name in NAMES]
    sandbox.run(DROVER, "map", "--dry-run", "--timeout", "soon", "--", "echo", status=2)


def test_j_limits_the_jobs_at_once_and_says_when_the_slots_are_fewer(server, gate):
    cursor = server.cursor()
    mapping = server.cli_in_background("map", "-j2", "--", *gate.argv("echo"), ":::", *range(12))
    eventually(lambda: len(server.jobs(states=[STARTED])) == 2)
    gate.open()
    assert mapping.wait(PATIENCE) == 0
    running = most = 0
    for event in server.events_since(cursor):
        running += {STARTED: 1, COMPLETED: -1}.get(event.state, 0)
        most = max(most, running)
    assert most == 2 and len(mapping.out.read_text().split()) == 12
    assert "slots" not in mapping.err.read_text()
    assert b"-j 9 is more than the server's 4 slots" in server.cli("map", "-j", 9, "--", "true", ":::", 1).stderr


def test_a_stuck_job_gives_up_its_place_under_j(server, gate):
    mapping = server.cli_in_background(
        "map", "-j1", "--stall-after", "200ms", "--", "flock", "--shared", "{}", "echo", "{}", ":::", "gate", "free")
    eventually(lambda: mapping.out.read_text() == "free\n")
    gate.open()
    assert mapping.wait(PATIENCE) == 0


def test_k_holds_output_back_for_an_earlier_job(server, gate):
    command = ["--", "flock", "--shared", "{}", "echo", "{}", ":::", "a", "gate", "b", "c"]
    mapping = server.cli_in_background("map", "-k", *command)
    eventually(lambda: len(server.jobs(states=[COMPLETED])) == 3 and mapping.out.read_text() == "a\n")
    gate.open()
    assert mapping.wait(PATIENCE) == 0
    assert mapping.out.read_text() == "a\ngate\nb\nc\n"


def test_halt_on_failure_starts_nothing_more_and_lets_running_jobs_finish(sandbox, gate):
    server = sandbox.server(slots=2)
    script = f"case {{}} in slow) flock --shared {gate.path} true;; bad) exit 1;; esac; echo {{}}"
    mapping = server.cli_in_background("map", "--halt-on-failure", "--shell", "--", script, ":::", "slow", "bad", *range(50))
    eventually(lambda: "halting" in mapping.err.read_text())
    gate.open()
    assert mapping.wait(PATIENCE) == 1
    assert mapping.out.read_text() == "slow\n"
    assert "1 completed, 1 failed" in mapping.err.read_text().splitlines()[-1]
    assert len(server.jobs()) == 2


def test_halting_cancels_its_waiting_jobs_and_no_others(server, gate):
    other = server.submit(task("noop", delay=3600))
    mapping = server.cli_in_background("map", "--halt-on-failure", "--delay", "1h", "--", "true", ":::", *range(9))
    first, *_ = eventually(lambda: len(jobs := server.jobs()) == 5 and jobs[1:])
    server.call("Cancel", job_ids=[first.id])
    assert mapping.wait(PATIENCE) == 1
    assert [job.state == CANCELLED for job in server.jobs()] == [False, True, True, True, True]
    assert server.jobs()[0].id == other


def test_endless_input_is_read_as_it_is_needed(sandbox, server):
    endless = sandbox.on_exit.enter_context(subprocess.Popen(["seq", "inf"], stdout=subprocess.PIPE))
    sandbox.on_exit.callback(endless.kill)
    mapping = server.cli_in_background(
        "map", "-j1", "--halt-on-failure", "--shell", "--", "echo $(({} * 2)); test {} -lt 3", stdin=endless.stdout)
    assert mapping.wait(PATIENCE) == 1
    assert mapping.out.read_text() == "2\n4\n6\n"
    assert [job.state for job in server.jobs()] == [COMPLETED, COMPLETED, FAILED]


def test_json_lines_saved_on_windows_give_the_same_jobs(server):
    jobs = [json.dumps({"task": {"name": "echo", "args": [name]}}, ensure_ascii=False) for name in NAMES]
    windows = b"\xef\xbb\xbf" + "\r\n\r\n".join(jobs).encode()
    clean, saved = (server.cli_json("submit", "--file", "-", input=input) for input in (lines(jobs), windows))
    assert [job["spec"] for job in saved] == [job["spec"] for job in clean]
    assert [job["spec"]["task"]["args"] for job in saved] == [[name] for name in NAMES]
