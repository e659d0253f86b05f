"""Reads the cases in hung.toml and healthy.toml."""

import shutil
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Case:
    """One program in one situation. It runs in a folder of its own.

    Commands, scripts and patterns may use $PROGRAMS, $WORK_SECONDS, and what `peer` or `beside` has printed.
    """

    name: str
    hung: bool
    # What happens, for the manual's table.
    what: str
    # The job: either a command's words, or a Bash script.
    command: str = ""
    script: str = ""
    # The programs that it needs, beyond Bash, curl, Perl and Python.
    needs: list[str] = field(default_factory=list)
    # A Bash script that runs to its end first.
    prepare: str = ""
    # What runs outside the job: the arguments of peer.py, or a Bash script. The job is submitted once that has
    # printed a line, which may hold NAME=VALUE pairs.
    peer: str = ""
    beside: str = ""
    # A good diagnosis matches each of `says` in its first sentence, and each of `shows` anywhere in `drover why`.
    # If there is a `cause`, it matches the whole of the diagnosis's cause, written as "KIND NAME".
    says: list[str] = field(default_factory=list)
    shows: list[str] = field(default_factory=list)
    cause: str = ""
    # It is also run at the default window.
    default_window: bool = False
    # It keeps a CPU busy or needs Go, so `./dev test` leaves it out.
    costly: bool = False
    # Why Drover is known to get it wrong. `./dev test` leaves it out.
    miss: str = ""

    def missing_programs(self):
        return [program for program in self.needs if not shutil.which(program)]


def _read(file, hung):
    return [Case(name, hung, **keys) for name, keys in tomllib.loads((HERE / file).read_text()).items()]


ALL = _read("hung.toml", hung=True) + _read("healthy.toml", hung=False)
