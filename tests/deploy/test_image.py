"""The image, locked down: a read-only root, no capabilities, and no network but its own loopback."""

import contextlib
import json
import os
import re
import secrets

import pytest

from rig import HANG, IMAGE, ROOT, SIGNAL_SERVER, eventually, json_lines, run

ENGINE = os.environ["DROVER_TEST_ENGINE"]
LOCKED_DOWN = ["--read-only", "--tmpfs", "/tmp", "--cap-drop", "ALL", "--security-opt", "no-new-privileges"]
# Poppler mends the missing table of offsets.
PAGE = """%PDF-1.4
1 0 obj <</Type /Catalog /Pages 2 0 R>> endobj
2 0 obj <</Type /Pages /Kids [3 0 R] /Count 1>> endobj
3 0 obj <</Type /Page /Parent 2 0 R /MediaBox [0 0 300 100] /Contents 4 0 R
  /Resources <</Font <</F <</Type /Font /Subtype /Type1 /BaseFont /Helvetica>>>>>>>> endobj
4 0 obj <</Length 46>> stream
BT /F 24 Tf 30 40 Td (Nothing is lost) Tj ET
endstream endobj
trailer <</Root 1 0 R>>
"""


class Container:
    def __init__(self, name):
        self.name = name

    def exec(self, *argv, **options):
        return run(ENGINE, "exec", "-i", self.name, *argv, **options)

    def inspect(self):
        return json.loads(run(ENGINE, "inspect", self.name).stdout)[0]

    def healthy(self):
        """Runs the image's own health check now, as an engine does only now and then."""
        about = self.inspect()
        assert about["State"]["Running"]
        return self.exec(*about["Config"]["Healthcheck"]["Test"][1:], status=None).returncode == 0

    def job(self, id):
        return json_lines(self.exec("drover", "show", "--json", id))[0]


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def volume(cleanup):
    name = f"drover-test-{secrets.token_hex(4)}"
    run(ENGINE, "volume", "create", name)
    cleanup.callback(run, ENGINE, "volume", "rm", name)
    return name


@pytest.fixture
def start(cleanup):
    def start(*args, options=(), network="none", image=IMAGE):
        name = run(ENGINE, "run", "-d", *LOCKED_DOWN, "--network", network, *options, image, *args).stdout.strip()
        cleanup.callback(run, ENGINE, "rm", "-fv", name)
        cleanup.callback(lambda: print(run(ENGINE, "logs", name).stderr))
        container = Container(name)
        eventually(container.healthy)
        return container
    return start


def test_it_runs_a_job_with_no_flags_and_not_as_root(start):
    assert start().exec("drover", "run", "--", "id", "-u").stdout == "10001\n"


def test_its_grpc_is_newer_than_debians_and_shares_one_openssl_that_trusts_the_systems_authorities(start):
    container = start()
    maps = container.exec("sh", "-c", 'cat $(grep -ls "(droverd) . 1 " /proc/[0-9]*/stat | sed s/stat/maps/)').stdout
    (minor,) = set(re.findall(r"/libgrpc\+\+\.so\.1\.(\d+)", maps))
    assert int(minor) >= 83
    assert set(re.findall(r"(\S+)/lib(?:ssl|crypto)\.so", maps)) == {"/opt/grpc/lib"}
    container.exec("cmp", "/opt/grpc/ssl/cert.pem", "/etc/ssl/certs/ca-certificates.crt")


def test_in_a_pod_with_an_ipv6_address_it_answers_probes_and_calls_there(start):
    if not run(ENGINE, "run", "--rm", "--network", "none", IMAGE, "cat", "/proc/net/if_inet6", status=None).stdout:
        pytest.skip("this engine's containers have no IPv6")
    container = start("--listen=0.0.0.0:7400", "--allow-plaintext", options=["-e", "DROVER_POD_IP=::1"])
    container.exec("env", "DROVER_METRICS_LISTEN=[::1]:9464", "drover-healthcheck")
    container.exec("drover", "--server", "[::1]:7400", "--token-file", "/var/lib/drover/token", "run", "--", "true")


def test_it_runs_as_any_user(start):
    container = start(options=["--user", "1234:1234"])
    assert container.exec("drover", "run", "--", "id", "-u").stdout == "1234\n"


