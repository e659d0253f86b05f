"""A server that stops, loses the lead, reloads or loses its files, in the middle of its work."""

import concurrent.futures
import contextlib
import os
import random
import shutil
import signal
import stat
import threading

import grpc
import pytest

from api import COMPLETED, messages
from harness import DROVER, DROVERD, PATIENCE, Server, eventually, shell, task
from postgres import Postgres
from replicas import Cluster

ROUNDS = 100


@contextlib.contextmanager
def calls_of_every_kind(server):
    """Keeps calls in flight, whatever becomes of them. Gives the list of the jobs that were acknowledged."""
    acknowledged, stopped = [], threading.Event()

    def begin(method, **fields):
        return server.method(method)(getattr(messages, method + "Request")(**fields), timeout=PATIENCE)

    def submit():
        requests = [messages.ScheduleRequest(jobs=[task("noop")], request_id=os.urandom(8).hex()) for _ in range(32)]
        for call in [server.method("Schedule").future(request, timeout=PATIENCE) for request in requests]:
            with contextlib.suppress(grpc.RpcError):
                acknowledged.extend(call.result().job_ids)

    def follow():
        name = os.urandom(16).hex()
        streams = [begin("Attach", name=name), begin("Watch")]
        try:
            (id,) = begin("Schedule", jobs=[shell("echo a", queue="q")], defaults={"attachment": {"name": name}}).job_ids
            streams.append(begin("ReadOutput", job_id=id, follow=True))
            begin("WaitForAny", job_ids=[id], timeout={"nanos": 20_000_000})
            begin("ExplainJob", id=id), begin("ListJobs", page_size=10), begin("ListWorkers"), begin("GetServerStatus")
            begin("Cancel", filter={"queue": "q"}), begin("UpdateAttachment", name=name, detach=True)
        finally:
            for stream in streams:
                stream.cancel()

    def repeat(work):
        while not stopped.is_set():
            with contextlib.suppress(grpc.RpcError):
                work()

    threads = [threading.Thread(target=repeat, args=[work]) for work in (submit, submit, follow)]
    for thread in threads:
        thread.start()
    try:
        yield acknowledged
    finally:
        stopped.set()
        for thread in threads:
            thread.join()


def await_more(acknowledged, dice):
    wanted = len(acknowledged) + dice.randint(1, 64)
    eventually(lambda: len(acknowledged) >= wanted)


def test_a_loaded_server_stops_cleanly_again_and_again(sandbox):
    # This makes jemalloc spoil freed memory, in a build without a sanitizer.
    sandbox.env["MALLOC_CONF"] = "junk:free"
    server, dice, everything = Server(sandbox), random.Random(1), []
    del server.settings["metrics_listen"]
    server.configure()
    for _ in range(ROUNDS):
        server.start()
        with calls_of_every_kind(server) as acknowledged:
            await_more(acknowledged, dice)
            server.stop()
        server.channel.close()
        everything += acknowledged
    server.start()
    assert len(set(everything)) == len(everything) and set(server.wait(everything)) == {COMPLETED}


def demote_again_and_again(cluster, replica, rounds):
    def terms():
        return sum(line["message"] == "leading" for line in replica.log())

    dice = random.Random(cluster.database)
    with calls_of_every_kind(replica) as acknowledged:
        for _ in range(rounds):
            await_more(acknowledged, dice)
            before = terms()
            cluster.query("UPDATE drover_leader SET secret = 'another', term_end = '-infinity'")
            eventually(lambda: terms() > before)
    assert len(set(acknowledged)) == len(acknowledged)
    assert set(replica.wait(acknowledged[-10_000:])) == {COMPLETED}


def test_a_loaded_leader_is_demoted_again_and_again(sandbox):
    sandbox.env["MALLOC_CONF"] = "junk:free"
    postgres = Postgres(sandbox.on_exit)
    # A leader notices only when it renews its term, so several share the rounds.
    clusters = [Cluster(sandbox, postgres) for _ in range(4)]
    replicas = [cluster.replica(cluster.database, slots=2) for cluster in clusters]
    with concurrent.futures.ThreadPoolExecutor(len(clusters)) as pool:
        list(pool.map(demote_again_and_again, clusters, replicas, [ROUNDS // len(clusters)] * len(clusters)))


@pytest.mark.parametrize("made_anew", [False, True])
def test_a_reload_finds_its_files_when_the_start_folder_has_gone(sandbox, made_anew):
    release = sandbox.folder / "release"
    release.mkdir()
    config = (release if made_anew else sandbox.folder) / "c.toml"
    config.write_text("slots = 2")
    server = sandbox.spawn("env", "--chdir", release, DROVERD, "--data-dir", "../data",
                           "--config", os.path.relpath(config, release))

    def workers():
        return sandbox.run(DROVER, "--server", f"unix:{sandbox.folder}/data/drover.sock", "workers", status=None).stdout

    eventually(lambda: b"of 2 slots" in workers())
    shutil.rmtree(release)
    if made_anew:
        release.mkdir()
    config.write_text("slots = 3")
    server.send_signal(signal.SIGHUP)
    eventually(lambda: b"of 3 slots" in workers())
    server.terminate()
    assert server.wait(PATIENCE) == 0 and "need a restart" not in server.err.read_text()


def test_the_socket_the_lock_and_the_key_are_put_back(sandbox, server):
    files = [server.data / name for name in ("drover.sock", "droverd.lock", "encryption.key")]
    key = files[2].read_text()
    for file in files:
        file.unlink()
    eventually(lambda: all(file.exists() for file in files))
    assert files[2].read_text() == key and not any(stat.S_IMODE(file.stat().st_mode) & 0o077 for file in files)
    assert server.cli("run", "--", "echo", "here").stdout == b"here\n"
    assert b"in use by another droverd" in sandbox.run(DROVERD, "--data-dir", server.data, status=1).stderr
    server.stop()
    assert not files[0].exists()
