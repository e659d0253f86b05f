"""Things for jobs to hang on, and a terminal to look at."""

import fcntl
import os
import shlex
import socket
import subprocess

import pytest

from harness import FIXTURE_MOUNT, PATIENCE, command, eventually


class Gate:
    """A lock that the test holds. Jobs that pass through it hang until it is opened."""

    def __init__(self, sandbox, name="gate"):
        self.path = sandbox.folder / name
        self._file = sandbox.on_exit.enter_context(self.path.open("w"))
        fcntl.flock(self._file, fcntl.LOCK_EX)

    def open(self):
        fcntl.flock(self._file, fcntl.LOCK_UN)

    def argv(self, *then):
        return ["flock", "--shared", str(self.path), *(then or ["true"])]

    def job(self, *then, **fields):
        return command(*self.argv(*then), **fields)


def fifo(sandbox):
    path = sandbox.folder / "fifo"
    os.mkfifo(path)
    return path


def listener(sandbox):
    """A TCP peer on loopback that takes connections and says nothing."""
    peer = sandbox.on_exit.enter_context(socket.create_server(("127.0.0.1", 0)))
    peer.settimeout(PATIENCE)
    return peer


class Mount:
    """A FUSE mount with `data`, `program` and `folder`, that can stop answering."""

    def __init__(self, sandbox):
        self.path = sandbox.folder / "mnt"
        self.path.mkdir()
        self._daemon = subprocess.Popen(
            [FIXTURE_MOUNT, self.path], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        sandbox.on_exit.callback(self._daemon.communicate, timeout=PATIENCE)
        if (greeting := self._daemon.stdout.readline().strip()) != "ready":
            pytest.skip(greeting)

    def _ask(self, request):
        print(request, file=self._daemon.stdin, flush=True)
        return self._daemon.stdout.readline().strip()

    def hang(self):
        assert self._ask("hang") == "ok"

    def resume(self):
        assert self._ask("resume") == "ok"

    def waiting_requests(self):
        return int(self._ask("held"))


def small_disk(sandbox, mebibytes):
    path = sandbox.folder / "disk"
    path.mkdir()
    mount = sandbox.run("mount", "-t", "tmpfs", "-o", f"size={mebibytes}m", "tmpfs", path, status=None)
    if mount.returncode != 0:
        pytest.skip(f"cannot mount a tmpfs: {mount.stderr.decode()}")
    sandbox.on_exit.callback(sandbox.run, "umount", "--lazy", path)
    return path


class Terminal:
    """Runs a shell command in a tmux of its own, then shows "exit STATUS"."""

    def __init__(self, sandbox, script, columns, rows):
        self._sandbox = sandbox
        self._tmux("new-session", "-d", "-x", columns, "-y", rows,
                   "sh -c " + shlex.quote(f'{script}; echo "exit $?"; exec cat'))
        sandbox.on_exit.callback(self._tmux, "kill-server")

    def _tmux(self, *arguments):
        private = ["-S", self._sandbox.folder / "tmux.sock", "-f", os.devnull]
        return self._sandbox.run("tmux", *private, *arguments, env={"SHELL": "/bin/sh"}).stdout.decode()

    def lines(self):
        """What is on the screen and has scrolled off it. A line that has wrapped is given whole."""
        screen = self._tmux("capture-pane", "-p", "-J", "-S", "-")
        return [line.rstrip() for line in screen.rstrip().splitlines()]

    def showing(self, *phrases):
        """Waits for all of these, and gives the lines."""
        def look():
            lines = self.lines()
            return all(phrase in " ".join(" ".join(lines).split()) for phrase in phrases) and lines
        try:
            return eventually(look)
        except AssertionError:
            pytest.fail(f"never saw {phrases} in:\n" + "\n".join(self.lines()))

    def press(self, key):
        self._tmux("send-keys", key)

    def resize(self, columns, rows):
        self._tmux("resize-window", "-x", columns, "-y", rows)
