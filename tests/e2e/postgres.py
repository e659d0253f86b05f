"""A throwaway PostgreSQL server from Debian's package, and two things to put in front of it: PgBouncer, and a proxy
that can misbehave.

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
import time
from pathlib import Path

PASSWORD = "s3cret-of-the-database"


def programs():
    """Debian keeps them out of PATH."""
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: int(path.parts[4]))
    return (found[-1] if found else Path(shutil.which("initdb") or "initdb")).parent


def reserve_port(exit_stack):
    """It is held for good, and shared with the server, so that nobody takes it during an outage."""
    reservation = exit_stack.enter_context(socket.socket())
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    return reservation.getsockname()[1]


class Postgres:
    def __init__(self, exit_stack, parent="/tmp", standby_of=None):
        self.folder = Path(exit_stack.enter_context(tempfile.TemporaryDirectory(prefix="drpg", dir=parent)))
        # It refuses to run as root.
        self._owner = {"user": "nobody", "group": "nogroup", "extra_groups": []} if os.geteuid() == 0 else {}
        if self._owner:
            shutil.chown(self.folder, "nobody")
        (self.folder / "password").write_text(PASSWORD + "\n")
        if standby_of:
            self._tool("pg_basebackup", "-d", standby_of.uri(password=True), "--write-recovery-conf", "--no-sync",
                       "--checkpoint=fast")
        else:
            self._tool("initdb", "-U", "drover", "-A", "scram-sha-256", "--pwfile=password", "--no-sync", "--no-locale",
                       "-E", "UTF8")
        self.port, self._databases = reserve_port(exit_stack), 0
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

    def promote(self):
        self._tool("pg_ctl", "-w", "promote")

    def uri(self, database="postgres", port=None, password=False):
        return f"postgresql://drover{':' + PASSWORD if password else ''}@127.0.0.1:{port or self.port}/{database}"

    def query(self, sql, database="postgres"):
        return subprocess.run([programs() / "psql", "-XAtc", sql, self.uri(database, password=True)],
                              check=True, stdout=subprocess.PIPE, text=True).stdout.strip()

    def new_database(self):
        self._databases += 1
        self.query(f"CREATE DATABASE test{self._databases}")
        return f"test{self._databases}"


class PgBouncer:
    """In transaction mode, for one user whose password is PASSWORD."""

    def __init__(self, sandbox, postgres, user):
        self.port = reserve_port(sandbox.on_exit)
        # Where it can read them once it has given up being root.
        users, config = (postgres.folder / f"pgbouncer{self.port}.{kind}" for kind in ("users", "ini"))
        users.write_text(f'"{user}" "{PASSWORD}"\n')
        config.write_text(f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n[pgbouncer]\n"
                          f"listen_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
                          f"auth_type = scram-sha-256\nauth_file = {users}\n"
                          "pool_mode = transaction\nserver_round_robin = 1\n")
        self.process = sandbox.spawn("pgbouncer", *(["--user", "nobody"] if os.geteuid() == 0 else []), config)

    def listens(self):
        assert self.process.poll() is None, self.process.err.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Proxy:
    """Passes bytes on until it is given a `fault`. All but a partition strike at commits of new jobs: the next one, or
    every one."""

    def __init__(self, exit_stack, port):
        self._target = port
        self._listener = exit_stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        exit_stack.callback(self._listener.shutdown, socket.SHUT_RDWR)
        self.port = self._listener.getsockname()[1]
        self.fault = None
        self.seconds_to_connect = 0
        self.struck = threading.Event()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                time.sleep(self.seconds_to_connect)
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
                if schedules and self.fault == "hang every commit":
                    sink.sendall(data[:data.index(b"INSERT INTO drover_specs")])
                    return
                if schedules and self.fault == "break every commit":
                    break
                if self.fault != "partition":
                    sink.sendall(data)
        for end in source, sink:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


if __name__ == "__main__":
    with contextlib.ExitStack() as stack:
        uri = Postgres(stack).uri(password=True)
        sys.exit(subprocess.run(sys.argv[1:], env=os.environ | {"DROVER_TEST_POSTGRES": uri}).returncode)
