"""Starts the real droverd and drover, each test in a sandbox of its own."""

import contextlib
import datetime
import http.client
import json
import os
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

import grpc
import pytest

from api import ROOT, Job, JobSpec, WorkManagerStub, messages

BUILD = Path(os.environ.get("DROVER_BUILD_DIR", ROOT / "build")).resolve()
DROVERD = BUILD / "bin/droverd"
DROVER = BUILD / "bin/drover"
FIXTURE_JOB = BUILD / "tests/bin/fixture_job"
FIXTURE_MOUNT = BUILD / "tests/bin/fixture_mount"

MIB = 1 << 20
# How long any one wait may take. It only turns a hang into a failure.
PATIENCE = float(os.environ.get("DROVER_TEST_PATIENCE", 120))
SANITIZER_REPORT = re.compile(rb"(ERROR|WARNING|SUMMARY): \w+Sanitizer|: runtime error: ")


def eventually(condition):
    """Polls until `condition` gives something true, and returns that."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


@contextlib.contextmanager
def refused(code, *phrases):
    """Expects a call to fail with this code and with a message that has these phrases."""
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert caught.value.code().name == code, caught.value.details()
    for phrase in phrases:
        assert phrase in caught.value.details()


def seconds(count):
    whole, nanos = divmod(round(count * 1e9), 10**9)
    return {"seconds": whole, "nanos": nanos}


def elapsed(duration):
    return duration.ToTimedelta() / datetime.timedelta(seconds=1)


def spec(**fields):
    """A JobSpec whose durations are given in seconds."""
    types = {field.name: field.message_type for field in JobSpec.DESCRIPTOR.fields}
    return JobSpec(**{
        name: seconds(value) if types[name] and types[name].name == "Duration" else value
        for name, value in fields.items()})


def command(*argv, cwd="", env=None, stdin=b"", **fields):
    return spec(command={"argv": map(str, argv), "cwd": str(cwd), "env": env, "stdin": stdin}, **fields)


def shell(script, *arguments, **fields):
    return command("sh", "-c", script, "sh", *arguments, **fields)


def task(name, *arguments, payload=b"", **fields):
    return spec(task={"name": name, "args": map(str, arguments), "payload": payload}, **fields)


def json_lines(output):
    return [json.loads(line) for line in output.splitlines()]


def process_table():
    """Each process's state letter and parent, by its id."""
    table = {}
    for entry in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError):
            fields = Path("/proc", entry, "stat").read_bytes().rpartition(b")")[2].split()
            table[int(entry)] = fields[0].decode(), int(fields[1])
    return table


def alive(pid):
    return process_table().get(pid, "Z")[0] != "Z"


def descendants(pid):
    """The state letter of each process below `pid`, by its id."""
    table, family = process_table(), [pid]
    for member in family:
        family += [child for child, (_, parent) in table.items() if parent == member]
    return {member: table[member][0] for member in family[1:]}


def name_of(pid):
    with contextlib.suppress(OSError):
        return Path("/proc", str(pid), "comm").read_text().strip()


def kill_helpers(pids):
    for pid in pids:
        if name_of(pid) == "drover-helper":
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


def connect(address):
    return grpc.insecure_channel(
        address, [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)])


def _words(argv):
    return [word if isinstance(word, bytes) else str(word) for word in argv]


