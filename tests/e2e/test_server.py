"""Starting droverd, who gets in, and what it tells an operator."""

import os
import shutil
import signal
import socket
import stat
import time
from pathlib import Path

import pytest

from api import COMPLETED, STARTED, STUCK
from harness import DROVER, DROVERD, PATIENCE, command, eventually, json_lines, task
from scenery import Gate, listener


def tcp_ports(pid):
    """The TCP ports on which a process listens."""
    sockets = {os.path.basename(os.path.realpath(link)) for link in Path(f"/proc/{pid}/fd").iterdir()}
    tables = Path(f"/proc/{pid}/net").glob("tcp*")
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    return {int(row[1].split(":")[1], 16) for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets}


def test_with_no_flags_the_two_find_each_other_on_a_private_socket(sandbox):
    one_cpu = min(os.sched_getaffinity(0))
    daemon = sandbox.spawn("taskset", "--cpu-list", one_cpu, DROVERD)
    eventually(lambda: sandbox.run(DROVER, "workers", status=None).returncode == 0)
    assert sandbox.run(DROVER, "run", "--", "echo", "hi").stdout == b"hi\n"
    (worker,) = json_lines(sandbox.run(DROVER, "workers", "--json").stdout)
    assert len(worker["slots"]) == 1

    data = sandbox.folder / ".local/state/drover"
    assert (data / "drover.sock").is_socket()
    assert stat.S_IMODE(data.stat().st_mode) == 0o700
    assert not tcp_ports(daemon.pid)
    daemon.terminate()
    assert daemon.wait(PATIENCE) == 0
    log = daemon.err.read_text()
    assert str(data / "drover.sock") in log and not log.startswith("{")


def test_a_second_server_on_the_same_folder_says_who_has_it(sandbox, server):
    refusal = sandbox.run(DROVERD, "--data-dir", server.data, status=1).stderr.decode()
    assert str(server.data) in refusal and str(server.process.pid) in refusal
    assert server.cli("run", "--", "echo", "still here").stdout == b"still here\n"


@pytest.mark.parametrize("flag, message", [("--listen", "listening"), ("--metrics-listen", "serving metrics")])
def test_a_second_server_on_the_same_port_says_who_has_it(sandbox, flag, message):
    server = sandbox.server(listen="127.0.0.1:0")
    address = server.logged_address(message)
    assert int(address.split(":")[1]) in tcp_ports(server.process.pid)
    refusal = sandbox.run(DROVERD, "--data-dir", "other", flag, address, status=1).stderr.decode()
    assert address in refusal and str(server.process.pid) in refusal


def test_probes_are_answered_over_ipv6(sandbox):
    if not Path("/proc/net/if_inet6").exists() or " lo\n" not in Path("/proc/net/if_inet6").read_text():
        pytest.skip("this machine has no IPv6")
    server = sandbox.server(metrics_listen="[::1]:0")
    (address,) = eventually(lambda: [line["address"] for line in server.log() if line["message"] == "serving metrics"])
    port = int(address.removeprefix("[::1]:"))
    with socket.create_connection(("::1", port)) as probe:
        probe.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
        assert probe.makefile("rb").read().endswith(b"\r\n\r\nok\n")


def test_a_port_that_another_program_has_is_refused(sandbox):
    address = "127.0.0.1:%d" % listener(sandbox).getsockname()[1]
    assert address in sandbox.run(DROVERD, "--listen", address, status=1).stderr.decode()


def test_a_bad_flag_is_misuse_and_is_named(sandbox):
    for flag, value in [("--slots", "-1"), ("--store", "floppy"), ("--lease", "soon"), ("--listen", "nonsense"),
                        ("--router", "none"), ("--frobnicate", "1")]:
        assert flag[2:] in sandbox.run(DROVERD, flag, value, status=2).stderr.decode()


def test_the_cli_takes_a_token_from_a_file_or_the_environment(sandbox):
    server = sandbox.server(listen="127.0.0.1:0")
    env = {"DROVER_SERVER": server.logged_address("listening"), "PRIVATE": "mine"}
    token = server.data / "token"
    assert b"token" in sandbox.run(DROVER, "list", env=env, status=77).stderr
    sandbox.run(DROVER, "list", env=env | {"DROVER_TOKEN": "wrong"}, status=77)
    sandbox.run(DROVER, "list", env=env | {"DROVER_TOKEN": token.read_text().strip()})
    seen = sandbox.run(DROVER, "--token-file", token, "run", "--", "env", env=env).stdout
    assert b"DROVER_JOB_ID" in seen and b"PRIVATE" not in seen


