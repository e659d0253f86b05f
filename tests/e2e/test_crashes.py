"""kill -9 and loss of power at random moments under load.

DROVER_KILLS and DROVER_POWER_CUTS say how many, and DROVER_SEED chooses the moments. `pytest -s` shows the figures.
"""

import collections
import contextlib
import os
import random
import select
import shutil
import signal
import subprocess
import sys
import time

import pytest

from api import ROOT, STUCK
from audit import Load
from fleet import LEASE, RemoteWorker
from harness import DROVERD, PATIENCE, Server, descendants, eventually, process_table, task

KILLS = int(os.environ.get("DROVER_KILLS", 8))
POWER_CUTS = int(os.environ.get("DROVER_POWER_CUTS", 6))
SEED = int(os.environ.get("DROVER_SEED", 1))


def kill_and_see_no_orphan(victim):
    family = descendants(victim.process.pid)
    victim.kill()
    eventually(lambda: all(state == "Z" for pid, (state, _) in process_table().items() if pid in family))


def test_kill_9_under_load_breaks_no_promise(sandbox):
    dice, kills = random.Random(SEED), collections.Counter()
    server = sandbox.server(lease=LEASE, slots=3)
    worker = RemoteWorker(sandbox, "w", [server])
    load = Load(sandbox, server.address, SEED)
    for round in range(KILLS):
        load.await_more()
        time.sleep(dice.uniform(0, 0.5))
        # In every second set of four rounds the commands live on, and the next process takes them over.
        kill = kill_and_see_no_orphan if round % 8 < 4 else lambda victim: victim.crash()
        if round % 4 in (1, 2):
            kill(worker)
            kills["worker"] += 1
        if round % 4 != 1:
            kill(server)
            kills["master"] += 1
            if round % 4 == 3:
                early = sandbox.spawn(DROVERD, "--config", server.config)
                time.sleep(dice.uniform(0, 0.15))
                early.kill()
                assert early.wait() == -signal.SIGKILL
                kills["starting master"] += 1
            server.start()
        if worker.process is None:
            worker = RemoteWorker(sandbox, "w", [server])
    load.finish(server)
    figures = load.figures()
    print(f"\nseed {SEED}, kills {dict(kills)}, {figures}")
    assert (load.faults(), load.errors) == ({}, [])
    assert figures["run again"] + figures["at_most_once interrupted"] + figures["stuck interrupted"], \
        "no kill hit a running job"


def test_the_audit_finds_each_kind_of_fault(sandbox, server):
    load = Load(sandbox, server.address, SEED)
    load.await_more()
    load.finish(server)
    assert load.faults() == {}
    ids = {kind: id for id, kind in load.acknowledged.items()}
    stuck = next(event for event in load.events if event.state == STUCK)
    with (load.folder / "ledger").open("a") as ledger:
        print(f"start {ids['once']} 1\nstart {stuck.job_id} 2\noverlap {ids['plain']} 1", file=ledger)
    load.outputs[ids["plain"]] = b""
    del load.jobs[ids["noop"]], load.acknowledged[ids["cancelled"]], load.events[0]
    sandbox.spawn("env", "--chdir", load.folder, "sleep", "900")
    eventually(load.processes)
    assert set(load.faults()) == {
        "lost", "accepted twice", "ended wrongly", "at_most_once job ran twice", "attempt ran twice",
        "attempts overlapped", "stuck job retried", "orphan", "gap in the watch", "watch differs from the store"}


