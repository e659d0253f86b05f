"""What someone meets in a first hour with the two programs."""

import signal
import socket

import pytest

from api import ACCEPTED, STUCK
from harness import DROVER, DROVERD, MIB, PATIENCE, command, eventually


def test_a_command_that_comes_just_before_its_server_still_finds_it(sandbox, server):
    path = sandbox.folder / "early.sock"
    with socket.socket(socket.AF_UNIX) as not_yet:
        not_yet.bind(str(path))
        not_yet.listen()
        not_yet.settimeout(PATIENCE)
        run = sandbox.spawn(DROVER, "--server", f"unix:{path}", "run", "--", "echo", "hello")
        with not_yet.accept()[0]:
            path.unlink()
            path.symlink_to(server.data / "drover.sock")
    assert (run.wait(PATIENCE), run.out.read_text(), run.err.read_text()) == (0, "hello\n", "")


def test_help_is_a_subcommand_too(sandbox):
    for words in [], ["map"]:
        assert sandbox.run(DROVER, "help", *words).stdout == sandbox.run(DROVER, *words, "--help").stdout


def test_a_line_of_spaces_is_an_item_but_no_id_and_no_job(server):
    assert server.cli("map", "-k", "--", "printf", "<%s>", input=b"a\n \n\n\t\r\n").stdout == b"<a>< ><\t>"
    id = server.cli("submit", "--file", "-", input=b' \n{"task": {"name": "noop"}}\n\t\n').stdout.strip()
    assert server.cli("wait", "-", input=b" \n%s\n" % id).stdout == id + b" COMPLETED\n"


def test_standard_input_can_be_sent_with_the_job(server):
    data = bytes(range(256)) * 1000
    for work in ["--", "cat"], ["--shell", "--", "cat"], ["--task", "echo"]:
        assert server.cli("run", "--stdin", *work, input=data).stdout == data
    id = int(server.cli("submit", "--stdin", "--", "cat", input=data).stdout)
    assert server.finished(id).result.stdout_bytes == len(data)

    count = len(server.jobs())
    for size, phrase in (MIB + 1, b"the input is over"), (MIB, b"limit"):
        assert phrase in server.cli("submit", "--stdin", "--", "cat", input=bytes(size), status=2).stderr
    assert b"--stdin" in server.cli("submit", "--stdin", "--file", "-", status=2).stderr
    assert len(server.jobs()) == count


def test_wait_takes_a_filter(server, gate):
    done, failed = (server.run(command(name, queue=name)).id for name in ("true", "false"))
    held = server.submit(gate.job(queue="true"))
    assert server.cli("wait", "--queue", "false", status=1).stdout == b"%d FAILED\n" % failed
    assert server.cli("wait", "--queue", "true", "--timeout", "0", status=124).stdout.count(b"\n") == 2
    wait = server.cli_in_background("wait", "--queue", "true")
    gate.open()
    assert (wait.wait(PATIENCE), wait.out.read_text()) == (0, f"{done} COMPLETED\n{held} COMPLETED\n")
    assert server.cli("wait", "--all", status=1).stdout.count(b"\n") == 3
    assert b"misspelt" in server.cli("wait", "--queue", "misspelt", status=2).stderr
    for misuse in [], [done, "--all"]:
        assert b"either ids, or a filter" in server.cli("wait", *misuse, status=2).stderr


def test_a_wait_with_a_timeout_ends_though_the_server_is_frozen(server, gate):
    id = server.submit(gate.job(stall_after=0.1))
    server.until(id, STUCK)
    early = server.cli_in_background("wait", "--timeout", "8s", id)
    eventually(lambda: "STUCK" in early.err.read_text() or early.poll() is not None)
    server.process.send_signal(signal.SIGSTOP)
    late = server.cli_in_background("wait", "--timeout", "1s", id)
    assert early.wait(PATIENCE) == 124
    assert "the timeout passed" in early.err.read_text() and not early.out.read_text()
    assert late.wait(PATIENCE) == 69
    assert "no server answers" in late.err.read_text()


@pytest.mark.parametrize("text, flags, message", [
    ('tls_cert = "a"', [], "bad.toml:2: tls_cert needs tls_key"),
    ('tls_key = "a"', [], "bad.toml:2: tls_key needs tls_cert"),
    ('tls_client_ca = "a"', [], "bad.toml:2: tls_client_ca needs tls_cert and tls_key"),
    ('listen = "0.0.0.0:1"', [], "bad.toml:2: listen is not a loopback address"),
    ('listen = "127.0.0.1:1"', ["--listen", "0.0.0.0:1"], "--listen is not a loopback address")])
def test_check_gives_the_line_of_a_key_that_needs_another(sandbox, text, flags, message):
    (sandbox.folder / "bad.toml").write_text(f"slots = 1\n{text}\n")
    refusal = sandbox.run(DROVERD, "--config", "bad.toml", "--check", *flags, status=2).stderr.decode()
    assert message in refusal and ("bad.toml" in refusal) == (not flags)


def test_an_empty_queue_name_does_not_mean_every_queue(server):
    id = server.submit(command("true", delay=3600))
    for verb in "cancel", "reschedule", "wait", "list":
        assert b"--queue" in server.cli(verb, "--queue", "", "--state", "accepted", status=2).stderr
    assert server.job(id).state == ACCEPTED


@pytest.mark.parametrize("words", ["map -- echo", "submit --file -", "wait -"])
def test_a_closed_standard_input_is_an_error_and_no_hang(sandbox, server, words):
    said = sandbox.run("sh", "-c", f'exec "$0" --server "$1" {words} <&-', DROVER, server.address, status=2)
    assert b"cannot read the input" in said.stderr
