"""Replicas of one master on a real PostgreSQL: relaying, failover, outages, and moving in from SQLite."""

import collections
import concurrent.futures
import contextlib
import signal
import threading

import pytest

from api import COMPLETED, STARTED, WorkManagerStub, messages
from fleet import Ledger, RemoteWorker, certify, listed, master
from harness import DROVER, DROVERD, PATIENCE, Server, command, connect, eventually, json_lines, refused, task
from postgres import PASSWORD
from replicas import Replica


def test_replicas_that_start_together_migrate_once_and_elect_one(cluster):
    replicas = [cluster.replica(f"r{n}", start=False, slots=1) for n in range(4)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(Replica.start, replicas))
    assert cluster.query("SELECT count(*) FROM drover_schema") == "2"
    assert sum(replica.leads() for replica in replicas) == 1
    assert [replica.run(task("noop")).id for replica in replicas] == [1, 2, 3, 4]
    assert all(replica.http("/readyz")[0] == 200 for replica in replicas)


def test_a_follower_answers_as_the_leader_would(cluster, sandbox, gate):
    (sandbox.folder / "reader").write_text(reader := "only-the-follower-knows-this")
    leader, follower = cluster.replica("leader"), cluster.replica("follower", read_token_file="reader")
    RemoteWorker(sandbox, "w", [follower])
    assert leader.leads() and not follower.leads()
    assert follower.cli("run", "--", "seq", "100000").stdout.endswith(b"\n100000\n")
    with refused("NOT_FOUND", "99"):
        follower.job(99)
    with refused("INVALID_ARGUMENT", "jobs[0]"):
        follower.submit({})

    def waits_ended():
        return leader.metrics().get('drover_rpc_seconds_count{method="WaitForAny"}', 0)

    id = follower.until(follower.submit(gate.job()), STARTED).id
    request = messages.WaitForAnyRequest(job_ids=[id])
    with refused("DEADLINE_EXCEEDED"):
        follower.method("WaitForAny")(request, timeout=1)
    eventually(lambda: waits_ended() == 1)
    stream = follower.call("Watch", job_ids=[id])
    wait = follower.begin("WaitForAny", job_ids=[id])
    follower.job(id), next(stream)  # By now the wait is at the leader.
    wait.cancel(), stream.cancel()
    eventually(lambda: waits_ended() == 2)

    for server, metadata, code in [
            (follower, [("authorization", f"Bearer {reader}")], "PERMISSION_DENIED"), (follower, [], "UNAUTHENTICATED"),
            (leader, [("drover-relay", "a-guess"), ("drover-relayed-scope", "admin")], "UNAVAILABLE")]:
        with connect(server.logged_address("listening")) as channel, refused(code):
            WorkManagerStub(channel).Cancel(messages.CancelRequest(job_ids=[id]), metadata=metadata)
    sandbox.run(DROVER, "--server", follower.logged_address("listening"), "--token-file", "reader", "show", id)
    assert follower.job(id).state == STARTED


def test_replicas_relay_over_mutual_tls(cluster, sandbox):
    certify(sandbox, "ca")
    tls = certify(sandbox, "master", "ca", "drover.test") | {"tls_client_ca": "ca.pem", "tls_server_name": "drover.test"}
    cluster.replica("leader", **tls)
    assert cluster.replica("follower", slots=1, **tls).run(command("true")).attempts[0].worker == "follower"