class Sandbox:
    """A folder, an environment that leads nowhere else, and the processes started in them."""

    def __init__(self, folder):
        self.folder = folder
        self.on_exit = contextlib.ExitStack()
        self.on_exit_first = contextlib.ExitStack()
        self._logs = []
        (folder / "tmp").mkdir()
        reports = f"log_path={folder}/sanitizer:print_stacktrace=1"
        self.env = {"PATH": os.environ["PATH"], "LANG": "C.UTF-8", "HOME": str(folder),
                    "TMPDIR": str(folder / "tmp"), "ASAN_OPTIONS": reports, "UBSAN_OPTIONS": reports}

    def run(self, *argv, status=0, input=b"", env=None):
        """Runs a program to its end. A `status` of None allows any."""
        result = subprocess.run(_words(argv), input=input, capture_output=True, cwd=self.folder,
                                env=self.env | (env or {}), timeout=PATIENCE)
        errors = result.stderr.decode(errors="replace")
        assert not SANITIZER_REPORT.search(result.stderr), errors
        assert status in (None, result.returncode), f"status {result.returncode}: {errors[-4000:]}"
        return result

    def spawn(self, *argv, env=None, stdin=subprocess.DEVNULL):
        """Starts a program. Its `out` and `err` are the files that it writes to."""
        out, err = (self.folder / f"{name}.{len(self._logs)}" for name in ("out", "err"))
        self._logs.append(err)
        with out.open("wb") as stdout, err.open("wb") as stderr:
            process = subprocess.Popen(_words(argv), stdin=stdin, stdout=stdout, stderr=stderr,
                                       cwd=self.folder, env=self.env | (env or {}),
                                       start_new_session=True)
        process.out, process.err = out, err
        self.on_exit.callback(process.wait, PATIENCE)
        self.on_exit.callback(process.kill)
        return process

    def server(self, config="", **settings):
        server = Server(self, **settings)
        server.configure(config)
        server.start()
        return server

    def close(self):
        try:
            with self.on_exit:
                self.on_exit_first.close()
        finally:
            logs = [path.read_bytes() for path in [*self._logs, *self.folder.glob("sanitizer.*")]]
            for log in logs:  # pytest shows this if the test has failed.
                print(log[-8000:].decode(errors="replace"))
        assert not any(map(SANITIZER_REPORT.search, logs)), "a sanitizer has made a report"


