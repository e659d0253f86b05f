"""Finding a replica that works, and replacing a leader that does not."""

import os
import signal
import socket

import pytest

from api import COMPLETED
from fleet import Ledger, RemoteWorker, certify, with_hosts
from harness import DROVER, DROVERD, PATIENCE, eventually, task


def messages_of(server):
    return [line["message"] for line in server.log()]


@pytest.mark.parametrize("fault", ["frozen", "has lost the database"])
def test_every_address_of_a_name_is_tried(cluster, sandbox, gate, fault):
    named = with_hosts(sandbox, "drover.test", "127.0.0.2", "127.0.0.3")
    hosts = sandbox.run(*named, "getent", "ahosts", "drover.test").stdout.decode().splitlines()
    first_host, second_host = (line.split()[0] for line in hosts if "STREAM" in line)
    certify(sandbox, "ca")
    tls = certify(sandbox, "master", "ca", "drover.test") | {"tls_ca": "ca.pem", "tls_server_name": "drover.test"}
    proxy, ledger = cluster.proxy(), Ledger(sandbox)
    first = cluster.replica("first", port=proxy.port, listen=f"{first_host}:0", **tls)
    port = next(line["address"] for line in first.log() if line["message"] == "listening").split(":")[1]
    second = cluster.replica("second", listen=f"{second_host}:{port}", **tls)
    worker = RemoteWorker(sandbox, "w", [first], program=[*named, DROVERD], masters=[f"drover.test:{port}"],
                          token_file="token", tls_ca="ca.pem")
    cli = *named, DROVER, "--server", f"drover.test:{port}", "--token-file", "token", "--tls-ca", "ca.pem"
    id = first.submit(ledger.job("job", *gate.argv("echo", "after")))
    first.printed_pids(id)
    follow = sandbox.spawn(*cli, "logs", "--follow", id)
    eventually(follow.out.read_text)

    if fault == "frozen":
        first.process.send_signal(signal.SIGSTOP)
    else:
        proxy.fault = "partition"
    eventually(second.leads)
    assert sandbox.run(*cli, "show", id).stderr == b""
    assert sandbox.run(*cli, "run", "--", "echo", "new").stdout == b"new\n"
    gate.open()
    assert follow.wait(PATIENCE) == 0 and follow.out.read_text().endswith("\nafter\n")
    assert second.wait([id]) == [COMPLETED] and ledger.names("start") == ["job"]
    assert not worker.has_logged("the lease has run out")


def test_clients_use_a_proxy_and_replicas_do_not(cluster, sandbox):
    named = with_hosts(sandbox, "drover.test", "127.0.0.1")
    proxy = sandbox.on_exit.enter_context(socket.create_server(("127.0.0.1", 0)))
    proxy.settimeout(PATIENCE)
    sandbox.env["https_proxy"] = f"http://127.0.0.1:{proxy.getsockname()[1]}"
    leader = cluster.replica("leader")
    address = leader.logged_address("listening").replace("127.0.0.1", "drover.test")
    cluster.query(f"UPDATE drover_leader SET address = '{address}'")
    assert cluster.replica("follower", wrapper=named, slots=1).run(task("noop")).state == COMPLETED

    cli = *named, DROVER, "--server", address, "--token-file", "token", "list"
    sandbox.run(*cli, env={"no_proxy": "elsewhere,.test"})
    sandbox.spawn(*cli)
    with proxy.accept()[0] as caller:
        assert caller.recv(100).startswith(f"CONNECT {address} ".encode())


def test_connections_whose_backends_have_stopped_are_replaced(cluster, sandbox):
    replica = cluster.replica("only", slots=1)
    replica.wait(replica.schedule([task("noop")] * 100))

    def signal_all(pids, number):
        for pid in pids:
            os.kill(pid, number)

    def stop_between_transactions():
        """Nobody can write while a stopped backend holds a lock."""
        listed = cluster.query("SELECT pid FROM pg_stat_activity WHERE datname = current_database()"
                               " AND application_name = 'droverd'")
        pids = list(map(int, listed.split()))
        signal_all(pids, signal.SIGSTOP)
        if cluster.query(f"SELECT count(*) FROM pg_locks WHERE pid = ANY (ARRAY{pids})") == "0":
            return pids
        signal_all(pids, signal.SIGCONT)

    stopped = eventually(stop_between_transactions)
    try:
        assert len(stopped) >= 2
        assert replica.wait(replica.schedule([task("noop")], request_id="once")) == [COMPLETED]
    finally:
        signal_all(stopped, signal.SIGCONT)
    log = replica.process.err.read_text()
    assert "does not answer within 3s" in log and "within 1m" not in log
    assert replica.run(task("noop")).id == 102


@pytest.mark.parametrize("fault", ["hang every commit", "break every commit"])
def test_a_leader_that_cannot_write_gives_up_the_lead(cluster, sandbox, gate, fault):
    proxy, ledger = cluster.proxy(), Ledger(sandbox)
    old, heir = cluster.replica("old", port=proxy.port), cluster.replica("heir")
    RemoteWorker(sandbox, "w", [old])
    id = old.submit(ledger.job("job", *gate.argv()))
    old.printed_pids(id)
    proxy.fault = fault
    assert old.cli("run", "--", "echo", "written").stdout == b"written\n"
    assert heir.leads() and messages_of(old).count("leading") == 1
    assert "giving up the lead, as this replica cannot write" in messages_of(old)
    gate.open()
    assert heir.wait([id]) == [COMPLETED] and ledger.names("start") == ["job"]
