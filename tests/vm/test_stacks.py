"""Stacks where Yama lets a process trace only its descendants, as on Ubuntu, and the server is not root."""

import shlex
import shutil

import pytest

USER = "setpriv --reuid nobody --regid nogroup --clear-groups env HOME=/run/user"
PYTHON = "import threading\ndef wait_for_reply(): threading.Event().wait()\nwait_for_reply()"


@pytest.fixture
def server(vm):
    # These are copies, as the user may be unable to enter the folders that hold them.
    vm.run("""echo 1 >/proc/sys/kernel/yama/ptrace_scope
              install -d -o nobody /run/user
              for name in drover droverd; do cp --remove-destination "$(realpath /usr/local/bin/$name)" /usr/local/bin/; done""")
    if py_spy := shutil.which("py-spy"):
        vm.run(f"cp {shlex.quote(py_spy)} /usr/local/bin/")
    vm.run(f"{USER} droverd --stall-after 3s &")
    vm.until(f"{USER} drover workers")
    return vm


def await_frame(vm, function, *argv):
    """The emulator is too slow for `drover why` to wait for stacks, so this reads those that follow STUCK."""
    id = vm.output(f"{USER} drover submit -- {shlex.join(argv)}")
    vm.run(f"{USER} drover wait --return-on-stuck {id}", status=3)
    vm.until(f"""{USER} drover show --json {id} | tee /dev/stderr | grep '"function":"{function}"'""")


def test_a_grandchild_has_a_native_stack(server):
    await_frame(server, "Perl_runops_standard", "sh", "-c", "perl -MPOSIX -e pause; true")


def test_python_has_its_own_stack(server):
    if not shutil.which("py-spy"):
        pytest.skip("there is no py-spy; ./dev setup installs it")
    await_frame(server, "wait_for_reply", "python3", "-c", PYTHON)
