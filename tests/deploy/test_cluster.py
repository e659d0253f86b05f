"""The chart, in a namespace of its own that enforces the "restricted" Pod Security Standard."""

import contextlib
import json
import os
import secrets
import subprocess
import threading

import pytest

from rig import HANG, IMAGE, PATIENCE, ROOT, SIGNAL_SERVER, eventually, json_lines, run

CONTEXT = os.environ["DROVER_TEST_CONTEXT"]
POSTGRESQL = os.environ["DROVER_TEST_POSTGRESQL"]
NAMESPACE = f"drover-test-{secrets.token_hex(4)}"
KUBECTL = ["kubectl", "--context", CONTEXT, "--namespace", NAMESPACE]
HELM = ["helm", "--kube-context", CONTEXT, "--namespace", NAMESPACE]
MASTER = "drover-master-0"
MAX_JOBS = 10_000


def kubectl(*args, **options):
    return run(*KUBECTL, *args, **options)


def get(*args):
    return json.loads(kubectl("get", *args, "-o", "json").stdout)


def inside(pod, *argv, **options):
    return kubectl("exec", pod, "--", *argv, **options)


def deploy(release="drover", **values):
    repository, _, tag = IMAGE.rpartition(":")
    values = {"image": {"repository": repository, "tag": tag},
              "livenessProbe": {"periodSeconds": 2, "terminationGracePeriodSeconds": 1}} | values
    run(*HELM, "upgrade", "--install", release, ROOT / "helm/drover", "-f", "-", "--wait",
        f"--timeout={PATIENCE}s", input=json.dumps(values))


def pods(role):
    found = get("pods", "-l", f"app.kubernetes.io/instance=drover,app.kubernetes.io/component={role}")
    return {pod["metadata"]["name"]: pod for pod in found["items"] if "deletionTimestamp" not in pod["metadata"]}


def status(pod):
    return get("pod", pod)["status"].get("containerStatuses", [{"ready": False}])[0]


def job(id):
    return json_lines(inside(MASTER, "drover", "show", "--json", id))[0]


def leader():
    """The pod of the one master that leads, or None."""
    scrape = "exec 3<>/dev/tcp/127.0.0.1/9464; printf 'GET /metrics HTTP/1.0\\r\\n\\r\\n' >&3; cat <&3"
    leaders = [pod for pod in pods("master")
               if "\ndrover_leader 1\n" in inside(pod, "bash", "-c", scrape, status=None).stdout]
    return leaders[0] if len(leaders) == 1 else None


def kept_secrets():
    return {key: value for name in ("tokens", "tls", "encryption")
            for key, value in get("secret", f"drover-{name}")["data"].items()}


@pytest.fixture(scope="module", autouse=True)
def release():
    kubectl("create", "namespace", NAMESPACE)
    try:
        kubectl("label", "namespace", NAMESPACE, "pod-security.kubernetes.io/enforce=restricted")
        deploy()
        yield
    finally:
        # pytest shows these if a test has failed.
        print(kubectl("get", "pods,pvc,events", status=None).stdout[-8000:])
        print(kubectl("logs", "-l", "app.kubernetes.io/name=drover", "--prefix", "--tail=30", status=None).stdout)
        kubectl("delete", "namespace", NAMESPACE, f"--timeout={PATIENCE}s")


@contextlib.contextmanager
def client_pod():
    """A pod that reaches the Service as `helm test`'s does, and outlives the others."""
    pod = json.loads(kubectl("create", "--dry-run=client", "-o", "json", "-f", "-",
                             input=run(*HELM, "get", "hooks", "drover").stdout).stdout)
    pod["metadata"] = {"name": "client"}
    del pod["spec"]["activeDeadlineSeconds"]
    pod["spec"]["containers"][0]["args"] = ["sleep", "infinity"]
    kubectl("create", "-f", "-", input=json.dumps(pod))
    eventually(lambda: status("client")["ready"])
    yield "client"
    kubectl("delete", "pod", "client")


@pytest.fixture
def client():
    with client_pod() as pod:
        yield pod


