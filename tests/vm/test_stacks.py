"""Stacks where Yama lets a process trace only its descendants, as on Ubuntu, and the server is not root."""

import json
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


def functions_on_stacks(vm, *argv):
    id = vm.output(f"{USER} drover submit -- {shlex.join(argv)}")
    vm.run(f"{USER} drover wait --return-on-stuck {id}", status=3)
    diagnosis = json.loads(vm.output(f"{USER} drover why --json {id}"))["fresh_diagnosis"]
    return [frame.get("function", "") for process in diagnosis["processes"] for thread in process["threads"]
            for frame in thread.get("stack", [])]


def test_a_grandchild_has_a_native_stack(server):
    assert "Perl_runops_standard" in functions_on_stacks(server, "sh", "-c", "perl -MPOSIX -e pause; true")


def test_python_has_its_own_stack_as_the_command_and_as_a_grandchild(server):
    if not shutil.which("py-spy"):
        pytest.skip("there is no py-spy; ./dev setup installs it")
    assert "wait_for_reply" in functions_on_stacks(server, "python3", "-c", PYTHON)
    assert "wait_for_reply" in functions_on_stacks(server, "sh", "-c", 'python3 -c "$0"; true', PYTHON)
