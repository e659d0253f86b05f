"""A throwaway Debian kernel under QEMU, for what a test may not do to the machine that runs it.

The guest sees the host's files, and its changes to them stay in its own memory. It has no network but its
loopback. It has cgroup v2, Yama, Landlock, `modprobe` and the programs of guest/bin. It is emulated, so it
needs neither root nor KVM, and is no place to measure speed.
"""

import contextlib
import itertools
import os
import select
import shlex
import subprocess
import tempfile
import time
from pathlib import Path

import kernel

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("DROVER_BUILD_DIR", ROOT / "build")).resolve()
# How long any one wait may take. It only turns a hang into a failure.
PATIENCE = float(os.environ.get("DROVER_TEST_PATIENCE", 300))
PATH = "/run/vm/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class MachineError(Exception):
    """The guest has stopped, or has not answered in time."""


def _share(tag, folder, access):
    return ["-virtfs", f"local,mount_tag={tag},security_model=none,multidevs=remap,readonly={access},"
                       f"path={str(folder).replace(',', ',,')}"]


class Machine:
    """With `systemd`, that is the first process, and only D-Bus and logind are started."""

    def __init__(self, systemd=False, cpus=1, memory_mib=1024, kernel_arguments=()):
        debian = kernel.fetch(BUILD / "vm")
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="drvm")))
            # The one folder that the guest may write to. There it is $SHARED.
            self.shared = folder / "shared"
            self.shared.mkdir()
            self._console, self._numbers = folder / "console", itertools.count()
            (folder / "initrd").write_bytes(kernel.make_ram_disk(debian))
            arguments = ["console=ttyS0 quiet panic=-1 mitigations=off no_timer_check cryptomgr.notests",
                         *(["drover.systemd"] if systemd else []), *kernel_arguments]
            self._qemu = stack.enter_context(subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", "qemu-system-x86_64", "-nodefaults", "-no-user-config",
                 "-display", "none", "-nic", "none", "-no-reboot", "-machine", "q35,sata=off,smbus=off",
                 "-accel", "tcg,tb-size=256", "-cpu", "max,la57=off", "-smp", str(cpus), "-m", str(memory_mib),
                 "-kernel", debian / "vmlinux", "-initrd", folder / "initrd", "-append", " ".join(arguments),
                 *_share("host", "/", "on"), *_share("debian", debian, "on"), *_share("shared", self.shared, "off"),
                 "-chardev", f"file,id=console,append=on,path={self._console}", "-serial", "chardev:console",
                 "-device", "virtio-serial-pci", "-chardev", "stdio,id=agent,signal=off",
                 "-device", "virtserialport,chardev=agent"],
                stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stack.enter_context(self._console.open("ab")),
                bufsize=0))
            stack.callback(self._qemu.kill)
            self._await_status("ready", PATIENCE, "the boot")
            self._cleanup = stack.pop_all()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def _await_status(self, name, timeout, subject):
        deadline = time.monotonic() + timeout
        while select.select([self._qemu.stdout], [], [], max(0, deadline - time.monotonic()))[0]:
            answer = self._qemu.stdout.readline().decode().split()
            if not answer:
                raise MachineError(f"the guest stopped during {subject}\n{self.console()}")
            if answer[0] == name:  # Any other is the late answer to a command that timed out.
                return int(answer[1])
        raise MachineError(f"{subject} took over {timeout:g} s\n{self.console()}")

    def console(self):
        return self._console.read_text(errors="replace")[-6000:]

    def run(self, script, status=0, cwd="/", timeout=PATIENCE):
        """Runs a Bash script as root, until a command of it fails. A `status` of None allows any."""
        file = self.shared / str(next(self._numbers))
        file.write_text(f"set -eo pipefail\nexport PATH={PATH} HOME=/root LANG=C.UTF-8 SHARED=/run/vm/shared\n"
                        f"cd {shlex.quote(str(cwd))}\n{script}\n")
        self._qemu.stdin.write(f"{file.name}\n".encode())
        code = self._await_status(file.name, timeout, f"`{script}`")
        out, err = (file.with_suffix(suffix).read_text(errors="replace") for suffix in (".out", ".err"))
        assert status in (None, code), f"`{script}` gave {code}:\n{out[-2000:]}\n{err[-4000:]}"
        return subprocess.CompletedProcess(script, code, out, err)

    def output(self, script):
        return self.run(script).stdout.strip()

    def until(self, script):
        """Repeats a script until it succeeds, and gives its output."""
        deadline = time.monotonic() + PATIENCE
        while (result := self.run(script, status=None)).returncode != 0:
            assert time.monotonic() < deadline, f"`{script}` never succeeded:\n{result.stdout}\n{result.stderr}"
            time.sleep(0.2)
        return result.stdout.strip()