def test_a_stop_drains_and_the_volume_keeps_the_jobs(volume, start):
    options = ["-v", f"{volume}:/var/lib/drover"]
    first = start(options=options)
    id = first.exec("drover", "submit", "--shell", "--", "sleep 5; echo $DROVER_ATTEMPT").stdout.strip()
    eventually(lambda: first.job(id)["state"] != "ACCEPTED")
    run(ENGINE, "stop", "-t", 40, first.name)
    assert first.inspect()["State"]["ExitCode"] == 0
    second = start("--slots", 0, options=options)
    assert second.job(id)["state"] == "COMPLETED"
    assert second.exec("drover", "logs", id).stdout == "1\n"


def test_orphans_are_reaped(start):
    container = start()
    orphan = container.exec("sh", "-c", "sleep 1 >/dev/null 2>&1 & echo $!").stdout.strip()
    eventually(lambda: container.exec("test", "-d", f"/proc/{orphan}", status=None).returncode == 1)


def test_a_hung_job_is_diagnosed_and_only_a_frozen_server_is_unhealthy(start):
    container = start()
    id = container.exec("drover", "submit", *HANG).stdout.strip()
    container.exec("drover", "wait", "--return-on-stuck", id, status=3)
    assert "/tmp/never" in container.job(id)["diagnosis"]["summary"]
    assert container.healthy()
    container.exec(*SIGNAL_SERVER, "STOP")
    assert not container.healthy()
    container.exec(*SIGNAL_SERVER, "CONT")
    eventually(container.healthy)
    container.exec("drover", "cancel", id)


def test_a_worker_container_runs_the_masters_jobs(volume, start):
    shared = ["-v", f"{volume}:/work"]
    run(ENGINE, "run", "--rm", "-i", "--network", "none", *shared, IMAGE, "tee", "token", input=secrets.token_hex(16))
    master = start("--slots=0", "--listen=0.0.0.0:7400", "--allow-plaintext", "--worker-token-file=/work/token",
                   options=shared)
    start("worker", "--master=127.0.0.1:7400", "--token-file=/work/token", "--name=second",
          network=f"container:{master.name}", options=[*shared, "-e", "DROVER_METRICS_LISTEN=127.0.0.1:9465"])
    (job,) = json_lines(master.exec("drover", "run", "--json", "--", "true"))
    assert job["attempts"][0]["worker"] == "second"


def test_a_confined_job_is_no_admin_on_the_socket_and_cannot_read_the_token(volume, start):
    shared = ["-v", f"{volume}:/work"]
    run(ENGINE, "run", "--rm", "-i", "--network", "none", *shared, IMAGE, "tee", "token", input=secrets.token_hex(16))
    container = start("--listen=127.0.0.1:7400", "--submit-token-file=/work/token", options=shared)
    (worker,) = json_lines(container.exec("drover", "workers", "--json"))
    if worker.get("confinement") not in ("LANDLOCK", "MOUNT_NAMESPACE"):
        pytest.skip("this engine's containers have neither Landlock nor mount namespaces")
    as_admin = ["drover", "run", "--"]
    confined = ["drover", "--server", "127.0.0.1:7400", "--token-file", "/work/token", "run", "--"]
    pause = ["drover", "--server", "unix:/var/lib/drover/drover.sock", "pause", "unused"]
    read_token = ["cat", "/var/lib/drover/token"]
    container.exec(*as_admin, *pause)
    token = container.exec(*as_admin, *read_token).stdout.strip()

    refused = container.exec(*confined, *pause, status=None)
    assert refused.returncode != 0 and "confined job" in refused.stderr
    assert token not in container.exec(*confined, *read_token, status=None).stdout
    # It may still submit there, and is known by its process.
    assert container.exec(*confined, *pause[:3], "run", "--", "echo", "inner").stdout == "inner\n"


def test_the_ocr_image_reads_a_page(cleanup, volume, start):
    image = f"drover-test-ocr:{secrets.token_hex(4)}"
    run(ENGINE, "build", *(["--format=docker"] if ENGINE == "podman" else []), "--network=host",
        "--build-arg", f"DROVER={IMAGE}", "-t", image, ROOT / "docker/ocr")
    cleanup.callback(run, ENGINE, "rmi", image)
    container = start(image=image, options=["-v", f"{volume}:/work"])
    container.exec("pdftoppm", "-png", "-singlefile", "-", "page", input=PAGE)
    container.exec("drover", "run", "--task", "ocr", "--", "page.png", "page")
    assert "Nothing is lost" in container.exec("pdftotext", "page.pdf", "-").stdout
