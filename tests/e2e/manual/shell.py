"""Types the manual's commands into one Bash, and compares what comes out with what the page shows.

A command must exit with 0, or with the N of its comment `# Exits N`. One that ends in `&` must still be
running at the end, and then exit with 0 on SIGTERM.

In the output shown, `…` is any text within a line, or alone on a line any lines.
A pid, a date, a time or a duration stands for any other.
"""

import contextlib
import os
import re
import select
import shlex
import signal
import subprocess
import time
from pathlib import Path

PROPS = Path(__file__).with_name("props.bash")
VARYING = [r"pid \d+", r"\d{4}-\d\d-\d\d", r"\d\d:\d\d:\d\d(?:\.\d+)?", r"\b\d+(?:\.\d+)?m?s\b"]


def matches(shown, output):
    def piece(text):
        if text == "…":
            return ".*"
        return next((pattern for pattern in VARYING if re.fullmatch(pattern, text)), re.escape(text))

    def line(text):
        if text.strip() == "…":
            return r"(?:.*\n)*"
        return "".join(map(piece, re.split(f"({'|'.join(['…', *VARYING])})", text))) + r"\n"

    output = "".join(text.rstrip() + "\n" for text in output.splitlines())
    return bool(re.fullmatch("".join(map(line, shown.splitlines())), output))


def _is_whole(command):
    check = subprocess.run(["bash", "-n"], input=command, capture_output=True, text=True)
    return not (check.stderr or command.endswith("\\\n"))


def commands_of(block):
    """Each command, with the output shown for it, or None in an `sh` block."""
    prompt = "$ " if block.language == "console" else ""
    found, lines = [], block.text.splitlines(keepends=True)
    while lines:
        assert lines[0].startswith(prompt), f"{block.place}: output without a command"
        command, shown = lines.pop(0).removeprefix(prompt), "" if prompt else None
        while not _is_whole(command):
            assert lines, f"{block.place}: an unfinished command"
            command += lines.pop(0)
        while prompt and lines and not lines[0].startswith(prompt):
            shown += lines.pop(0)
        found.append((command, shown))
    return found


class Shell:
    """`stand_ins` maps patterns to what replaces them, in commands, files and the output shown."""

    def __init__(self, scratch, cwd, env, stand_ins, patience):
        self._scratch, self._stand_ins, self._patience = scratch, stand_ins, patience
        self._count, self._background = 0, []
        self._bash = subprocess.Popen(["bash", "--norc"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True,
                                      cwd=cwd, env=env, start_new_session=True)
        self.run(f"set -o pipefail; . {shlex.quote(str(PROPS))}", "props.bash")

    def __enter__(self):
        return self

    def __exit__(self, error, *_):
        try:
            for pid, command, place, log in reversed(self._background if not error else []):
                status, _ = self._type(f"kill {pid} && wait {pid}", place)
                assert status == 0, f"{place}: {command} did not last, or ended badly:\n{log.read_text()}"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._bash.pid, signal.SIGKILL)
            self._bash.communicate()

    def localise(self, text):
        if not self._stand_ins:
            return text
        replacements = list(self._stand_ins.values())
        return re.sub("|".join(f"({pattern})" for pattern in self._stand_ins),
                      lambda found: str(replacements[found.lastindex - 1]), text)

    def _type(self, command, place):
        """Gives its status, and the file that it writes to."""
        self._count += 1
        script, log = (self._scratch / f"{name}.{self._count}" for name in ("command", "output"))
        script.write_text(command)
        print(f". {shlex.quote(str(script))} </dev/null >>{shlex.quote(str(log))} 2>&1; echo $?",
              file=self._bash.stdin, flush=True)
        answer = select.select([self._bash.stdout], [], [], self._patience)[0] and self._bash.stdout.readline()
        assert answer, f"{place}: {command} did not return:\n{log.read_text()}"
        return int(answer), log

    def _await_server(self, pid, place, log):
        """A reader would wait for this line of the log, too."""
        deadline, process = time.monotonic() + self._patience, Path("/proc", pid)
        while True:
            assert process.exists() and time.monotonic() < deadline, f"{place}: no server:\n{log.read_text()}"
            with contextlib.suppress(OSError):
                if (process / "exe").readlink().name == "droverd" and re.search(
                        r"\bready\b", (process / "fd/2").read_text()):
                    return
            time.sleep(0.02)

    def run(self, command, place, shown=None):
        command = self.localise(command).strip()
        status, log = self._type(command, place)
        if re.search(r" &( +#.*)?$", command):
            pid = self._type("echo $!", place)[1].read_text().strip()
            self._background.append((pid, command, place, log))
            if command.startswith("droverd"):
                self._await_server(pid, place, log)
            assert not shown, f"{place}: the output of a background command cannot be compared"
            return
        output = log.read_text(errors="replace")
        wanted = re.search(r"# Exits (\d+)", command)
        assert status == int(wanted[1] if wanted else 0), f"{place}: {command} exited with {status}:\n{output}"
        assert shown is None or matches(self.localise(shown), output), (
            f"{place}: {command} is shown to print:\n{shown}but printed:\n{output}")

    def save(self, name, block):
        copy = self._scratch / "file"
        copy.write_text(self.localise(block.text))
        self.run(f"install -Dm644 {shlex.quote(str(copy))} {shlex.quote(name)}", block.place)

    def follow(self, block):
        if "given" in block.marks:
            self.run(block.marks["given"], block.place)
        if block.language == "toml":
            name = block.marks.get("file", "drover.toml")
            self.save(name, block)
            self.run(f"droverd {'worker' * (name == 'worker.toml')} --config {name} --check", block.place)
        elif "file" in block.marks:
            self.save(block.marks["file"], block)
        elif block.is_shell:
            for command, shown in commands_of(block):
                self.run(command, block.place, shown)
        if "then" in block.marks:
            self.run(block.marks["then"], block.place)