def test_an_empty_token_file_is_refused(sandbox):
    (sandbox.folder / "empty").write_text("\n")
    refusal = sandbox.run(DROVERD, "--listen", "127.0.0.1:0", "--token-file", "empty", status=None)
    assert refusal.returncode in (1, 2) and b"empty" in refusal.stderr


def test_plaintext_off_loopback_must_be_asked_for(sandbox):
    refusal = sandbox.run(DROVERD, "--listen", "0.0.0.0:0", status=None)
    assert refusal.returncode in (1, 2) and b"--allow-plaintext" in refusal.stderr


def test_metrics_tell_what_the_pool_is_doing(server, gate):
    server.wait(server.schedule([task("noop", queue="q")] * 3 + [command("false", queue="q")]))
    stuck, running, _ = server.schedule(
        [gate.job(stall_after=0.2, queue="q"), gate.job(queue="q"), task("unheard-of", queue="q")])
    server.until(stuck, STUCK), server.until(running, STARTED)
    expected = {
        'drover_slots{state="busy"}': 1, 'drover_slots{state="idle"}': 3,
        "drover_limbo_threads": 1, "drover_limbo_capacity": 64, "drover_slots_replaced_total": 1,
        'drover_jobs{queue="q",state="accepted"}': 1, 'drover_jobs{queue="q",state="started"}': 1,
        'drover_jobs{queue="q",state="stuck"}': 1, "drover_jobs_stuck_total": 1,
        'drover_jobs_finished_total{queue="q",state="completed"}': 3,
        'drover_jobs_finished_total{queue="q",state="failed"}': 1,
        'drover_workers{health="healthy"}': 1, "drover_resources_quarantined": 0}
    metrics = server.await_metrics(expected)
    eventually(lambda: server.metrics()["drover_oldest_running_seconds"] > 0)
    eventually(lambda: server.metrics()["drover_oldest_waiting_seconds"] > 0)
    now = time.time()
    eventually(lambda: server.metrics()["drover_watchdog_last_tick_timestamp_seconds"] > now)
    for subject in "wait", "run", "commit", "batch", "rpc":
        counts = [value for name, value in metrics.items() if subject in name and "_bucket{" in name]
        assert any(counts), f"no histogram of {subject} has a sample"

    gate.open()
    server.await_metrics({"drover_limbo_threads": 0, 'drover_slots{state="idle"}': 4,
                          'drover_jobs{queue="q",state="stuck"}': 0})


def test_metrics_pass_promtool_whatever_a_queue_is_called(sandbox, server, gate):
    if not shutil.which("promtool"):
        pytest.skip("promtool is not in PATH; ./dev test provides it")
    server.run(task("noop", queue='a"} 1 \\ é'))
    server.until(server.submit(gate.job(stall_after=0.2)), STUCK)
    text = eventually(lambda: "é" in (text := server.http("/metrics")[1]) and text)
    sandbox.run("promtool", "check", "metrics", input=text.encode())


def test_clients_cannot_grow_the_number_of_series_without_bound(server):
    def series_after(queues):
        server.wait(server.schedule([task("noop", queue=f"q{n}") for n in queues]))
        eventually(lambda: queues.stop == sum(
            n for name, n in server.metrics().items() if "jobs_finished_total" in name))
        return sum("queue=" in name for name in server.metrics())

    assert series_after(range(1500)) == series_after(range(1500, 3000))


def test_every_line_of_the_json_log_is_one_object(sandbox):
    server = sandbox.server(log_level="debug")
    gate = Gate(sandbox, 'odd"name\n\\')
    id = server.submit(gate.job(stall_after=0.2))
    summary = server.until(id, STUCK).diagnosis.summary
    log = server.process.err
    server.stop()
    lines = json_lines(log.read_bytes())
    assert all({"time", "level", "message"} <= line.keys() for line in lines)
    (stuck,) = [line for line in lines if line["message"] == "job stuck"]
    assert (stuck["job"], stuck["why"]) == (id, summary) and 'odd"name' in summary
    assert [line["state"] for line in lines if line["level"] == "debug" and "job" in line][:2] == ["ACCEPTED", "STARTED"]


def test_bench_counts_real_jobs(server):
    (figures,) = server.cli_json("bench", "--jobs", 500, "--batch", 100)
    assert figures["jobs"] == 500
    assert len(server.jobs(states=[COMPLETED])) >= 500


def test_a_reload_names_the_settings_that_need_a_restart(server):
    server.configure(lease="5m", slots=1, router="single")
    server.process.send_signal(signal.SIGHUP)
    assert eventually(lambda: [line["keys"] for line in server.log() if "keys" in line]) == ["lease, router"]
