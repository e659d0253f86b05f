"""A throwaway PostgreSQL server from Debian's package, and a proxy that can misbehave in front of it.

As a program, it runs its arguments with DROVER_TEST_POSTGRES set to such a server's URI.
"""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

PASSWORD = "s3cret-of-the-database"


def programs():
    """Debian keeps them out of PATH."""
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: int(path.parts[4]))
    return (found[-1] if found else Path(shutil.which("initdb") or "initdb")).parent


class Postgres:
    def __init__(self, exit_stack, parent="/tmp"):
        self.folder = Path(exit_stack.enter_context(tempfile.TemporaryDirectory(prefix="drpg", dir=parent)))
        # It refuses to run as root.
        self._owner = {"user": "nobody", "group": "nogroup", "extra_groups": []} if os.geteuid() == 0 else {}
        if self._owner:
            shutil.chown(self.folder, "nobody")
        (self.folder / "password").write_text(PASSWORD + "\n")
        self._tool("initdb", "-U", "drover", "-A", "scram-sha-256", "--pwfile=password", "--no-sync", "--no-locale",
                   "-E", "UTF8")
        # Held for good, and shared with the server, so that nobody takes the port during an outage.
        self._reservation = exit_stack.enter_context(socket.socket())
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind(("127.0.0.1", 0))
        self.port, self._databases = self._reservation.getsockname()[1], 0
        self.start()
        exit_stack.callback(self.stop)

    def _tool(self, name, *arguments, check=True):
        subprocess.run([programs() / name, "-D", "data", *arguments], cwd=self.folder, check=check,
                       stdout=subprocess.DEVNULL, **self._owner)

    def start(self):
        self._tool("pg_ctl", "-w", "-l", "log", "-o", f"-h 127.0.0.1 -p {self.port} -k ''", "start")

    def stop(self):
        """As in a crash."""
        self._tool("pg_ctl", "-w", "-m", "immediate", "stop", check=False)

    def uri(self, database="postgres", port=None, password=False):
        return f"postgresql://drover{':' + PASSWORD if password else ''}@127.0.0.1:{port or self.port}/{database}"

    def query(self, sql, database="postgres"):
        return subprocess.run([programs() / "psql", "-XAtc", sql, self.uri(database, password=True)],
                              check=True, stdout=subprocess.PIPE, text=True).stdout.strip()

    def new_database(self):
        self._databases += 1
        self.query(f"CREATE DATABASE test{self._databases}")
        return f"test{self._databases}"


class Proxy:
    """Passes bytes on until it is given a `fault`. Two of those strike at the next commit of new jobs."""

    def __init__(self, exit_stack, port):
        self._target = port
        self._listener = exit_stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        exit_stack.callback(self._listener.shutdown, socket.SHUT_RDWR)
        self.port = self._listener.getsockname()[1]
        self.fault = None
        self.struck = threading.Event()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.create_connection(("127.0.0.1", self._target))
                doomed = threading.Event()
                for ends in (client, server), (server, client):
                    ends[1].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=[*ends, doomed, ends[0] is client], daemon=True).start()

    def _pump(self, source, sink, doomed, upstream):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 20):
                if doomed.is_set() and not upstream:
                    self.struck.set()
                    break
                schedules = upstream and b"INSERT INTO drover_specs" in data
                if schedules and self.fault == "lose the answer":
                    self.fault = None
                    doomed.set()
                if schedules and self.fault == "keep the transaction open":
                    self.fault = None
                    sink.sendall(data[:data.index(b"\0COMMIT\0") - 5])
                    self.struck.set()
                    return
                if self.fault != "partition":
                    sink.sendall(data)
        for end in source, sink:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


if __name__ == "__main__":
    with contextlib.ExitStack() as stack:
        uri = Postgres(stack).uri(password=True)
        sys.exit(subprocess.run(sys.argv[1:], env=os.environ | {"DROVER_TEST_POSTGRES": uri}).returncode)