@pytest.mark.parametrize("fault", ["kill", "terminate", "freeze", "freeze in a transaction", "partition"])
def test_failover_under_load_loses_nothing(cluster, sandbox, gate, fault):
    proxy, ledger = cluster.proxy(), Ledger(sandbox)
    old, heir = cluster.replica("old", port=proxy.port), cluster.replica("heir")
    worker = RemoteWorker(sandbox, "w", [old], slots=3)
    worker.reload(masters=[old.address, heir.address])
    eventually(lambda: sum("connected" == line["message"] for line in worker.log()) == 2)
    worker.await_metrics({'drover_masters{state="connected"}': 1, 'drover_masters{state="disconnected"}': 0})

    long = heir.submit(ledger.job("long", *gate.argv("echo", "after")))
    heir.printed_pids(long)
    watch = heir.cli_in_background("watch", "--json", "--cursor", heir.cursor())
    wait = heir.cli_in_background("wait", long)
    acknowledged, enough = [], threading.Event()

    def load():
        while not enough.is_set() and len(acknowledged) < 5000:
            name = f"job{len(acknowledged)}"
            acknowledged.extend(heir.schedule([ledger.job(name, "true")], request_id=name))
            enough.wait(0.02)

    with concurrent.futures.ThreadPoolExecutor(1) as pool, contextlib.ExitStack() as ending:
        loading = pool.submit(load)
        ending.callback(enough.set)
        eventually(lambda: len(ledger.names("end")) > 10)
        if fault == "freeze in a transaction":
            proxy.fault = "keep the transaction open"
            assert proxy.struck.wait(PATIENCE)
            eventually(lambda: cluster.query(
                "SELECT count(*) FROM pg_locks WHERE relation = 'drover_specs'::regclass AND mode LIKE 'RowEx%'") == "1")
        if fault == "partition":
            proxy.fault = "partition"
        else:
            {"kill": old.kill, "terminate": old.stop}.get(fault, lambda: old.process.send_signal(signal.SIGSTOP))()
        eventually(heir.leads)
        before = len(acknowledged)
        eventually(lambda: len(acknowledged) > before + 10 or loading.done())
        epoch = cluster.query("SELECT epoch FROM drover_head")
        if old.process:
            proxy.fault = None
            old.process.send_signal(signal.SIGCONT)
            assert old.run(task("noop")).state == COMPLETED and not old.leads()
    loading.result()

    gate.open()
    assert heir.wait(acknowledged + [long]) == [COMPLETED] * (len(acknowledged) + 1)
    assert wait.wait(PATIENCE) == 0 and heir.output(long).endswith(b"\nafter\n")
    assert ledger.count("start") == collections.Counter(["long", *(f"job{n}" for n in range(len(acknowledged)))])
    assert cluster.query("SELECT epoch FROM drover_head") == epoch

    def stories():
        told, text = collections.defaultdict(list), watch.out.read_bytes()
        for event in json_lines(text[:text.rfind(b"\n") + 1]):
            told[int(event["job_id"])].append(event["state"])
        return told
    eventually(lambda: all("COMPLETED" in states for states in map(stories().get, acknowledged, [[]] * 5000)))
    assert {tuple(states) for id, states in stories().items() if id != long} == {("ACCEPTED", "STARTED", "COMPLETED")}


def test_a_leader_hands_over_before_its_own_jobs_have_ended(cluster, gate):
    old, heir = cluster.replica("old", slots=1, drain_grace="10m"), cluster.replica("heir")
    id = old.until(old.submit(gate.job()), STARTED).id
    old.process.terminate()
    eventually(heir.leads)
    gate.open()
    old.await_exit()
    assert len(heir.finished(id).attempts) == 1 and heir.job(id).state == COMPLETED


def test_a_follower_that_cannot_reach_the_leader_is_not_ready(cluster, sandbox):
    cluster.replica("leader", advertise=f"unix:{sandbox.folder}/nowhere")
    follower = cluster.replica("follower", start=False)
    follower.process = sandbox.spawn(DROVERD, "--config", follower.config)
    eventually(lambda: (answer := follower.http("/readyz"))[0] == 503 and "nowhere" in answer[1])


def test_a_worker_that_is_pointed_at_the_surviving_replica_keeps_its_jobs(cluster, sandbox, gate):
    old, heir, ledger = cluster.replica("old"), cluster.replica("heir"), Ledger(sandbox)
    worker = RemoteWorker(sandbox, "w", [old])
    id = old.until(old.submit(ledger.job("job", *gate.argv())), STARTED).id
    old.stop()
    worker.reload(masters=[heir.address])
    eventually(lambda: worker.has_logged("configuration reloaded"))
    gate.open()
    assert heir.wait([id]) == [COMPLETED] and ledger.names("start") == ["job"]


def test_a_copy_of_the_database_is_another_master(cluster, sandbox, postgres):
    cluster.replica("first").stop()
    eventually(lambda: postgres.query(f"SELECT count(*) FROM pg_stat_activity WHERE datname = '{cluster.database}'") == "0")
    postgres.query(f"CREATE DATABASE clone TEMPLATE {cluster.database}")
    masters = [cluster.replica("one"), cluster.replica("two", store=postgres.uri("clone"))]
    RemoteWorker(sandbox, "w", masters)
    assert [each.run(task("noop")).state for each in masters] == [COMPLETED] * 2


def test_a_commit_whose_answer_is_lost_is_found_and_not_repeated(cluster):
    proxy = cluster.proxy()
    replica = cluster.replica("only", port=proxy.port, slots=1)
    proxy.fault = "lose the answer"
    with refused("UNAVAILABLE"):
        Server.call(replica, "Schedule", jobs=[task("noop")], request_id="once")
    assert proxy.struck.is_set()
    assert replica.schedule([task("noop")], request_id="once") == [1]
    assert replica.wait([1]) == [COMPLETED] and len(replica.jobs()) == 1


