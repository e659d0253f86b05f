"""The Python example, through a real nginx that cuts idle streams."""

import shutil
import signal
import socket
import sys

import pytest

from api import ROOT
from harness import PATIENCE, eventually

EXAMPLE = ROOT / "examples/python/client.py"
NGINX = """
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
  access_log off;
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
  uwsgi_temp_path tmp; scgi_temp_path tmp;
  server {
    listen %s http2;
    client_max_body_size 0;
    location / {
      grpc_pass grpc://%s;
      grpc_read_timeout 1s;
    }
  }
}
"""


@pytest.fixture
def env(sandbox):
    """Generates the stubs as the manual says, and gives the environment that finds them."""
    stubs = sandbox.folder / "stubs"
    stubs.mkdir()
    sandbox.run("protoc", f"-I{ROOT}/proto", f"--python_out={stubs}", f"--grpc_out={stubs}",
                f"--plugin=protoc-gen-grpc={shutil.which('grpc_python_plugin')}",
                *ROOT.glob("proto/drover/v1/*.proto"))
    return {"PYTHONPATH": str(stubs)}


def start_nginx(sandbox, upstream):
    path = sandbox.folder / "nginx.sock"
    (sandbox.folder / "nginx.conf").write_text(NGINX % (f"unix:{path}", upstream))
    nginx = sandbox.spawn("nginx", "-p", sandbox.folder, "-c", "nginx.conf", "-e", "stderr")

    def listens():
        assert nginx.poll() is None, nginx.err.read_text()
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(path)) == 0

    eventually(listens)
    return nginx, f"unix:{path}"


def test_every_result_comes_once_through_cut_streams_and_restarts(sandbox, env):
    server = sandbox.server(listen="127.0.0.1:0", slots=0)
    upstream = server.logged_address("listening")
    nginx, proxy = start_nginx(sandbox, upstream)
    env["DROVER_TOKEN"] = (server.data / "token").read_text()
    client = sandbox.spawn(sys.executable, EXAMPLE, proxy, env=env)

    def await_results(count):
        eventually(lambda: client.out.read_bytes().count(b"\n") >= count or client.poll() is not None)

    def await_another(complaint):
        before = nginx.err.read_text().count(complaint)
        eventually(lambda: nginx.err.read_text().count(complaint) > before or client.poll() is not None)
        assert client.poll() is None, client.err.read_text()

    eventually(lambda: b"scheduled 5000" in client.err.read_bytes() or client.poll() is not None)
    ids = [job.id for job in server.jobs()]
    await_another("upstream timed out")
    # With no slots these are the only jobs that can finish, so the client is certainly part way.
    cancelled = set(ids[::10])
    server.call("Cancel", job_ids=cancelled)
    await_results(len(cancelled))
    await_another("upstream timed out")

    server.kill()
    await_another("connect() failed")
    server.configure(listen=upstream, slots=1)
    server.start()
    await_results(len(cancelled) + 1)
    server.kill_and_restart()

    assert client.wait(PATIENCE) == 1
    assert sorted(client.out.read_text().splitlines()) == sorted(
        f"{id}\tCANCELLED\t" if id in cancelled else f"{id}\tCOMPLETED\titem {n}" for n, id in enumerate(ids))
    assert len(ids) == len(server.jobs()) == 5000


def test_a_schedule_that_the_proxy_times_out_is_sent_again(sandbox, env):
    server = sandbox.server(listen="127.0.0.1:0")
    nginx, proxy = start_nginx(sandbox, server.logged_address("listening"))
    env["DROVER_TOKEN"] = (server.data / "token").read_text()
    server.process.send_signal(signal.SIGSTOP)
    client = sandbox.spawn(sys.executable, EXAMPLE, proxy, "--jobs", 20, env=env)
    eventually(lambda: nginx.err.read_text().count("upstream timed out") >= 2)
    server.process.send_signal(signal.SIGCONT)
    assert client.wait(PATIENCE) == 0
    assert len(client.out.read_text().splitlines()) == len(server.jobs()) == 20


def test_a_wrong_token_is_not_retried(sandbox, env):
    address = sandbox.server(listen="127.0.0.1:0").logged_address("listening")
    result = sandbox.run(sys.executable, EXAMPLE, address, env=env | {"DROVER_TOKEN": "x" * 20}, status=2)
    assert result.stderr.startswith(b"UNAUTHENTICATED")


def test_it_gives_up_on_a_server_that_stays_away(sandbox, env):
    result = sandbox.run(sys.executable, EXAMPLE, f"unix:{sandbox.folder}/none", "--patience", 0.2,
                         env=env, status=2)
    assert result.stderr.splitlines()[-1].startswith(b"UNAVAILABLE")