class Machine:
    """A server whose data folder is on tests/fixtures/disk.py."""

    def __init__(self, sandbox):
        self._sandbox = sandbox
        self.image, self._mount = sandbox.folder / "image", sandbox.folder / "disk"
        self.image.mkdir()
        self._mount.mkdir()
        self.server = Server(sandbox, data_dir=str(self._mount / "lib/drover"))
        self.server.configure()

    @contextlib.contextmanager
    def _disk(self, *options):
        argv = [sys.executable, ROOT / "tests/fixtures/disk.py", self.image, self._mount, *map(str, options)]
        with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as disk:
            if (greeting := disk.stdout.readline().decode().strip()) != "ready":
                assert disk.wait() == 77
                pytest.skip(greeting)
            yield disk

    def run_until_the_power_fails(self, seed, changes, of="", after=None, ignore_syncs=False):
        """Counts changes from the start, or once `after` has returned. Gives how many sectors and names were lost."""
        def arm():
            disk.stdin.write(f"{changes} {of}\n".encode())
            assert disk.stdout.readline() == b"armed\n"

        with self._disk("--seed", seed, *["--ignore-syncs"] * ignore_syncs) as disk:
            if not after:
                arm()
            process = self._sandbox.spawn(DROVERD, "--config", self.server.config)
            try:
                if after:
                    after()
                    arm()
                eventually(lambda: process.poll() is not None or select.select([disk.stdout], [], [], 0)[0])
                assert select.select([disk.stdout], [], [], 0)[0], process.err.read_text()
            finally:
                process.kill()
                process.wait(PATIENCE)
            return int(disk.stdout.readline().split()[1])

    def start_for_good(self):
        self._sandbox.on_exit.enter_context(self._disk("--seed", 0))
        self.server.start()


def test_loss_of_power_under_load_breaks_no_promise(sandbox):
    dice, machine, dropped = random.Random(SEED), Machine(sandbox), 0
    load = Load(sandbox, machine.server.address, SEED, payload_bytes=200_000)
    for round in range(POWER_CUTS):
        starting = {"changes": dice.randint(1, 40)}
        committing = {"changes": dice.randint(1, 2000), "after": load.await_more}
        folding_the_log = {"changes": dice.randint(1, 2000), "of": "drover.db", "after": load.await_more}
        moment = (starting, committing, folding_the_log, committing)[round % 4]
        dropped += machine.run_until_the_power_fails(dice.getrandbits(32), **moment)
    machine.start_for_good()
    load.finish(machine.server)
    print(f"\nseed {SEED}, {POWER_CUTS} cuts, {dropped} sectors and names dropped, {load.figures()}")
    assert load.faults() == {}
    assert dropped > 0
    assert list(load.jobs) == list(range(1, len(load.jobs) + 1)), "a crash was taken for a restore"


@pytest.mark.parametrize("restoring", [False, True])
def test_loss_of_power_in_a_first_start_or_a_restore_spoils_nothing(sandbox, restoring):
    dice, machine = random.Random(SEED), Machine(sandbox)
    later = Server(sandbox, data_dir=str(machine.image / "lib/drover"))
    later.config = sandbox.folder / "later.toml"
    later.configure()
    later.start()
    ids = later.schedule([task("noop", delay=3600)] * 3)
    backup = b"".join(piece.data for piece in later.call("Backup"))
    later.submit(task("noop"))
    later.stop()
    mark = (later.data / "drover.db-mark").read_bytes()
    for changes in dice.sample(range(1, 51), min(50, POWER_CUTS // 2)):
        shutil.rmtree(machine.image / "lib")
        if restoring:
            later.data.mkdir(parents=True)
            (later.data / "drover.db").write_bytes(backup)
            (later.data / "drover.db-mark").write_bytes(mark)
        machine.run_until_the_power_fails(dice.getrandbits(32), changes)
        later.start()
        assert [job.id for job in later.jobs()] == (ids if restoring else []), changes
        assert later.submit(task("noop")) in ((10**9 + 5, 2 * 10**9 + 5) if restoring else (1,)), changes
        later.stop()


@pytest.mark.parametrize("syncs", ["honoured", "ignored"])
def test_what_is_acknowledged_in_a_first_life_is_kept_only_by_syncs(sandbox, syncs):
    machine = Machine(sandbox)
    machine.server.configure(listen="127.0.0.1:0")
    load = Load(sandbox, machine.server.address, SEED)
    keeps_nothing_else = 1  # That seed's choice.
    machine.run_until_the_power_fails(keeps_nothing_else, 100, after=load.await_more, ignore_syncs=syncs == "ignored")
    load.stop()
    assert (machine.image / "lib/drover/token").exists() == (syncs == "honoured")
    machine.start_for_good()
    kept = {job.id for job in machine.server.jobs()}
    assert load.acknowledged
    assert (kept >= set(load.acknowledged)) == (syncs == "honoured")
