"""Masters that only schedule, the workers that dial them, and a ledger that jobs keep themselves."""

import collections
import json
import signal

import pytest

from api import Worker
from harness import DROVERD, Server, eventually, shell

# Long enough that a loaded machine loses no worker by chance, and short enough to wait for.
LEASE = "4s"


def master(sandbox, name="master", config="", **settings):
    server = Server(sandbox, **{"data_dir": str(sandbox.folder / name), "name": name, "slots": 0} | settings)
    server.config = sandbox.folder / f"{name}.toml"
    server.configure(config)
    server.start()
    return server


def listed(server, name):
    """The connected worker of that name, or None."""
    return next((worker for worker in server.call("ListWorkers").workers
                 if worker.name == name and worker.health != Worker.DISCONNECTED), None)


def certify(sandbox, name, authority=None, host="localhost"):
    """Makes NAME.pem and NAME.key, signed by that authority or as one."""
    signer = ["-CA", f"{authority}.pem", "-CAkey", f"{authority}.key", "-addext", "basicConstraints=CA:FALSE",
              "-addext", f"subjectAltName=DNS:{host}"] if authority else []
    sandbox.run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
                "-subj", f"/CN={name}", "-days", "2", "-out", f"{name}.pem", "-keyout", f"{name}.key", *signer)
    return {"tls_cert": str(sandbox.folder / f"{name}.pem"), "tls_key": str(sandbox.folder / f"{name}.key")}


def with_hosts(sandbox, name, *addresses):
    """The start of a command line, under which that name has those addresses."""
    (sandbox.folder / "hosts").write_text("".join(f"{address} {name}\n" for address in addresses))
    wrapper = ("env", "RESOLV_MULTI=on", "unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"',
               sandbox.folder / "hosts")
    if (trial := sandbox.run(*wrapper, "true", status=None)).returncode != 0:
        pytest.skip(f"cannot replace /etc/hosts in a mount namespace: {trial.stderr.decode()}")
    return wrapper


class RemoteWorker:
    """One `droverd worker`. Unless it is killed, it must exit cleanly when the test ends."""

    def __init__(self, sandbox, name, servers, config="", program=(DROVERD,), **settings):
        self.name = name
        self.config = sandbox.folder / f"{name}.toml"
        self.settings = {
            "name": name, "slots": 2, "masters": [server.address for server in servers], "log_format": "json",
            "metrics_listen": "127.0.0.1:0", "kill_grace": "500ms", "drain_grace": "0s"} | settings
        self.configure(config)
        self.process = sandbox.spawn(*program, "worker", "--config", self.config)
        sandbox.on_exit_first.callback(self._finish)  # While its masters can hear its goodbye.
        for server in servers:
            eventually(lambda: self._joined(server))

    configure, log, logged_address = Server.configure, Server.log, Server.logged_address
    http, metrics, await_metrics = Server.http, Server.metrics, Server.await_metrics
    stop, await_exit, crash, kill = Server.stop, Server.await_exit, Server.crash, Server.kill

    def _joined(self, server):
        assert self.process.poll() is None, self.process.err.read_text()
        return listed(server, self.name)

    def _finish(self):
        if self.process:
            self.stop()

    def reload(self, config="", **settings):
        self.configure(config, **settings)
        self.process.send_signal(signal.SIGHUP)

    def has_logged(self, phrase):
        return any(phrase in json.dumps(line) for line in self.log())


class Ledger:
    """Each attempt holds its job's lock for as long as any of its processes lives, and notes what it does."""

    SCRIPT = """ledger=$1 name=$2; shift 2
        exec 9>"$ledger/$name.lock"
        flock -n 9 || echo "overlap $name" >>"$ledger/lines"
        echo "start $name" >>"$ledger/lines"
        echo $$
        "$@" && echo "end $name" >>"$ledger/lines" """

    def __init__(self, sandbox):
        self.folder = sandbox.folder / "ledger"
        self.folder.mkdir()
        (self.folder / "lines").touch()

    def job(self, name, *argv, **fields):
        return shell(self.SCRIPT, self.folder, name, *argv, **fields)

    def names(self, kind):
        lines = (line.partition(" ") for line in (self.folder / "lines").read_text().splitlines())
        return [name for first, _, name in lines if first == kind]

    def count(self, kind):
        return collections.Counter(self.names(kind))

    def most_at_once(self):
        """For a ledger in which no attempt was cut short."""
        now = most = 0
        for line in (self.folder / "lines").read_text().splitlines():
            now += 1 if line.startswith("start") else -1
            most = max(most, now)
        return most


class Network:
    """Two network namespaces, `near` and `far`, with one cable between them."""

    NEAR, FAR = "192.0.2.1", "192.0.2.2"

    def __init__(self, sandbox):
        self._sandbox = sandbox
        if (trial := sandbox.run("unshare", "--net", "true", status=None)).returncode != 0:
            pytest.skip(f"cannot make a network namespace: {trial.stderr.decode()}")
        (self.near, _), (self.far, far_pid) = self._namespace(), self._namespace()
        cable = sandbox.run(*self.near, "ip", "link", "add", "cable", "type", "veth", "peer", "name", "cable",
                            "netns", far_pid, status=None)
        if cable.returncode != 0:
            pytest.skip(f"cannot make a veth pair: {cable.stderr.decode()}")
        for side, address in (self.near, self.NEAR), (self.far, self.FAR):
            sandbox.run(*side, "ip", "address", "add", f"{address}/24", "dev", "cable")
            for device in "lo", "cable":
                sandbox.run(*side, "ip", "link", "set", device, "up")

    def _namespace(self):
        holder = self._sandbox.spawn("unshare", "--net", "sh", "-c", "echo made; exec sleep 900")
        eventually(holder.out.read_text)
        return ("nsenter", f"--net=/proc/{holder.pid}/ns/net"), holder.pid

    def cut(self):
        """Packets vanish, and neither end is told."""
        self._sandbox.run(*self.near, "ip", "address", "del", f"{self.NEAR}/24", "dev", "cable")

    def mend(self):
        self._sandbox.run(*self.near, "ip", "address", "add", f"{self.NEAR}/24", "dev", "cable")
