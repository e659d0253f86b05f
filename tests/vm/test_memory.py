"""Memory limits that the kernel enforces, and the guard of a container's own limit."""

import json

import pytest

from packaged import DROVER

MIB = 1 << 20
# Makes a file that is in no cgroup's cache. The disk is in memory, so a job that wrote it would be charged for that.
MAKE_FILE = "disk-up /mnt/disk; dd if=/dev/zero of=/mnt/disk/file bs=1M count=50 oflag=direct"
UNIT = "/sys/fs/cgroup/system.slice/droverd.service"


def hold(mebibytes, until):
    """A script that uses this much memory until a file is there, and makes /tmp/holding once it has it."""
    return (f"dd if=/dev/zero bs={mebibytes}M count=1 status=none | "
            f"{{ head -c 1 >/dev/null; touch /tmp/holding; until [ -e {until} ]; do sleep 0.2; done; }}")


def submit(machine, drover, script, options=""):
    return machine.output(f"{drover} submit {options} -- sh -c '{script}'")


def finished(machine, drover, id):
    machine.run(f"{drover} wait {id}", status=None)
    return json.loads(machine.output(f"{drover} show --json {id}"))


def assert_out_of_memory(job, phrase):
    assert (job["state"], job["failure"]["reason"], len(job["attempts"])) == ("FAILED", "OUT_OF_MEMORY", 1), job
    assert phrase in job["failure"]["message"]


def test_the_kernel_limits_a_whole_tree_under_our_unit(debian):
    debian.start_master()
    assert "CGROUP" in debian.until(f"{DROVER} workers --json | grep memory_control")
    assert debian.output(f"{DROVER} run -- cat /proc/self/cgroup").endswith("/droverd.service/server")
    debian.run(f"{MAKE_FILE}; {DROVER} run --memory 20MiB -- cksum /mnt/disk/file")

    debian.run("""modprobe zram
                  echo 256M >/sys/block/zram0/disksize
                  mkswap /dev/zram0
                  swapon /dev/zram0""")
    third = hold(30, until="/never")
    job = finished(debian, DROVER, submit(debian, DROVER, f"{third} & {third} & {third} & sleep 1d", "--memory 64MiB"))
    assert_out_of_memory(job, "limit of 64 MiB")
    assert int(job["result"]["peak_memory_bytes"]) == 64 * MIB
    debian.run(f"grep '^oom_group_kill [1-9]' {UNIT}/memory.events")
    assert debian.output(f"find {UNIT} -name 'job-*'") == ""


def test_a_job_and_its_limit_outlive_a_crash_of_the_unit(debian):
    debian.run("echo 'slots = 2' >/etc/drover/drover.toml")
    debian.start_master()
    quiet = debian.start_waiting_job()
    # Neither part is over the limit alone, and the cgroup forgets the first when systemd restarts the unit.
    growing = submit(debian, DROVER, f"{hold(40, '/never')} & until [ -e /tmp/go ]; do sleep 0.2; done; "
                                     f"{hold(40, '/never')}", "--memory 64MiB")
    debian.until("test -e /tmp/holding")

    debian.run(f"kill -KILL {debian.show('droverd', 'MainPID')}")
    debian.until(f"test $(systemctl show --value -p NRestarts droverd) = 1 && {DROVER} workers")
    debian.until(f"grep -x {64 * MIB} {UNIT}/job-*/memory.max")
    debian.run("touch /tmp/go")
    assert_out_of_memory(finished(debian, DROVER, growing), "limit of 64 MiB")
    assert finished(debian, DROVER, quiet)["state"] == "COMPLETED"
    assert debian.output(f"{DROVER} logs {quiet}") == "attempt 1"

    debian.run("systemctl stop droverd")
    debian.until("! pgrep -u drover")


def test_a_cgroup_that_root_can_merely_write_to_is_left_alone(vm):
    vm.run("""mkdir /sys/fs/cgroup/mine
              sh -c 'echo 0 >/sys/fs/cgroup/mine/cgroup.procs; exec droverd' &""")
    assert "SAMPLING" in vm.until("drover workers --json | grep memory_control")
    assert vm.output("find /sys/fs/cgroup/mine -mindepth 1 -type d") == ""


@pytest.mark.parametrize("version", [1, 2])
def test_the_job_to_blame_is_stopped_before_the_kernel_kills_a_container(vm, version):
    if version == 1:
        box = "/sys/fs/cgroup/memory/box"
        vm.run(f"""echo -memory >/sys/fs/cgroup/cgroup.subtree_control
                   mount -t tmpfs cgroups /sys/fs/cgroup
                   mkdir /sys/fs/cgroup/memory
                   mount -t cgroup -o memory memory /sys/fs/cgroup/memory
                   mkdir {box}
                   echo 380M >{box}/memory.limit_in_bytes""")
    else:
        box = "/sys/fs/cgroup/box"
        vm.run(f"mkdir {box}; echo 380M >{box}/memory.max; echo 1 >{box}/memory.oom.group")
    vm.run(f"{MAKE_FILE}; sh -c 'echo 0 >{box}/cgroup.procs; exec droverd --slots 4' &")
    vm.until("drover workers")
    vm.run("drover run -- cksum /mnt/disk/file")

    within_request = submit(vm, "drover", hold(140, until="/tmp/go"), "--memory 160MiB")
    vm.until("rm /tmp/holding")
    small = submit(vm, "drover", hold(10, until="/tmp/go"))
    vm.until("rm /tmp/holding")
    print(vm.output(f"cat {box}/memory.stat"))  # pytest shows this if the test has failed.
    job = finished(vm, "drover", submit(vm, "drover", "tail /dev/zero"))
    assert_out_of_memory(job, "container was near its memory limit of 380 MiB")
    # The server, with a store that is in memory here, uses about 110 MiB. The cache did not count.
    assert int(job["result"]["peak_memory_bytes"]) > 60 * MIB

    vm.run(f"touch /tmp/go; drover wait {within_request} {small}")
    vm.run("grep -x 'oom_kill 0' /proc/vmstat")