class Server:
    """One droverd and its data folder, across restarts. It must exit cleanly when the test ends."""

    def __init__(self, sandbox, wrapper=(), **settings):
        self.sandbox = sandbox
        self.wrapper = wrapper
        self.settings = {
            "data_dir": str(sandbox.folder / "data"), "slots": 4, "metrics_listen": "127.0.0.1:0",
            "log_format": "json", "kill_grace": "500ms", "drain_grace": "0s"} | settings
        self.data = Path(self.settings["data_dir"])
        self.config = sandbox.folder / "drover.toml"
        self.address = f"unix:{self.data}/drover.sock"
        self.process = self.channel = None

    def configure(self, config="", **settings):
        self.settings |= settings
        keys = "".join(f"{key} = {json.dumps(value)}\n" for key, value in self.settings.items())
        self.config.write_text(keys + config)

    def start(self):
        self.launch()
        eventually(self._has_a_worker)

    def launch(self):
        """Returns once it listens, when it may still be starting."""
        self.process = self.sandbox.spawn(*self.wrapper, DROVERD, "--config", self.config)
        self.sandbox.on_exit.callback(self._finish, self.process)
        eventually(self._listens)
        self.reconnect()

    def reconnect(self):
        """A channel's first call to a server that has restarted may fail, so this makes a new channel."""
        self.channel = connect(self.address)
        self.sandbox.on_exit.callback(self.channel.close)

    def _has_a_worker(self):
        try:
            return self.call("ListWorkers").workers
        except grpc.RpcError as error:
            if error.details() != "the server is starting":
                raise

    def _listens(self):
        assert self.process.poll() is None, self.process.err.read_text()
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self.data / "drover.sock")) == 0

    def _finish(self, process):
        if process is self.process:
            self.stop()

    def stop(self):
        self.process.send_signal(signal.SIGCONT)
        self.process.terminate()
        self.await_exit()

    def await_exit(self):
        process, self.process = self.process, None
        assert process.wait(PATIENCE) == 0

    def crash(self):
        """Kills the server's process alone, so its commands go on."""
        process, self.process = self.process, None
        process.kill()
        assert process.wait(PATIENCE) == -signal.SIGKILL

    def kill(self):
        """Kills the server and its commands, as the loss of its machine or container would."""
        zygotes = [pid for pid in descendants(self.process.pid) if name_of(pid) == "drover-zygote"]
        self.crash()
        for zygote in zygotes:
            eventually(lambda zygote=zygote: kill_helpers(descendants(zygote)) or not alive(zygote))

    def kill_and_restart(self):
        self.kill()
        self.start()

    def log(self):
        text = self.process.err.read_bytes()
        return json_lines(text[:text.rfind(b"\n") + 1])

    def logged_address(self, message):
        """The loopback address that a log line with this message gives."""
        return eventually(lambda: [
            line["address"] for line in self.log()
            if line["message"] == message and line["address"].startswith("127.0.0.1:")])[0]

    def http(self, path):
        address = self.logged_address("serving metrics")
        with contextlib.closing(http.client.HTTPConnection(address, timeout=PATIENCE)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def metrics(self):
        """Each sample's value, by its name and labels as they are printed."""
        lines = self.http("/metrics")[1].splitlines()
        samples = (line.rpartition(" ") for line in lines if line and not line.startswith("#"))
        return {name: float(value) for name, _, value in samples}

    def await_metrics(self, expected):
        """Waits until these samples have these values, and gives all samples."""
        with contextlib.suppress(AssertionError):
            return eventually(lambda: expected.items() <= (samples := self.metrics()).items() and samples)
        samples = self.metrics()
        assert {name: samples.get(name) for name in expected} == expected
        return samples

    def cli(self, *arguments, **options):
        return self.sandbox.run(DROVER, "--server", self.address, *arguments, **options)

    def cli_json(self, *arguments, **options):
        return json_lines(self.cli("--json", *arguments, **options).stdout)

    def cli_in_background(self, *arguments, **options):
        return self.sandbox.spawn(DROVER, "--server", self.address, *arguments, **options)

    def method(self, name):
        return getattr(WorkManagerStub(self.channel), name)

    def call(self, method, /, **fields):
        return self.method(method)(getattr(messages, method + "Request")(**fields), timeout=PATIENCE)

    def begin(self, method, /, **fields):
        """Makes a call without waiting for it, and gives its future."""
        request = getattr(messages, method + "Request")(**fields)
        return self.method(method).future(request, timeout=PATIENCE)

    def schedule(self, jobs, **fields):
        return list(self.call("Schedule", jobs=jobs, **fields).job_ids)

    def submit(self, job):
        return self.schedule([job])[0]

    def job(self, id):
        return self.call("GetJob", id=id)

    def pages(self, method, /, **fields):
        pages = [self.call(method, **fields)]
        while token := pages[-1].next_page_token:
            pages.append(self.call(method, page_token=token, **fields))
        return pages

    def jobs(self, **filter):
        return [job for page in self.pages("ListJobs", filter=filter, page_size=10_000) for job in page.jobs]

    def wait(self, ids):
        """Waits for all, and gives their states in order of id."""
        return [job.state for job in self.call("WaitForAll", job_ids=ids).jobs]

    def finished(self, id):
        self.wait([id])
        return self.job(id)

    def run(self, job):
        return self.finished(self.submit(job))

    def until(self, id, state):
        """Waits until the job is in this state, and gives it."""
        def look():
            job = self.job(id)
            assert job.state == state or job.state < Job.COMPLETED, job
            return job.state == state and job
        return eventually(look)

    def cursor(self):
        stream = self.call("Watch")
        cursor = next(stream).cursor
        stream.cancel()
        return cursor

    def events(self, **fields):
        stream = self.call("Watch", **fields)
        try:
            for response in stream:
                yield from response.events
        finally:
            stream.cancel()

    def events_since(self, cursor):
        """Every event from the cursor until now."""
        marker = self.submit(task("noop", delay=3600))
        events = []
        for event in self.events(cursor=cursor):
            if event.job_id == marker:
                self.call("Cancel", job_ids=[marker])
                return events
            events.append(event)

    def history(self, id):
        """The states that the job goes through, until it has finished."""
        return [event.state for event in self.events(job_ids=[id])]

    def output(self, id, stream="STDOUT", **fields):
        wanted = messages.ReadOutputResponse.Stream.Value(stream)
        pieces = self.call("ReadOutput", job_id=id, **fields)
        return b"".join(piece.data for piece in pieces if piece.stream == wanted)

    def printed_pids(self, id, count=1):
        """Waits until the job has printed this many process ids."""
        eventually(lambda: self.job(id).attempts and self.output(id).count(b"\n") >= count)
        return [int(line) for line in self.output(id).split()]

    def worker(self):
        (worker,) = self.call("ListWorkers").workers
        return worker

    def resource(self, name):
        return next((r for r in self.call("ListResources").resources if r.name == name), None)
