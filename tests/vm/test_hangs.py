"""Hangs that only a real kernel's file systems give."""

import json

import pytest


@pytest.fixture
def server(vm):
    vm.run("droverd --kill-grace 1s &")
    vm.until("drover workers")
    return vm


def await_stuck(vm, script):
    id = vm.output(f"drover submit --stall-after 2s --shell -- '{script}'")
    vm.run(f"drover wait --return-on-stuck {id}", status=3)
    return id, json.loads(vm.output(f"drover show --json {id}"))["diagnosis"]["summary"]


def test_a_job_on_a_dead_nfs_mount_is_diagnosed_and_goes_on_when_it_is_back(server):
    server.run("nfs-up; echo found >/run/export/page; nfs-hang")
    id, summary = await_stuck(server, "exec cat /mnt/nfs/page")
    assert "/mnt/nfs/page on an nfs4 mount" in summary
    server.run(f"nfs-heal; drover wait {id}")
    assert server.output(f"drover logs {id}") == "found"


def test_a_job_on_a_frozen_file_system_holds_up_no_other(server):
    server.run("disk-up; fsfreeze --freeze /mnt/disk")
    id, summary = await_stuck(server, "exec touch /mnt/disk/page")
    assert "/mnt/disk/page" in summary
    assert server.output("drover run -- echo next") == "next"
    server.run(f"fsfreeze --unfreeze /mnt/disk; drover wait {id}")
