"""PostgreSQL as it is run for others: with timeouts, a publication, a synchronous standby or a pooler."""

import concurrent.futures
import shutil

import pytest

from api import COMPLETED
from fleet import Ledger, RemoteWorker
from harness import DROVERD, eventually, task
from postgres import PASSWORD, PgBouncer, Postgres
from replicas import Cluster


def test_the_databases_settings_do_no_harm(cluster):
    cluster.query("CREATE SCHEMA own; CREATE PUBLICATION everything FOR ALL TABLES")
    cluster.query(";".join(f"ALTER DATABASE {cluster.database} SET {setting}" for setting in [
        "search_path = own", "statement_timeout = '500ms'", "lock_timeout = '500ms'", "idle_session_timeout = '1s'",
        "idle_in_transaction_session_timeout = '500ms'", "default_transaction_isolation = serializable",
        "default_transaction_deferrable = on", "standard_conforming_strings = off", "bytea_output = escape",
        "client_min_messages = debug1", "DateStyle = German", "IntervalStyle = sql_standard"]))
    replica = cluster.replica("only", slots=1)
    replica.cli("pause", "default"), replica.cli("resume", "default")
    assert replica.run(task("noop")).state == COMPLETED

    def count(rows):
        return int(cluster.query(f"SET statement_timeout = 0; SELECT count(*) FROM {rows}").split()[-1])

    eventually(lambda: count("pg_stat_activity WHERE datname = current_database() AND application_name = 'droverd'") == 1)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        held = pool.submit(cluster.query, "SET statement_timeout = 0; LOCK drover_specs; SELECT pg_sleep(1.5)")
        eventually(lambda: held.done() or count("pg_locks WHERE relation = 'drover_specs'::regclass"))
        assert replica.run(task("noop")).state == COMPLETED
    held.result()
    assert "the store failed" not in replica.process.err.read_text()


def test_libpqs_variables_and_service_files_override_the_defaults(cluster, sandbox, postgres):
    uri = postgres.uri(cluster.database, password=True)
    (sandbox.folder / "services").write_text("[jobs]\ntarget_session_attrs=standby\n")
    for store, env in [(uri, {"PGTARGETSESSIONATTRS": "standby"}), (uri + "?service=jobs", {"PGSERVICEFILE": "services"})]:
        assert b"not in hot standby mode" in sandbox.run(DROVERD, "--store", store, env=env, status=1).stderr

    cluster.query("CREATE TABLE drover_schema AS SELECT 99::bigint AS version")  # Ends a server that has connected.
    proxy = cluster.proxy()
    proxy.seconds_to_connect = 3
    slow = DROVERD, "--store", postgres.uri(cluster.database, proxy.port, password=True) + "?sslmode=disable"
    assert b"schema version 99" in sandbox.run(*slow, env={"PGCONNECT_TIMEOUT": "100"}, status=1).stderr
    assert b"timeout expired" in sandbox.run(*slow, status=1).stderr


def test_a_promoted_synchronous_standby_has_all_that_was_acknowledged(sandbox, gate):
    primary = Postgres(sandbox.on_exit)
    cluster, ledger = Cluster(sandbox, primary), Ledger(sandbox)
    primary.query(f"ALTER DATABASE {cluster.database} SET synchronous_commit = local")
    standby = Postgres(sandbox.on_exit, standby_of=primary)
    primary.query("ALTER SYSTEM SET synchronous_standby_names = '*'")
    primary.query("SELECT pg_reload_conf()")
    eventually(lambda: primary.query("SELECT sync_state FROM pg_stat_replication") == "sync")
    both = f"postgresql://drover@127.0.0.1:{standby.port},127.0.0.1:{primary.port}/{cluster.database}"
    leader, follower = (cluster.replica(name, store=both, lease="5m") for name in ("a", "b"))
    RemoteWorker(sandbox, "w", [follower])
    long = leader.submit(ledger.job("long", *gate.argv()))
    leader.printed_pids(long)
    acknowledged = [leader.submit(task("noop", delay=3600)) for _ in range(20)]

    # Without the standby a commit waits. If that wait is cancelled, PostgreSQL reports success.
    standby.stop()
    unsafe = leader.begin("Schedule", jobs=[task("noop", delay=3600)])
    while not unsafe.done():
        primary.query("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
    assert unsafe.code().name == "UNAVAILABLE" and "synchronous standby" in unsafe.details()

    primary.stop()
    standby.start()
    standby.promote()
    gate.open()
    assert follower.wait([long]) == [COMPLETED] and ledger.names("start") == ["long"]
    assert [job.id for job in follower.jobs()] == [long, *acknowledged]
    assert leader.run(task("noop")).state == COMPLETED


@pytest.mark.skipif(not shutil.which("pgbouncer"), reason="there is no pgbouncer; ./dev setup installs it")
def test_replicas_fail_over_through_pgbouncer_without_a_superuser(cluster, sandbox, postgres, gate):
    cluster.query(f"CREATE USER plain PASSWORD '{PASSWORD}'; CREATE SCHEMA plain AUTHORIZATION plain")
    pooler, ledger = PgBouncer(sandbox, postgres, "plain"), Ledger(sandbox)
    eventually(pooler.listens)
    store = f"postgresql://plain@127.0.0.1:{pooler.port}/{cluster.database}"
    old, heir = cluster.replica("old", store=store), cluster.replica("heir", store=store)
    RemoteWorker(sandbox, "w", [heir])
    ids = [heir.submit(ledger.job("long", *gate.argv()))]
    heir.printed_pids(ids[0])
    ids += [heir.submit(task("noop")) for _ in range(50)]
    assert "the store failed" not in old.process.err.read_text()
    old.kill()
    gate.open()
    assert heir.wait(ids) == [COMPLETED] * len(ids) and ledger.names("start") == ["long"]
    assert heir.cli("run", "--", "seq", "100000").stdout.endswith(b"\n100000\n")
