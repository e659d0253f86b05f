"""Peak memory, and limits that samples enforce. tests/vm has those that the kernel enforces."""

import pytest

from api import COMPLETED, FAILED, Failure
from harness import FIXTURE_JOB, MIB, alive, command, eventually, shell

PYTHON = "/usr/bin/python3"
# Each script can wait until the test has seen what it needs.
PRELUDE = """
import mmap, os, subprocess, sys, time
def fill(mebibytes): return bytearray(b"x") * (mebibytes << 20)
def await_test():
    while not os.path.exists("go"): time.sleep(0.01)
def in_children(count, body):
    for _ in range(count):
        if os.fork() == 0:
            body()
            os._exit(0)
    for _ in range(count): os.wait()
"""


def python(sandbox, script, **fields):
    return command(PYTHON, "-c", PRELUDE + script, cwd=sandbox.folder, **fields)


def finish_once_measured(sandbox, server, id, mebibytes):
    """Lets the job end once its slot shows that it uses this much, and gives it."""
    eventually(lambda: server.job(id).state >= COMPLETED or any(
        slot.job_id == id and slot.memory_bytes >= mebibytes * MIB for slot in server.worker().slots))
    (sandbox.folder / "go").touch()
    return server.finished(id)


def assert_out_of_memory(job, limit_mebibytes):
    assert (job.state, job.failure.reason) == (FAILED, Failure.OUT_OF_MEMORY), job
    assert f"limit of {limit_mebibytes} MiB; its peak was " in job.failure.message
    assert job.result.peak_memory_bytes >= limit_mebibytes * MIB


@pytest.mark.parametrize("script", [
    "def hold(): held = fill(40); await_test()\nin_children(3, hold)",
    "in_children(3, lambda: os.execv('/bin/sh', ['sh', '-c', 'dd if=/dev/zero bs=40M count=1 | "
    "until [ -e go ]; do sleep 0.1; done']))"], ids=["forked", "programs"])
def test_the_peak_is_that_of_the_whole_tree(sandbox, server, script):
    job = finish_once_measured(sandbox, server, server.submit(python(sandbox, script)), 120)
    assert job.state == COMPLETED
    assert 120 * MIB <= job.result.peak_memory_bytes < 150 * MIB


def test_a_tree_over_its_limit_is_killed_whole(server):
    script = """trap '' TERM; setsid sleep 1d & echo $!
                for part in 1 2 3; do dd if=/dev/zero bs=30M count=1 | sleep 1d & done; wait"""
    job = server.run(shell(script, memory_bytes=64 * MIB))
    assert_out_of_memory(job, 64)
    assert not alive(*server.printed_pids(job.id))


def test_pages_that_a_fork_shares_count_once(sandbox, server):
    script = """
held = fill(60)
for _ in range(10):
    in_children(4, lambda: time.sleep(0.02))
    subprocess.run("true")
in_children(4, await_test)"""
    id = server.submit(python(sandbox, script, memory_bytes=90 * MIB))
    job = finish_once_measured(sandbox, server, id, 60)
    assert job.state == COMPLETED, job
    assert 60 * MIB <= job.result.peak_memory_bytes < 90 * MIB


def test_pages_that_a_fork_has_copied_count_again(sandbox, server):
    script = """
held = fill(40)
def write():
    for page in range(0, len(held), 4096): held[page] = 0
    await_test()
in_children(2, write)"""
    assert_out_of_memory(server.run(python(sandbox, script, memory_bytes=90 * MIB)), 90)


def test_a_mapped_file_does_not_count(sandbox, server):
    if sandbox.run("stat", "-f", "-c", "%T", ".").stdout.strip() == b"tmpfs":
        pytest.skip("the files of a tmpfs are memory")
    (sandbox.folder / "data.bin").write_bytes(bytes(100 * MIB))
    script = """
file = open("data.bin", "rb")
mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
mapped[::4096]
"""
    for ending in "", "time.sleep(0.3)":
        job = server.run(python(sandbox, script + ending, memory_bytes=50 * MIB))
        assert job.state == COMPLETED, job
        assert job.result.peak_memory_bytes <= 50 * MIB


def test_a_job_that_goes_over_and_ends_at_once_fails(server):
    with open("/sys/kernel/mm/transparent_hugepage/enabled") as setting:
        if "[always]" in setting.read():
            pytest.skip("with huge pages, page faults do not show what a job has allocated")
    assert_out_of_memory(server.run(command(FIXTURE_JOB, "allocate", 16, memory_bytes=4 * MIB)), 4)
