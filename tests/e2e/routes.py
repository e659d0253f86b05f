"""The ways by which a shell's `drover` can reach a job: the socket or TCP, to a local or a remote worker."""

import subprocess

import pytest

from fleet import RemoteWorker
from harness import DROVER, PATIENCE

ROUTES = ["socket", "tcp", "socket to a remote worker", "tcp to a remote worker"]


class Shell:
    """Runs bash in the sandbox, with a `drover` that reaches the server by one route."""

    def __init__(self, sandbox, server, tcp=False):
        self.sandbox, self.server = sandbox, server
        self.env = {"PATH": f"{DROVER.parent}:{sandbox.env['PATH']}", "DROVER_SERVER": server.address}
        if tcp:
            self.env |= {"DROVER_SERVER": server.logged_address("listening"),
                         "DROVER_TOKEN_FILE": str(server.data / "token")}

    def run(self, script, **options):
        return self.sandbox.run("bash", "-o", "pipefail", "-c", script, env=self.env, **options)

    def out(self, script, **options):
        return self.run(script, **options).stdout.decode()

    def spawn(self, script, **options):
        return self.sandbox.spawn("bash", "-o", "pipefail", "-c", script, env=self.env, **options)

    def piped(self, *arguments, stdin=subprocess.DEVNULL):
        """Starts `drover` itself with pipes that the test reads when it likes."""
        process = subprocess.Popen([DROVER, *map(str, arguments)], stdin=stdin, stdout=subprocess.PIPE,
                                   stderr=subprocess.PIPE, cwd=self.sandbox.folder, env=self.sandbox.env | self.env)
        self.sandbox.on_exit.enter_context(process)
        self.sandbox.on_exit.callback(process.kill)
        return process


def shell_by(sandbox, route="socket", config="", **settings):
    remote = "remote" in route
    if route.startswith("tcp"):
        settings["listen"] = "127.0.0.1:0"
    server = sandbox.server(config, **({"slots": 0} if remote else {}) | settings)
    if remote:
        RemoteWorker(sandbox, "far", [server], slots=4)
    return Shell(sandbox, server, tcp=route.startswith("tcp"))


def rest_of(process):
    """Its output and errors from here on. It must succeed."""
    out, err = process.communicate(timeout=PATIENCE)
    assert process.returncode == 0, err.decode()
    return out, err


def numbers(count):
    """What `seq COUNT` prints."""
    return subprocess.run(["seq", str(count)], stdout=subprocess.PIPE, check=True).stdout


every_route = pytest.mark.parametrize("route", ROUTES)
