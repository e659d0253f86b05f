"""Runs cases side by side on one server, and records what Drover made of each."""

import contextlib
import os
import re
import shlex
import signal
import string
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from cases import HERE, Case

sys.path.append(str(HERE.parent / "e2e"))
from api import COMPLETED, STARTED, STUCK, Job, messages
from harness import PATIENCE, command, eventually, seconds

SHORT_WINDOW, DEFAULT_WINDOW = 3, 300
# How long a healthy case works for.
WORK_SECONDS = 10
# Root can read any process. Without this capability it sees what an ordinary user does.
AS_A_USER = ["setpriv", "--bounding-set=-sys_ptrace"] if os.geteuid() == 0 else []


@dataclass
class Outcome:
    case: Case
    # Seconds from its start until it was first STUCK, if it ever was.
    stuck_after: float | None = None
    # It was STARTED again after it had been STUCK.
    revived: bool = False
    # The first sentence of its diagnosis, and all that `drover why` printed.
    summary: str = ""
    why: str = ""
    # What a good diagnosis has, and this one lacks.
    lacks: list[str] = field(default_factory=list)

    def fault(self):
        """What Drover got wrong, or nothing."""
        if not self.case.hung:
            return "false alarm" if self.stuck_after else ""
        return "missed" if not self.stuck_after else "revived" if self.revived else "vague" if self.lacks else ""


class Trial:
    """`window` is the server's `stall_after`, in seconds. A hang that is not STUCK after `limit` seconds is missed."""

    def __init__(self, sandbox, window, limit):
        self._sandbox, self._window, self._limit = sandbox, window, limit
        self._spawning = threading.Lock()
        # This Python is first in PATH, because another may be a wrapper that py-spy cannot read.
        sandbox.env["PATH"] = f"{os.path.dirname(sys.executable)}:{sandbox.env['PATH']}"
        config = "" if window == DEFAULT_WINDOW else f'[defaults]\nstall_after = "{window}s"\n'
        self._server = sandbox.server(config, wrapper=AS_A_USER, slots=100)
        self._start = self._server.cursor()

    def run(self, cases):
        with ThreadPoolExecutor(2) as pool:
            variables = list(pool.map(self._prepare, cases))
        with ThreadPoolExecutor(len(cases)) as pool:
            return list(pool.map(self._watch, cases, variables))

    def _folder(self, case):
        return self._sandbox.folder / case.name

    def _prepare(self, case):
        """Starts what the case needs outside its job, and gives its variables."""
        variables = {"PROGRAMS": str(HERE / "programs"), "WORK_SECONDS": str(WORK_SECONDS)}
        bash = ["env", "--chdir", self._folder(case), *AS_A_USER, "bash", "-ec"]
        self._folder(case).mkdir()
        if case.prepare:
            self._sandbox.run(*bash, case.prepare, env=variables)
        if script := f"exec python3 {shlex.quote(str(HERE / 'peer.py'))} {case.peer}" if case.peer else case.beside:
            with self._spawning:
                process = self._sandbox.spawn(*bash, script, env=variables)
                self._sandbox.on_exit.callback(_kill_group, process)
            eventually(lambda: process.out.read_text().endswith("\n") or process.poll() is not None)
            assert process.poll() is None, f"{case.name}: {process.err.read_text()}"
            variables |= dict(pair.split("=") for pair in process.out.read_text().split())
        return variables

    def _watch(self, case, variables):
        argv = [_fill(word, variables) for word in shlex.split(case.command)] or ["bash", "-c", case.script]
        # With a queue each, the cases are of different kinds, so that none is held back for another's hang.
        id = self._server.submit(command(*argv, cwd=self._folder(case), env=variables, queue=case.name))
        outcome = Outcome(case)
        request = messages.WaitForAllRequest(job_ids=[id], return_on_stuck=True, timeout=seconds(self._limit))
        (status,) = self._server.method("WaitForAll")(request, timeout=self._limit + PATIENCE).jobs
        if status.state in (STARTED, STUCK):
            self._explain(id, outcome, variables)
        if case.hung:
            time.sleep(self._window if status.state == STUCK else 0)  # It must stay STUCK.
        else:
            self._server.wait([id])
        state = self._server.job(id).state
        assert state in ((STARTED, STUCK) if case.hung else (COMPLETED,)), (
            f"the case {case.name} is broken: it is {Job.State.Name(state)}, after {self._server.output(id, 'STDERR')}")
        self._record_states(id, outcome)
        return outcome

    def _explain(self, id, outcome, variables):
        def matches(search, pattern, text):
            return search(_fill(pattern, {name: re.escape(value) for name, value in variables.items()}), text)

        case, diagnosis = outcome.case, self._server.call("ExplainJob", id=id).fresh_diagnosis
        outcome.summary, outcome.why = diagnosis.summary, self._server.cli("why", id).stdout.decode(errors="replace")
        cause = f"{diagnosis.hang_cause.Kind.Name(diagnosis.hang_cause.kind)} {diagnosis.hang_cause.name}"
        # The folder is named after the case, so it could match by chance.
        summary, why = (text.replace(str(self._folder(case)), "") for text in (outcome.summary, outcome.why))
        outcome.lacks += [f"/{each}/ in its first sentence" for each in case.says if not matches(re.search, each, summary)]
        outcome.lacks += [f"/{each}/" for each in case.shows if not matches(re.search, each, why)]
        if case.cause and not matches(re.fullmatch, case.cause, cause):
            outcome.lacks.append(f"the cause /{case.cause}/, in place of {cause}")

    def _record_states(self, id, outcome):
        """Ends the job, and reads its history."""
        self._server.call("Cancel", job_ids=[id])
        self._server.wait([id])
        times = {STARTED: [], STUCK: []}
        for event in self._server.events(job_ids=[id], cursor=self._start):
            times.get(event.state, []).append(event.time.ToNanoseconds() / 1e9)
        outcome.revived = len(times[STARTED]) > 1
        if times[STUCK]:
            outcome.stuck_after = times[STUCK][0] - times[STARTED][0]


def _fill(text, variables):
    return string.Template(text).safe_substitute(variables)


def _kill_group(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