class Load:
    """One `drover map` through the Service, fed until the `with` ends. Each job prints its item and its pod.

    At the end every job must be stored as COMPLETED, and must have given its result exactly once.
    """

    def __init__(self, pod):
        self.sent, self.results = 0, []
        self._queue = f"load-{secrets.token_hex(4)}"
        self._enough = threading.Event()
        self._map = subprocess.Popen(
            [*KUBECTL, "exec", "-i", pod, "--", "drover", "map", "--queue", self._queue, "--shell", "--",
             "sleep 0.2; echo {} $(cat /etc/hostname)"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self._threads = [threading.Thread(target=target, daemon=True) for target in (self._feed, self._collect)]
        for thread in self._threads:
            thread.start()

    def _feed(self):
        with self._map.stdin as items:
            while not self._enough.wait(0.05) and self.sent < MAX_JOBS:
                if self.sent - len(self.results) < 100:
                    print(self.sent, file=items, flush=True)
                    self.sent += 1

    def _collect(self):
        for line in self._map.stdout:
            self.results.append(line.split())

    def await_results_from(self, workers):
        begin = len(self.results)

        def heard_from_all():
            assert self._map.poll() is None
            return set(workers) <= {pod for _, pod in self.results[begin:]}

        eventually(heard_from_all)

    def __enter__(self):
        self.await_results_from(pods("worker"))
        return self

    def __exit__(self, error, *_):
        self._enough.set()
        try:
            if error:
                return
            assert self._map.wait(PATIENCE) == 0
        finally:
            self._map.kill()
            for thread in self._threads:
                thread.join()
        assert sorted(int(item) for item, _ in self.results) == list(range(self.sent))
        stored = json_lines(inside(MASTER, "drover", "list", "--json", "--queue", self._queue))
        assert [each["state"] for each in stored] == ["COMPLETED"] * self.sent


def test_helm_test_passes():
    run(*HELM, "test", "drover")


def test_drover_needs_no_flags_and_jobs_run_on_worker_pods():
    workers = pods("worker")
    assert inside(MASTER, "drover", "run", "--", "hostname").stdout.strip() in workers
    worker = min(workers)
    eventually(lambda: worker in inside(worker, "drover", "workers").stdout)
    inside(worker, "drover", "submit", "--", "true", status=77)


def test_the_service_needs_tls_and_a_token(client):
    inside(client, "drover", "workers")
    inside(client, "env", "-u", "DROVER_TOKEN_FILE", "drover", "workers", status=77)
    assert inside(client, "env", "-u", "DROVER_TLS_CA", "drover", "workers", status=None).returncode != 0


def test_nothing_is_lost_when_pods_are_deleted_and_the_chart_is_upgraded(client):
    before = kept_secrets()
    inside(MASTER, "drover", "pause", "held")
    held = inside(MASTER, "drover", "submit", "--queue", "held", "--env", "WORD=sesame", "--", "printenv", "WORD").stdout.strip()
    with Load(client) as load:
        kubectl("delete", "pod", min(pods("worker")))
        eventually(lambda: len(pods("worker")) == 2)
        load.await_results_from(pods("worker"))

        kubectl("delete", "pod", MASTER)
        eventually(lambda: pods("master") and status(MASTER)["ready"])
        load.await_results_from(pods("worker"))

        inside(MASTER, *SIGNAL_SERVER, "KILL", status=None)
        eventually(lambda: (now := status(MASTER))["restartCount"] and now["ready"])
        load.await_results_from(pods("worker"))

        old = {pod["metadata"]["uid"] for role in ("master", "worker") for pod in pods(role).values()}
        deploy(config='[tasks.greet]\ncommand = ["echo", "hello", "{1}"]\n', worker={"replicas": 3})
        eventually(lambda: not old & {pod["metadata"]["uid"] for pod in get("pods")["items"]})
        load.await_results_from(pods("worker"))

    assert kept_secrets() == before
    assert inside(client, "drover", "run", "--task", "greet", "--", "you").stdout == "hello you\n"
    # Its environment was encrypted before the upgrade.
    inside(MASTER, "drover", "resume", "held")
    inside(MASTER, "drover", "wait", held)
    assert inside(MASTER, "drover", "logs", held).stdout == "sesame\n"


def test_a_hung_job_passes_the_probes_and_a_frozen_worker_does_not():
    hung = inside(MASTER, "drover", "submit", *HANG).stdout.strip()
    inside(MASTER, "drover", "wait", "--return-on-stuck", hung, status=3)
    assert "/tmp/never" in job(hung)["diagnosis"]["summary"]
    host = job(hung)["attempts"][-1]["worker"]
    frozen = min(pods("worker").keys() - {host})
    inside(frozen, *SIGNAL_SERVER, "STOP")
    # By then the job has hung for longer than the probe takes to give up on a pod.
    eventually(lambda: (now := status(frozen))["restartCount"] and now["ready"])
    assert (status(host)["restartCount"], status(host)["ready"], job(hung)["state"]) == (0, True, "STUCK")
    inside(MASTER, "drover", "cancel", hung)


def test_a_new_host_name_gets_a_certificate_from_the_same_ca_without_a_restart(client):
    deploy()
    before, master = kept_secrets(), pods("master")[MASTER]["metadata"]["uid"]
    by_new_name = [client, "drover", "--tls-server-name", "jobs.example", "workers"]
    assert inside(*by_new_name, status=None).returncode != 0
    deploy(tls={"extraHosts": ["jobs.example"]})
    assert {key for key, value in kept_secrets().items() if value != before[key]} == {"tls.crt", "tls.key"}
    eventually(lambda: inside(*by_new_name, status=None).returncode == 0)
    assert pods("master")[MASTER]["metadata"]["uid"] == master


def test_mutual_tls_needs_a_certificate_and_a_token_and_an_upgrade_keeps_the_certificate():
    values = {"tls": {"mutual": {"enabled": True}}}
    deploy(**values)
    with client_pod() as client:
        assert inside(client, "drover", "run", "--", "hostname").stdout.strip() in pods("worker")
        inside(client, "env", "-u", "DROVER_TOKEN_FILE", "drover", "workers", status=77)
        without_certificate = ["env", "-u", "DROVER_TLS_CERT", "-u", "DROVER_TLS_KEY", "drover", "workers"]
        assert inside(client, *without_certificate, status=None).returncode != 0
    before = get("secret", "drover-client-tls")["data"]
    deploy(**values, service={"ipFamilyPolicy": "PreferDualStack"})
    assert get("secret", "drover-client-tls")["data"] == before


def test_a_pod_that_is_not_ready_can_be_evicted_though_its_budget_is_spent():
    deploy(worker={"disruptionBudget": {"enabled": True, "maxUnavailable": 0}})

    def evict(pod):
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        return kubectl("create", "--raw", f"/api/v1/namespaces/{NAMESPACE}/pods/{pod}/eviction", "-f", "-",
                       input=json.dumps(body), status=None)

    assert "disruption budget" in evict(min(pods("worker"))).stderr
    # A new worker has no master to join.
    kubectl("scale", "statefulset/drover-master", "--replicas=0")
    eventually(lambda: MASTER not in kubectl("get", "pods").stdout)
    old = pods("worker")
    kubectl("delete", "pod", min(old))
    (new,) = eventually(lambda: [name for name, pod in pods("worker").items()
                                 if name not in old and pod["status"]["phase"] == "Running"])
    assert evict(new).returncode == 0
    kubectl("scale", "statefulset/drover-master", "--replicas=1")
    eventually(lambda: pods("master") and status(MASTER)["ready"])


def test_a_reinstall_finds_its_jobs_and_secrets_and_may_be_plaintext():
    id = inside(MASTER, "drover", "submit", "--delay", "24h", "--", "true").stdout.strip()
    before = kept_secrets()
    run(*HELM, "uninstall", "drover", "--wait")
    eventually(lambda: MASTER not in kubectl("get", "pods").stdout)
    deploy(tls={"enabled": False})
    assert job(id)["state"] == "ACCEPTED"
    assert kept_secrets() == before
    run(*HELM, "test", "drover")


@pytest.mark.skipif(not POSTGRESQL, reason="replicas need a database: give --postgresql URI")
class TestReplicas:
    @pytest.fixture(scope="class", autouse=True)
    def values(self):
        """Moves the release from its volume to three replicas, with a job in waiting."""
        id = inside(MASTER, "drover", "submit", "--delay", "24h", "--", "true").stdout.strip()
        kubectl("create", "secret", "generic", "database", "--from-file=password=/dev/stdin",
                input=os.environ.get("PGPASSWORD", "none"))
        database = {"uri": POSTGRESQL, "existingSecret": "database"}
        deploy()  # Workers that are rolled out need a master to join.
        deploy(postgresql=database | {"copyFromVolume": True}, master={"replicas": 0})
        values = {"postgresql": database, "master": {"replicas": 3}, "tls": {"mutual": {"enabled": True}}}
        deploy(**values)
        eventually(leader)
        for replica in pods("master"):
            assert json_lines(inside(replica, "drover", "show", "--json", id))[0]["state"] == "ACCEPTED"
        return values

    def test_nothing_is_lost_when_the_leader_is_deleted_frozen_and_upgraded(self, values, client):
        def all_ready():
            return len(pods("master")) == 3 and all(status(pod)["ready"] for pod in pods("master"))

        with Load(client) as load:
            kubectl("delete", "pod", eventually(leader))
            load.await_results_from(pods("worker"))
            eventually(all_ready)

            frozen = eventually(leader)
            inside(frozen, *SIGNAL_SERVER, "STOP")
            eventually(lambda: status(frozen)["restartCount"] and all_ready())
            load.await_results_from(pods("worker"))

            deploy(**values, logFormat="text")
            eventually(all_ready)
            load.await_results_from(pods("worker"))
        run(*HELM, "test", "drover")
