"""Confined jobs on Debian's kernel, whose Landlock has ABI 2, under Yama and with a server that is not root."""

import shlex
import shutil

import pytest

USER = "setpriv --reuid nobody --regid nogroup --clear-groups env HOME=/run/user"
SUBMITTER = f"{USER} DROVER_TOKEN=the-submit-token-0123456789 drover --server 127.0.0.1:7400"
DATA = "/run/user/.local/state/drover"
PYTHON = "import threading\ndef wait_for_reply(): threading.Event().wait()\nwait_for_reply()"
# Tries each way in, and prints those that worked. Its arguments are the data folder and an admin's running job.
ATTEMPTS = """
import os, sys
data, job = sys.argv[1:]
ways = {"read": lambda: open(data + "/token"), "write": lambda: open(data + "/token", "a"),
        "truncate": lambda: os.truncate(data + "/drover.db", 0),
        "truncate on open": lambda: os.open(data + "/token", os.O_TRUNC | 3),
        "truncate a readable file": lambda: os.open("/run/user/drover.toml", os.O_TRUNC),
        "trace": lambda: open(f"/proc/{job}/mem"), "look through": lambda: open(f"/proc/{job}/root{data}/token"),
        "write elsewhere": lambda: open(os.environ["DROVER_TMPDIR"] + "/file", "w")}
for name, way in ways.items():
    try:
        way()
        print(name)
    except OSError:
        pass
"""


@pytest.mark.parametrize("way, max_namespaces", [("mount namespace", 100), ("Landlock", 0)])
def test_a_confined_job_is_kept_out_and_still_has_stacks(vm, way, max_namespaces):
    # The programs are copies, as the user may be unable to enter the folders that hold them.
    vm.run(f"""echo 1 >/proc/sys/kernel/yama/ptrace_scope
               echo {max_namespaces} >/proc/sys/user/max_user_namespaces
               install -d -o nobody /run/user
               for file in /usr/local/bin/drover{{,d}}; do cp --remove-destination "$(realpath $file)" $file; done
               cd /run/user
               {USER} sh -c 'echo the-submit-token-0123456789 >submit; echo "slots = 4" >drover.toml'""")
    if py_spy := shutil.which("py-spy"):
        vm.run(f"cp {shlex.quote(py_spy)} /usr/local/bin/")
    vm.run(f"{USER} droverd --config drover.toml --listen 127.0.0.1:7400 --submit-token-file submit &", cwd="/run/user")
    vm.until(f"{USER} drover workers | grep '{way}'")

    vm.run(f"{USER} drover submit --stall-after 1h -- sleep 6000")
    vm.until("pgrep -x sleep")
    attempts = f"python3 -c {shlex.quote(ATTEMPTS)} {DATA} $(pgrep -f '^sleep 6000')"
    assert vm.output(f"{SUBMITTER} run -- {attempts}") == "write elsewhere"

    nested = "unset DROVER_TOKEN; drover list >/dev/null && { drover pause default || echo refused; }"
    assert vm.output(f"{SUBMITTER} run -- sh -c {shlex.quote(nested)}") == "refused"
    vm.run(f"{USER} drover pause other")

    id = vm.output(f"{SUBMITTER} submit --stall-after 3s -- python3 -c {shlex.quote(PYTHON)}")
    function = "wait_for_reply" if py_spy else "Py_RunMain"
    vm.until(f"""{USER} drover show --json {id} | tee /dev/stderr | grep '"function":"{function}"'""")
