"""Batches of real programs that meet a dead mount or a silent host. No job names a resource."""

import os
import signal
import sys

import pytest

from api import ACCEPTED, COMPLETED, FAILED, STARTED, STUCK, Job
from harness import PATIENCE, command, eventually
from scenery import Mount

SLOTS = 4
MOST_STUCK = 12
HALF = 40
WEB_SERVER = """
import http.server, sys
http.server.ThreadingHTTPServer.request_queue_size = 128
server = http.server.ThreadingHTTPServer((sys.argv[1], 0), http.server.SimpleHTTPRequestHandler)
print(server.server_port, flush=True)
server.serve_forever()
"""


@pytest.fixture
def server(sandbox):
    return sandbox.server('[defaults]\nstall_after = "1s"\n', slots=SLOTS)


@pytest.fixture
def mount(sandbox, server):
    """A dead mount. The folder `disk` has the same files, and is healthy."""
    (sandbox.folder / "disk/folder").mkdir(parents=True)
    (sandbox.folder / "disk/data").write_text("data from the disk\n")
    mount = Mount(sandbox)
    sandbox.on_exit_first.callback(mount.resume)
    mount.hang()
    return mount


def web_server(sandbox, address):
    """Gives its process and its port."""
    process = sandbox.spawn(sys.executable, "-c", WEB_SERVER, address)
    return process, int(eventually(process.out.read_text))


