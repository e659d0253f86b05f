"""The VM has what other tests count on, and keeps their changes from the host."""

import pytest

from machine import MachineError


def test_it_has_cgroup_v2_yama_and_landlock(vm):
    assert {"cpu", "io", "memory", "pids"} <= set(vm.output("cat /sys/fs/cgroup/cgroup.subtree_control").split())
    modules = vm.output("mount -t securityfs security /sys/kernel/security; cat /sys/kernel/security/lsm")
    assert {"landlock", "yama"} <= set(modules.split(","))


def test_only_the_shared_folder_takes_the_guests_writes_to_the_host(vm, tmp_path):
    (tmp_path / "file").write_text("host\n")
    vm.run("echo guest >>file; cp file $SHARED/copy", cwd=tmp_path)
    assert (vm.shared / "copy").read_text() == "host\nguest\n"
    assert (tmp_path / "file").read_text() == "host\n"


def test_a_command_that_hangs_or_fails_is_reported_and_the_next_one_runs(vm):
    with pytest.raises(MachineError, match="sleep 600"):
        vm.run("sleep 600", timeout=0.5)
    result = vm.run("echo out; echo err >&2; (exit 7); echo more", status=None)
    assert (result.returncode, result.stdout, result.stderr) == (7, "out\n", "err\n")
    with pytest.raises(MachineError, match="stopped"):
        vm.run("echo b >/proc/sysrq-trigger")