def test_an_outage_refuses_calls_keeps_results_and_mends_itself(cluster, sandbox, postgres, gate):
    replicas, ledger = [cluster.replica(name, lease="5m") for name in ("a", "b")], Ledger(sandbox)
    RemoteWorker(sandbox, "w", replicas[1:])
    id = replicas[0].submit(ledger.job("job", *gate.argv("echo", "kept")))
    replicas[0].printed_pids(id)
    postgres.stop()
    try:
        gate.open()
        eventually(lambda: ledger.names("end") and not replicas[0].leads())
        for replica in replicas:
            with refused("UNAVAILABLE"):
                Server.call(replica, "Schedule", jobs=[task("noop")])
            eventually(lambda: replica.http("/readyz")[0] == 503)
            assert replica.http("/healthz")[0] == 200
    finally:
        postgres.start()
    assert replicas[1].wait([id]) == [COMPLETED] and ledger.names("start") == ["job"]
    assert replicas[0].output(id).endswith(b"\nkept\n")


def test_the_password_is_in_no_log_and_no_job(cluster, sandbox, postgres):
    sandbox.env["PGPASSWORD"] = PASSWORD
    replica = cluster.replica("only", start=False, slots=1, log_level="debug")
    del replica.settings["store_password_file"]
    replica.configure()
    replica.start()
    seen = replica.output(replica.run(command("env")).id).decode()
    assert "DROVER_JOB_ID" in seen and PASSWORD not in seen + replica.process.err.read_text()

    uri = postgres.uri(password=True)
    for store, status, phrase in [(uri.replace(PASSWORD, PASSWORD + "x"), 1, "password authentication failed"),
                                  (uri.replace(PASSWORD, "a@" + PASSWORD), 2, "percent-encoded"),
                                  (uri.replace(PASSWORD, PASSWORD + "/a"), 2, "percent-encoded"),
                                  (uri + "?nonsense=1", 2, "well-formed"), (uri + "x", 1, "does not exist")]:
        errors = sandbox.run(DROVERD, "--data-dir", "other", "--store", store, status=status).stderr.decode()
        assert phrase in errors and PASSWORD not in errors


def test_a_newer_schema_is_refused(cluster, sandbox, postgres):
    cluster.replica("only").stop()
    cluster.query("INSERT INTO drover_schema VALUES (99)")
    store = postgres.uri(cluster.database, password=True)
    assert b"schema version 99" in sandbox.run(DROVERD, "--data-dir", "only", "--store", store, status=1).stderr


def test_a_sqlite_store_is_copied_whole(cluster, sandbox, postgres):
    old = master(sandbox, "old", slots=2)
    cursor = old.cursor()
    done = old.schedule([task("echo", payload=b"\xff" * size) for size in (0, 10, 100_000)] + [task("noop")] * 500,
                        defaults={"labels": {"batch": "7"}}, request_id="first")
    loud = old.run(command("seq", 1_000_000)).id
    old.wait(done)
    old.call("PauseQueue", name="later")
    waiting = old.submit(task("noop", queue="later"))
    jobs, output, events = old.jobs(), old.output(loud), old.events_since(cursor)

    copy = DROVERD, "copy", "--data-dir", "old", "--store", postgres.uri(cluster.database), "--store-password-file", "password"
    assert b"in use" in sandbox.run(*copy, status=1).stderr
    old.stop()
    assert sandbox.run(*copy).stdout.startswith(b"copied ")
    for again in copy, copy[:1] + copy[2:4]:
        assert b"drover.db.copied" in sandbox.run(*again, status=1).stderr
    (old.data / "drover.db.copied").unlink()
    assert b"already has Drover's jobs" in sandbox.run(*copy, status=1).stderr

    new = cluster.replica("new", slots=1)
    assert new.jobs()[:len(jobs)] == jobs and new.output(loud) == output
    assert new.events_since(cursor)[:len(events)] == events
    assert new.schedule([task("noop")] * len(done), request_id="first") == done
    new.call("ResumeQueue", name="later")
    assert new.wait([waiting]) == [COMPLETED] and listed(new, "new")


def test_a_follower_and_a_leader_each_restart_in_place(cluster):
    leader, follower = cluster.replica("leader", slots=1), cluster.replica("follower")
    for replica in follower, leader:
        replica.cli("restart")
        assert [line["message"] for line in replica.log()].count("restarting") == 1
        replica.cli("run", "--", "true")
    assert sum(replica.leads() for replica in (leader, follower)) == 1
