"""The Debian package and its units, under systemd."""

import json
import subprocess

import pytest

from machine import BUILD, Machine

# `drover` for the system's server.
DROVER = "runuser -u drover -- env DROVER_DATA_DIR=/var/lib/drover drover"
GREET = """printf '[tasks.greet]\\ncommand = ["echo", "hello"]\\n'"""
# It runs until /tmp/go is there.
WAITING_JOB = "--shell -- 'until [ -e /tmp/go ]; do sleep 0.2; done; echo attempt $DROVER_ATTEMPT'"
UNITS = "droverd droverd-worker"


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    subprocess.run(["cpack", "--config", BUILD / "CPackConfig.cmake", "-D", "CPACK_COMPONENTS_ALL=programs",
                    "-B", folder], check=True, umask=0o022)
    (path,) = folder.glob("drover_*.deb")
    return path


class Debian(Machine):
    def __init__(self, package):
        super().__init__(systemd=True)
        self._package = package
        # The host has the package's dependencies, but the emulator would take long to read its whole list.
        self.run("""mount -t tmpfs empty /var/lib/dpkg
                    mkdir /var/lib/dpkg/{info,updates}
                    touch /var/lib/dpkg/status""")

    def install(self):
        self.run(f"dpkg --force-depends --install '{self._package}'")

    def show(self, unit, name):
        return self.output(f"systemctl show --value -p {name} {unit}")

    def start_master(self):
        self.run("systemctl enable --now droverd")
        self.until(f"{DROVER} workers")

    def start_master_and_worker(self):
        self.run("""echo 'slots = 0' >/etc/drover/drover.toml
                    printf 'masters = ["unix:/var/lib/drover/drover.sock"]\\nname = "second"\\n' >/etc/drover/worker.toml""")
        self.start_master()
        self.run("systemctl enable --now droverd-worker")
        self.until(f"{DROVER} workers | grep second")

    def start_waiting_job(self, drover=DROVER):
        id = self.output(f"{drover} submit {WAITING_JOB}")
        self.until(f"{drover} show --json {id} | grep STARTED")
        return id


@pytest.fixture
def debian(package):
    with Debian(package) as machine:
        machine.install()
        yield machine
        # pytest shows this if the test has failed.
        print(machine.run("journalctl --no-pager -n 60", status=None).stdout)


def test_the_server_is_started_reloaded_restarted_and_stopped(debian):
    assert debian.run(f"systemctl is-active {UNITS}", status=None).stdout.split() == ["inactive"] * 2
    debian.start_master()
    assert debian.output(f"{DROVER} run -- id -un") == "drover"
    pid = debian.show("droverd", "MainPID")

    debian.run("echo 'slot = 1' >/etc/drover/drover.toml")
    debian.run("systemctl reload droverd", status=1)
    debian.run(f"{GREET} >/etc/drover/drover.toml; systemctl reload droverd")
    debian.until(f"{DROVER} workers --json | grep greet")
    assert debian.show("droverd", "MainPID") == pid

    debian.run(f"kill -KILL {pid}")
    assert debian.until(f"{DROVER} run --task greet") == "hello"

    id = debian.start_waiting_job()
    debian.run("systemctl stop --no-block droverd")
    debian.until("journalctl -u droverd | grep -i drain")
    debian.run("touch /tmp/go; systemctl stop droverd")
    assert debian.show("droverd", "Result") == "success"
    debian.start_master()
    assert debian.output(f"{DROVER} logs {id}") == "attempt 1"


def test_a_worker_alone_on_its_machine_has_a_home(debian):
    debian.run("systemctl start droverd-worker")
    debian.until("systemctl is-failed droverd-worker")  # It has no master yet.
    assert debian.show("droverd-worker", "NRestarts") == "0"

    debian.run("""echo a-token-of-some-length >/etc/drover/token
                  systemd-run droverd --data-dir /run/master --slots 0 --listen 127.0.0.1:7400 \\
                    --worker-token-file /etc/drover/token
                  printf 'masters = ["127.0.0.1:7400"]\\ntoken_file = "token"\\n' >/etc/drover/worker.toml
                  systemctl start droverd-worker""")
    drover = "drover --server 127.0.0.1:7400 --token-file /run/master/token"
    debian.until(f"{drover} workers")
    assert debian.output(f"{drover} run --shell -- 'touch ~/file && id -un && echo ~'") == "drover\n/var/lib/drover"

    debian.run(f"{GREET} >>/etc/drover/worker.toml; systemctl reload droverd-worker")
    assert debian.output(f"{drover} run --task greet") == "hello"
    debian.run("systemctl stop droverd-worker")
    assert debian.show("droverd-worker", "Result") == "success"


def test_an_upgrade_restarts_what_runs_and_a_purge_keeps_the_jobs(debian):
    debian.start_master_and_worker()
    id = debian.output(f"{DROVER} submit --delay 24h -- true")
    before = debian.show(UNITS, "MainPID").split()
    debian.install()
    after = debian.show(UNITS, "MainPID").split()
    assert len(after) == 2 and not {"0", *before} & set(after)
    debian.until(f"{DROVER} workers")
    assert json.loads(debian.output(f"{DROVER} run --json -- true"))["attempts"][0]["worker"] == "second"

    debian.run("dpkg --remove drover")
    debian.run("; ".join(f"test ! -e /proc/{pid}" for pid in after))
    assert debian.output("find /etc/systemd/system -name 'droverd*'; cat /etc/drover/drover.toml") == "slots = 0"
    debian.run("dpkg --purge drover; test ! -e /etc/drover")
    debian.install()
    debian.start_master()
    assert json.loads(debian.output(f"{DROVER} show --json {id}"))["state"] == "ACCEPTED"


def test_the_package_starts_and_stops_nothing_that_policy_rc_d_forbids(debian):
    debian.start_master_and_worker()
    before = debian.show(UNITS, "MainPID")
    debian.run("printf '#!/bin/sh\\nexit 101\\n' >/usr/sbin/policy-rc.d; chmod +x /usr/sbin/policy-rc.d")
    debian.install()
    assert debian.show(UNITS, "MainPID") == before
    debian.run("dpkg --remove drover")
    assert debian.show(UNITS, "MainPID") == before


def test_a_users_server_reloads_and_outlives_the_session_that_started_it(debian):
    debian.run("""useradd --create-home ann
                  mkdir /etc/systemd/logind.conf.d
                  printf '[Login]\\nUserStopDelaySec=0\\n' >/etc/systemd/logind.conf.d/now.conf
                  systemctl restart systemd-logind
                  mkdir /etc/systemd/user/droverd.service.d
                  printf '[Service]\\nExecStart=\\nExecStart=droverd --config %%h/drover.toml\\n' \\
                    >/etc/systemd/user/droverd.service.d/config.conf""")

    def in_a_session(script):
        """Logs in, runs the script, and logs out."""
        debian.run(f"runuser --login ann <<'END'\n{script}\nEND")
        debian.until("test -z \"$(loginctl list-sessions --no-legend)\"")

    in_a_session("touch drover.toml && systemctl --user enable --now droverd")
    assert debian.output("loginctl show-user --value -p State ann") == "lingering"
    drover = "runuser -u ann -- drover"
    debian.until(f"{drover} workers")
    id = debian.start_waiting_job(drover)
    in_a_session(f"{GREET} >drover.toml && systemctl --user reload droverd")
    debian.run("touch /tmp/go")
    assert debian.output(f"{drover} run --task greet") == "hello"
    assert debian.output(f"{drover} wait {id} >&2; {drover} logs {id}") == "attempt 1"