class Batch:
    """Many copies of a job that hangs and of one that does not. Of the first, 20 are ahead of all others."""

    def __init__(self, server, doomed, healthy):
        self._server, self._start = server, server.cursor()
        jobs = [doomed] * (HALF // 2) + [doomed, healthy, healthy] * (HALF // 2)
        self._ids = server.schedule(jobs)
        self._healthy = [id for id, job in zip(self._ids, jobs) if job is healthy]

    def check_contained(self, name):
        """The healthy jobs finish, and the rest wait for a quarantine whose name holds `name`."""
        server = self._server
        assert server.wait(self._healthy) == [COMPLETED] * HALF
        resource = eventually(lambda: self.quarantine(name))
        assert resource.automatic
        (row,) = (line for line in server.cli("resources").stdout.decode().splitlines() if resource.name in line.split())
        assert "QUARANTINED" in row
        assert server.run(command("true", queue="other")).state == COMPLETED

        def held():
            waiting = server.jobs(states=[ACCEPTED])
            return all(job.waiting_for == Job.RESOURCE for job in waiting) and waiting
        waiting = eventually(held)
        assert len(waiting) >= HALF - MOST_STUCK
        # The first of them may become a probe at any time.
        for job in waiting[len(waiting) // 2], waiting[-1]:
            why = server.cli("why", job.id).stdout.decode()
            assert resource.name in why and "quarantined" in why

    def quarantine(self, name):
        resources = self._server.call("ListResources").resources
        return next((resource for resource in resources if resource.quarantined and name in resource.name), None)

    def check_finishes(self, most_lost=0):
        """Of the jobs that hung, `most_lost` may fail."""
        states = self._server.wait(self._ids)
        assert states.count(COMPLETED) >= len(states) - most_lost
        eventually(lambda: not self.quarantine(""))

    def count_ever_stuck(self):
        return len({event.job_id for event in self._server.events_since(self._start) if event.state == STUCK})


@pytest.mark.parametrize("by", ["argument", "folder", "link"])
def test_a_dead_mount_holds_back_only_the_items_on_it(sandbox, server, mount, by):
    def job(place):
        if by == "folder":
            return command("sha256sum", "../data", cwd=sandbox.folder / place / "folder")
        if by == "link":
            (sandbox.folder / f"{place}.link").symlink_to(place)
            return command("sha256sum", f"{place}.link/data", cwd=sandbox.folder)
        return command("sha256sum", sandbox.folder / place / "data", cwd=sandbox.folder)

    batch = Batch(server, job("mnt"), job("disk"))
    batch.check_contained(f"mount:{mount.path}")
    mount.resume()
    batch.check_finishes()
    assert batch.count_ever_stuck() <= MOST_STUCK


@pytest.mark.parametrize("host, address", [("127.0.0.2", "127.0.0.2"), ("localhost", "127.0.0.1")])
def test_a_silent_host_holds_back_only_the_items_on_it(sandbox, server, host, address):
    silent, silent_port = web_server(sandbox, address)
    _, healthy_port = web_server(sandbox, "127.0.0.3")
    silent.send_signal(signal.SIGSTOP)
    batch = Batch(server, command("curl", "--fail", f"http://{host}:{silent_port}/"),
                  command("curl", "--fail", f"http://127.0.0.3:{healthy_port}/"))
    batch.check_contained(f"host:{host}")
    silent.send_signal(signal.SIGCONT)
    batch.check_finishes()
    assert batch.count_ever_stuck() <= MOST_STUCK


def test_jobs_whose_arguments_name_nothing_are_held_back_by_their_kind(sandbox, server, mount):
    program = sandbox.folder / "nightly"
    program.write_text(f"#!/bin/sh\nexec sha256sum {mount.path}/data\n")
    program.chmod(0o755)
    batch = Batch(server, command(program), command("sha256sum", sandbox.folder / "disk/data"))
    batch.check_contained("nightly")
    mount.resume()
    batch.check_finishes()
    assert batch.count_ever_stuck() <= MOST_STUCK


@pytest.mark.parametrize("options, limit", [(["-j2"], 2), (["--halt-on-failure"], SLOTS)])
def test_map_passes_over_held_items_and_keeps_its_limit_when_they_are_released(sandbox, server, mount, options, limit):
    cursor = server.cursor()
    items = [mount.path / "data", sandbox.folder / "disk/data"] * HALF
    mapping = server.cli_in_background("map", *options, "--", "sha256sum", ":::", *items)
    eventually(lambda: len(server.jobs(states=[COMPLETED])) == HALF)
    assert len(server.jobs(states=[ACCEPTED])) >= HALF - MOST_STUCK
    mount.resume()
    assert mapping.wait(PATIENCE) == 0
    assert len(mapping.out.read_text().splitlines()) == len(items)

    # A stuck job goes on when the mount does, whatever the limit, so only a first start counts.
    seen, running = set(), set()
    for event in server.events_since(cursor):
        if event.state == STARTED and event.job_id not in seen:
            seen.add(event.job_id)
            running.add(event.job_id)
            assert len(running) <= limit
        else:
            running.discard(event.job_id)
    assert len(seen) == len(items)


def test_the_quarantine_of_a_cause_survives_a_crash(sandbox, server, mount):
    healthy = command("sha256sum", sandbox.folder / "disk/data")
    batch = Batch(server, command("sha256sum", mount.path / "data"), healthy)
    name = f"mount:{mount.path}"
    batch.check_contained(name)
    began = batch.quarantine(name).quarantines[0].start_time
    server.kill_and_restart()
    assert server.run(healthy).state == COMPLETED
    assert batch.quarantine(name).quarantines[0].start_time == began
    batch.check_contained(name)
    mount.resume()
    batch.check_finishes(most_lost=MOST_STUCK)  # A job that a crash finds STUCK is not run again unasked.


@pytest.mark.parametrize("status, state", [(0, COMPLETED), (1, FAILED)])
def test_a_kind_that_only_looks_stuck_still_runs_as_many_at_once_as_there_are_slots(server, status, state):
    # Each prints its process id, and then shows no sign of life until it is told to end.
    script = f"$SIG{{USR1}} = sub {{ _exit {status} }}; $| = 1; print qq($$\\n); pause"
    ids = server.schedule([command("perl", "-MPOSIX", "-e", script)] * (MOST_STUCK + 2 * SLOTS))
    for left in range(len(ids), 0, -1):
        # They end one at a time, and only once they fill a plain pool and the oldest is STUCK.
        eventually(lambda: len(server.jobs(states=[STARTED, STUCK])) >= min(left, SLOTS))
        oldest = eventually(lambda: server.jobs(states=[STUCK]))[0].id
        os.kill(*server.printed_pids(oldest), signal.SIGUSR1)
        assert server.wait([oldest]) == [state]
