"""What an operator is shown of many hangs at once, and of overdue jobs: in `top`, `why`, the log and the metrics."""

import re
import signal

from api import COMPLETED, STUCK
from harness import DROVERD, PATIENCE, command, eventually, json_lines, task
from scenery import Gate


def hidden_behind(gate, **fields):
    """A job whose arguments do not name the gate."""
    return command("sh", "-c", 'exec flock --shared "$GATE" true', env={"GATE": str(gate.path)}, **fields)


def test_top_and_the_log_have_one_entry_for_each_cause(sandbox):
    server = sandbox.server(slots=12, max_limbo=10)
    big, small = Gate(sandbox, "big"), Gate(sandbox, "small")
    # They all start before the first is stuck, so no quarantine holds one back.
    ids = server.schedule([hidden_behind(gate, stall_after=2) for gate in [small] * 3 + [big] * 9])
    for id in ids:
        server.until(id, STUCK)
    top = server.cli("top").stdout.decode()
    assert re.findall(r"^STUCK .*", top, re.M) == [
        f"STUCK 4 5 6 7 8 ...  9 jobs on the lock {big.path}", f"STUCK 1 2 3  3 jobs on the lock {small.path}"], top
    assert re.search(r"^LIMBO IS FULL on .* 2 of 12 now$", top, re.M), top

    log = server.process.err
    server.stop()
    entries = [(line["message"], line["cause"], line.get("count"))
               for line in json_lines(log.read_bytes()) if "cause" in line]
    assert sorted(entries) == [
        ("job stuck", f"the lock {big.path}", None), ("job stuck", f"the lock {small.path}", None),
        ("more jobs stuck", f"the lock {big.path}", 8), ("more jobs stuck", f"the lock {small.path}", 2)]


def test_run_map_and_wait_say_once_that_a_quarantine_holds_their_jobs(sandbox, gate):
    server = sandbox.server(slots=2)
    mapping = server.cli_in_background("map", "--stall-after", "300ms", "--", *gate.argv(), ":::", *range(30))
    eventually(lambda: re.search(r"automatic +QUARANTINED", server.cli("resources").stdout.decode()))
    clients = [mapping, server.cli_in_background("wait", "--all"), server.cli_in_background("run", "--", *gate.argv())]
    for client in clients:
        eventually(lambda: "counts such jobs" in client.err.read_text())
    assert re.search(r"is QUARANTINED .*\(automatic\)", server.cli("top").stdout.decode())
    gate.open()
    for client in clients:
        assert client.wait(PATIENCE) == 0
        names = re.findall(r"waiting for the resource (\S+), .*counts such jobs", client.err.read_text())
        assert len(names) == len(set(names))


def test_an_overdue_job_is_shown_and_is_stuck_only_with_auto(sandbox):
    server = sandbox.server('[queues.strict]\nstuck_after = "auto"\n')
    assert set(server.wait(server.schedule([task("sleep", "1ms")] * 30))) == {COMPLETED}
    overdue = server.submit(task("sleep", "1h"))
    by_queue = server.submit(task("sleep", "1h", queue="strict"))
    by_flag = int(server.cli("submit", "--stuck-after", "auto", "--task", "sleep", "--", "1h").stdout)
    for id in by_queue, by_flag:
        server.until(id, STUCK)
    eventually(lambda: server.job(overdue).estimate.overdue)
    assert server.metrics()["drover_jobs_overdue"] >= 1
    assert re.match(rf"job {overdue} has been running for \S+ and is overdue \(task sleep usually takes \S+\): ",
                    server.cli("why", overdue).stdout.decode())
    assert re.findall(r"^OVERDUE (.*?)  ", server.cli("top").stdout.decode(), re.M) == [str(overdue)]
    assert "OVERDUE" in server.cli("show", overdue).stdout.decode()


def test_the_server_takes_auto_for_stuck_after_and_names_it_in_an_error(sandbox):
    sandbox.run(DROVERD, "--check", "--stuck-after", "auto")
    assert b"or auto" in sandbox.run(DROVERD, "--check", "--stuck-after", "soon", status=2).stderr


def test_sizes_are_shown_warned_of_once_and_reloaded(sandbox, gate):
    server = sandbox.server(memory="2G", gpus=2)
    held = int(server.cli("submit", "--cpus", "1.5", "--memory", "1.5G", "--gpus", 1, "--", *gate.argv()).stdout)
    server.await_metrics({'drover_worker_cpus{kind="reserved"}': 1.5, 'drover_cluster_gpus{kind="reserved"}': 1,
                          'drover_slots{state="idle"}': 2})
    assert b"reserved: 1.5 of 4 CPUs, 1.5 GiB of 2 GiB of memory, 1 of 2 GPUs" in server.cli("workers").stdout
    assert b"1.5 CPUs, 1.5 GiB of memory, 1 GPU" in server.cli("show", held).stdout

    server.cli("pause", "large")
    two_batches = server.cli("map", "--detach", "--queue", "large", "--memory", "9G", "--", "true", input=b"a\n" * 1001)
    assert two_batches.stderr.count(b"no worker that is present") == 1

    run = server.cli_in_background("run", "--memory", "1G", "--", "true")
    eventually(lambda: "512 MiB of memory free" in run.err.read_text())
    server.configure(memory="3G")
    server.process.send_signal(signal.SIGHUP)
    assert run.wait(PATIENCE) == 0
