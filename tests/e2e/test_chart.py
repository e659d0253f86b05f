"""Lints and renders the Helm chart. `./dev test-deploy` runs it in a cluster."""

import base64
import json
import re
import shlex
import shutil
import socket

import pytest
import yaml

from api import ROOT
from harness import DROVER, DROVERD, eventually
from postgres import Postgres
from releases import RELEASES

pytestmark = pytest.mark.skipif(not shutil.which("helm"), reason="there is no helm in PATH")

CHART = ROOT / "helm/drover"
PLAINTEXT = {"tls": {"enabled": False}}
PEER = {"namespaceSelector": {"matchLabels": {"team": "scans"}}}
SCRAPER = {"namespaceSelector": {"matchLabels": {"team": "monitoring"}}}
GATEWAY = {"enabled": True, "host": "gate.example", "parentRefs": [{"name": "public", "namespace": "gateways"}]}
EVERYTHING = {
    "config": '[tasks.hi]\r\ncommand = ["echo", "{1} {{ é }} \\\\"]\n',
    "image": {"repository": "registry.example/drover", "tag": "7", "pullSecrets": ["pull"]},
    "tls": {"extraHosts": ["jobs.example"], "serverName": "master.example"},
    "master": {"extraArgs": ["--lease=30s"], "slots": None},
    "allowUnconfined": True,
    "worker": {
        "resources": {"limits": {"memory": "4Gi", "nvidia.com/gpu": 2}},
        "labels": {"gpu": "true", "site": "a: b"},
        "autoscaling": {"enabled": True},
        "disruptionBudget": {"enabled": True, "maxUnavailable": "25%"},
        "podLabels": {"team": "scans", "app.kubernetes.io/component": "other"},
        "tolerations": [{"operator": "Exists"}],
        "extraVolumes": [{"name": "scans", "persistentVolumeClaim": {"claimName": "scans"}}],
        "extraVolumeMounts": [{"name": "scans", "mountPath": "/work/"}]},
    "service": {"ipFamilyPolicy": "PreferDualStack"},
    "gateway": GATEWAY,
    "ingress": {"enabled": True, "host": "jobs.example"},
    "networkPolicy": {"enabled": True, "clients": [PEER], "scrapers": [SCRAPER]},
    "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    "prometheusRule": {"enabled": True},
    "dashboard": {"enabled": True},
}
OWN_SECRETS = {"auth": {"existingSecret": "mine"}, "tls": {"existingSecret": "cert", "caKey": ""}}
DATABASE = {"uri": "postgresql://drover@db:5432/drover?sslmode=require", "existingSecret": "db"}
REPLICAS = {"postgresql": DATABASE, "master": {"replicas": 3}}
MUTUAL = {"tls": {"mutual": {"enabled": True}}}
VARIANTS = pytest.mark.parametrize("values", [{}, PLAINTEXT, EVERYTHING, REPLICAS, OWN_SECRETS, MUTUAL],
                                   ids=["default", "plaintext", "everything", "replicas", "own", "mutual"])


def render(sandbox, values, release="drover", flags=()):
    """The objects, by "KIND/NAME"."""
    text = sandbox.run("helm", "template", release, CHART, *flags, "-f", "-", input=json.dumps(values).encode()).stdout
    objects = list(filter(None, yaml.safe_load_all(text)))
    named = {f"{each['kind']}/{each['metadata']['name']}": each for each in objects}
    assert len(named) == len(objects)
    return named


@pytest.mark.parametrize("release", RELEASES, ids=str)
def test_the_values_of_every_release_are_still_taken(sandbox, release):
    """The schema refuses a key that it does not know."""
    values = yaml.safe_load((release.folder / "values.yaml").read_text())
    assert "StatefulSet/drover-master" in render(sandbox, values)


def pods(objects):
    templates = [each["spec"].get("template", each) for each in objects.values()
                 if each["kind"] in ("StatefulSet", "Deployment", "Job", "Pod")]
    return {pod["metadata"]["labels"]["app.kubernetes.io/component"]: pod for pod in templates}


def selected(objects, labels):
    return {role for role, pod in pods(objects).items() if labels.items() <= pod["metadata"]["labels"].items()}


def secret_files(pod):
    """The (Secret, key) behind each file in /run/drover."""
    (volume,) = [volume for volume in pod["spec"]["volumes"] if volume["name"] == "secrets"]
    return {item["path"]: (source["secret"]["name"], item["key"])
            for source in volume["projected"]["sources"] for item in source["secret"]["items"]}


def mount_secrets(sandbox, objects, role):
    """Writes the pod's /run/drover into a new folder, and gives that."""
    folder = sandbox.folder / role
    folder.mkdir()
    for path, (secret, key) in secret_files(pods(objects)[role]).items():
        (folder / path).write_bytes(base64.b64decode(objects[f"Secret/{secret}"]["data"][key]))
    return folder


def free_port(host):
    with socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
        return probe.getsockname()[1]


def start_pod(sandbox, objects, role, changes, name=None, **env):
    """Gives the pod's arguments, with these changes, to the image's entry point, but in no container."""
    args = shlex.join(pods(objects)[role]["spec"]["containers"][0]["args"])
    places = {"/run/drover": sandbox.folder / role, "/var/lib/drover": sandbox.folder / f"{name or role}-data"}
    for old, new in (changes | places).items():
        args = args.replace(old, str(new))
    (sandbox.folder / "empty.toml").touch()
    return sandbox.spawn(ROOT / "docker/entrypoint.sh", *shlex.split(args), "--config=empty.toml",
                         f"--name={name or role}", env=env | {
                             "PATH": f"{DROVERD.parent}:{sandbox.env['PATH']}", "DROVER_METRICS_LISTEN": "127.0.0.1:0"})


@VARIANTS
def test_it_passes_lint(sandbox, values):
    (sandbox.folder / "values.json").write_text(json.dumps(values))
    sandbox.run("helm", "lint", "--strict", CHART, "-f", "values.json")


def test_gpus_follow_the_pods_limits_and_confinement_is_waived_only_on_request(sandbox):
    def flags(values):
        return {role: {"--gpus=2", "--allow-unconfined"} & set(pod["spec"]["containers"][0].get("args", []))
                for role, pod in pods(render(sandbox, values)).items() if role != "test"}
    assert flags({}) == {"master": set(), "worker": set()}
    assert flags(EVERYTHING) == {"master": {"--allow-unconfined"}, "worker": {"--gpus=2", "--allow-unconfined"}}


def test_its_version_is_the_programs(sandbox):
    version = sandbox.run(DROVERD, "--version").stdout.split()[1].decode()
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version
    for file in "compose.yaml", "ocr/Dockerfile":
        assert f"drover:{version}\n" in (ROOT / "docker" / file).read_text()


@pytest.mark.parametrize("values", [{}, PLAINTEXT, EVERYTHING, REPLICAS, REPLICAS | MUTUAL],
                         ids=["default", "plaintext", "everything", "replicas", "mutual"])
def test_droverd_accepts_the_arguments_secrets_and_configuration(sandbox, values):
    objects = render(sandbox, values)
    objects["Secret/db"] = {"kind": "Secret", "data": {"password": base64.b64encode(b"sesame")}}
    config = objects.get("ConfigMap/drover", {"data": {"drover.toml": ""}})["data"]["drover.toml"]
    assert config == values.get("config", "")
    (sandbox.folder / "drover.toml").write_text(config)
    for role in "master", "worker":
        pod, folder = pods(objects)[role], mount_secrets(sandbox, objects, role)
        args = [arg.replace("$(DROVER_POD_IP)", "127.0.0.1") for arg in pod["spec"]["containers"][0]["args"]]
        assert {arg.partition("=/run/drover/")[2] for arg in args} - {""} <= secret_files(pod).keys()
        sandbox.run(DROVERD, *(arg.replace("/run/drover", str(folder)) for arg in args),
                    "--config", "drover.toml", "--check")


@VARIANTS
def test_pods_are_restricted_and_only_the_master_has_the_admin_token_or_the_key(sandbox, values):
    found = pods(render(sandbox, values))
    assert found.keys() == {"master", "worker", "test"}
    for role, pod in found.items():
        spec = pod["spec"]
        (container,) = spec["containers"]
        assert spec["securityContext"]["runAsNonRoot"] and spec["securityContext"]["runAsGroup"] > 0
        assert spec["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
        assert container["securityContext"] == {
            "allowPrivilegeEscalation": False, "readOnlyRootFilesystem": True, "capabilities": {"drop": ["ALL"]}}
        assert "command" not in container, "it would replace the image's init"
        mounts = container["volumeMounts"]
        assert sorted(mount["name"] for mount in mounts) == sorted(volume["name"] for volume in spec["volumes"])
        assert len({mount["mountPath"].rstrip("/") for mount in mounts}) == len(mounts)
        keys = {key for path, (_, key) in secret_files(pod).items() if path != "client.key"}
        assert "ca.key" not in keys and (role == "master" or not keys & {"admin", "tls.key", "password", "encryption.key"})


def test_the_grace_period_follows_the_drain(sandbox):
    for role in "master", "worker":
        spec = pods(render(sandbox, PLAINTEXT | {"drainGraceSeconds": 2_000_000, "killGraceSeconds": 7}))[role]["spec"]
        assert {"--drain-grace=2000000s", "--kill-grace=7s"} <= set(spec["containers"][0]["args"])
        assert spec["terminationGracePeriodSeconds"] == 2_000_022


def test_the_optional_objects_point_at_the_right_things(sandbox):
    objects = render(sandbox, EVERYTHING)
    spec = {name: each.get("spec") for name, each in objects.items()}
    assert selected(objects, spec["Service/drover"]["selector"]) == {"master"}
    assert selected(objects, spec["PodDisruptionBudget/drover-worker"]["selector"]["matchLabels"]) == {"worker"}
    assert spec["HorizontalPodAutoscaler/drover-worker"]["scaleTargetRef"]["name"] == "drover-worker"
    assert "replicas" not in spec["Deployment/drover-worker"]
    assert spec["Service/drover"]["ipFamilyPolicy"] == "PreferDualStack"

    wanted = spec["ServiceMonitor/drover"]["selector"]["matchLabels"]
    assert [name for name, each in objects.items()
            if wanted.items() <= each["metadata"]["labels"].items()] == ["Service/drover-metrics"]
    assert {"master", "worker"} <= selected(objects, spec["Service/drover-metrics"]["selector"])
    assert spec["PrometheusRule/drover"] == yaml.safe_load((CHART / "monitoring/alerts.yaml").read_text())
    assert objects["ConfigMap/drover-dashboard"]["data"]["drover.json"] == (
        CHART / "monitoring/dashboard.json").read_text()

    annotations = objects["Ingress/drover"]["metadata"]["annotations"]
    assert annotations["nginx.ingress.kubernetes.io/backend-protocol"] == "GRPCS"
    rule, metrics = spec["NetworkPolicy/drover"]["ingress"]
    assert metrics == {"ports": [{"port": 9464}], "from": [SCRAPER]}
    own, client = rule["from"]
    assert selected(objects, own["podSelector"]["matchLabels"]) == {"master", "worker", "test"}
    assert client == PEER


def test_with_no_scrapers_the_metrics_are_closed(sandbox):
    (rule,) = render(sandbox, PLAINTEXT | {"networkPolicy": {"enabled": True}})["NetworkPolicy/drover"]["spec"]["ingress"]
    assert rule["ports"] == [{"port": 7400}]


def test_large_numbers_come_out_as_they_went_in(sandbox):
    big = 20261226
    worker = {"replicas": big, "slots": big, "labels": {"build": str(big)}, "resources": {"limits": {"memory": big}},
              "disruptionBudget": {"enabled": True, "maxUnavailable": big}}
    scaling = {"enabled": True, "minReplicas": big, "maxReplicas": big, "targetCPUUtilization": big}
    values = PLAINTEXT | {"image": {"tag": str(big)}, "postgresql": DATABASE, "master": {"replicas": big}}
    for more in {}, {"autoscaling": scaling}:
        objects = render(sandbox, values | {"worker": worker | more})
        assert not re.search(rf"2\.0261226|{big}\.0", json.dumps(objects))
        (container,) = pods(objects)["worker"]["spec"]["containers"]
        assert container["image"] == f"drover:{big}" and f"--label=build={big}" in container["args"]


@pytest.mark.parametrize("written", ["20261226", "1.0", "010", "1234e56", "no"])
def test_text_that_yaml_would_change_must_be_quoted(sandbox, written):
    values = f"image: {{tag: {written}}}\nworker: {{labels: {{build: {written}}}}}"
    errors = sandbox.run("helm", "template", CHART, "-f", "-", input=values.encode(), status=1).stderr.decode()
    assert re.search("image.tag.*string", errors) and re.search("labels.build.*string", errors)


def test_a_value_that_is_needed_may_not_be_null(sandbox):
    for key in """logFormat drainGraceSeconds killGraceSeconds image.repository image.pullPolicy tls.enabled
            postgresql.passwordKey master.replicas master.persistence.enabled master.persistence.accessMode
            master.persistence.size worker.replicas worker.autoscaling.minReplicas worker.autoscaling.maxReplicas
            worker.disruptionBudget.maxUnavailable service.type service.port serviceMonitor.interval""".split():
        errors = sandbox.run("helm", "template", CHART, "--set", f"{key}=null", status=1).stderr.decode()
        assert "schema" in errors and key.rpartition(".")[2] in errors


def test_the_certificate_has_addresses_as_addresses(sandbox):
    hosts = ["192.0.2.7", "2001:db8::7", "[2001:db8::8]", "127.0.0.1", "7.example"]
    certificate = base64.b64decode(render(sandbox, {"tls": {"extraHosts": hosts}})["Secret/drover-tls"]["data"]["tls.crt"])
    text = sandbox.run("openssl", "x509", "-noout", "-ext", "subjectAltName", input=certificate).stdout.decode()
    assert re.findall(r"IP Address:([^,\s]+)", text) == [
        "127.0.0.1", "0:0:0:0:0:0:0:1", "192.0.2.7", "2001:DB8:0:0:0:0:0:7", "2001:DB8:0:0:0:0:0:8"]
    assert re.findall(r"DNS:([^,\s]+)", text)[-2:] == ["localhost", "7.example"]


@pytest.mark.parametrize("uri", ["postgresql://me@[2001:db8::7]:5432/d", "postgresql://db:5432/d?user=me@corp",
                                 "postgresql://me@a:5432,b:5432/d?passfile=/run/password"])
def test_a_uri_without_a_password_is_taken(sandbox, uri):
    master = pods(render(sandbox, PLAINTEXT | {"postgresql": {"uri": uri}}))["master"]
    assert f"--store={uri}" in master["spec"]["containers"][0]["args"]


def test_a_gateway_gets_a_route_and_the_means_to_check_the_masters_certificate(sandbox):
    objects = render(sandbox, {"gateway": GATEWAY, "service": {"port": 443}})
    assert objects["GRPCRoute/drover"]["spec"] == {
        "parentRefs": GATEWAY["parentRefs"], "hostnames": ["gate.example"],
        "rules": [{"backendRefs": [{"name": "drover", "port": 443}]}]}
    policy = objects["BackendTLSPolicy/drover"]["spec"]
    assert policy["targetRefs"] == [{"group": "", "kind": "Service", "name": "drover"}]
    (ca,) = policy["validation"]["caCertificateRefs"]
    (sandbox.folder / "ca.crt").write_text(objects[f"{ca['kind']}/{ca['name']}"]["data"]["ca.crt"])
    sandbox.run("openssl", "verify", "-CAfile", "ca.crt", "-verify_hostname", policy["validation"]["hostname"],
                mount_secrets(sandbox, objects, "master") / "tls.crt")

    public = render(sandbox, OWN_SECRETS | {"gateway": GATEWAY})["BackendTLSPolicy/drover"]["spec"]["validation"]
    assert public == {"hostname": "drover.default.svc", "wellKnownCACertificates": "System"}
    own = render(sandbox, {"tls": {"existingSecret": "cert"}, "gateway": GATEWAY | {"caConfigMap": "ours"}})
    assert own["BackendTLSPolicy/drover"]["spec"]["validation"]["caCertificateRefs"][0]["name"] == "ours"
    assert "BackendTLSPolicy/drover" not in render(sandbox, PLAINTEXT | {"gateway": GATEWAY})


def test_with_mutual_tls_a_gateway_passes_the_connection_through(sandbox):
    objects = render(sandbox, MUTUAL | {"gateway": GATEWAY})
    assert objects["TLSRoute/drover"]["apiVersion"] == "gateway.networking.k8s.io/v1"
    assert not objects.keys() & {"GRPCRoute/drover", "BackendTLSPolicy/drover"}
    sandbox.run("openssl", "verify", "-CAfile", mount_secrets(sandbox, objects, "test") / "ca.crt",
                "-verify_hostname", "gate.example", mount_secrets(sandbox, objects, "master") / "tls.crt")
    older = render(sandbox, MUTUAL | {"gateway": GATEWAY},
                   flags=["--api-versions", "gateway.networking.k8s.io/v1alpha2/TLSRoute"])
    assert older["TLSRoute/drover"]["apiVersion"] == "gateway.networking.k8s.io/v1alpha2"


@pytest.mark.parametrize("scope, may_read", [({}, False), ({"scope": "read"}, True)], ids=["default", "read"])
def test_with_mutual_tls_a_caller_needs_a_certificate_which_allows_only_its_scope(sandbox, scope, may_read):
    objects, address = render(sandbox, {"tls": {"mutual": {"enabled": True} | scope}}), f"127.0.0.1:{free_port('127.0.0.1')}"
    for role in "master", "worker", "test":
        mount_secrets(sandbox, objects, role)
    start_pod(sandbox, objects, "master", {"0.0.0.0:7400": address})
    start_pod(sandbox, objects, "worker", {"drover.default.svc:7400": address})
    env = {each["name"]: each["value"].replace("/run/drover", "test")
           for each in pods(objects)["test"]["spec"]["containers"][0]["env"]} | {"DROVER_SERVER": address}

    def status(*args, without=()):
        return sandbox.run(DROVER, *args, status=None, env={key: env[key] for key in env.keys() - without}).returncode

    eventually(lambda: status("workers") == 0)
    assert status("run", "--task", "noop") == 0
    assert status("workers", without=["DROVER_TLS_CERT", "DROVER_TLS_KEY"]) != 0
    assert status("workers", without=["DROVER_TOKEN_FILE"]) == (0 if may_read else 77)
    assert status("submit", "--task", "noop", without=["DROVER_TOKEN_FILE"]) == 77


def test_replicas_reach_each_other_at_ipv6_addresses_with_mutual_tls(sandbox):
    try:
        ports = {"first": free_port("::1"), "second": free_port("::1")}
    except OSError:
        pytest.skip("this machine has no IPv6")
    objects = render(sandbox, MUTUAL | {"postgresql": {"uri": "postgresql://db"}})
    mount_secrets(sandbox, objects, "master")
    mount_secrets(sandbox, objects, "test")
    store = Postgres(sandbox.on_exit).uri(password=True)
    for name, port in ports.items():
        start_pod(sandbox, objects, "master", name=name, DROVER_POD_IP="::1", changes={
            "postgresql://db": store, "0.0.0.0:7400": f"[::1]:{port}", "$(DROVER_POD_IP):7400": f"::1:{port}"})
    # One of the two must relay.
    for port in ports.values():
        eventually(lambda: sandbox.run(
            DROVER, "--server", f"[::1]:{port}", "--tls-ca=test/ca.crt", "--tls-cert=test/client.crt",
            "--tls-key=test/client.key", "--token-file=test/submit", "submit", "--task", "noop",
            status=None).returncode == 0)


def test_pods_that_are_not_ready_never_block_a_drain(sandbox):
    values = PLAINTEXT | REPLICAS | {"worker": {"disruptionBudget": {"enabled": True}}}
    # Before 1.27 the API server does not know the field.
    for version, policy in ("1.27.0-eks-1", "AlwaysAllow"), ("1.26.9", None):
        objects = render(sandbox, values, flags=["--kube-version", version])
        for role in "master", "worker":
            assert objects[f"PodDisruptionBudget/drover-{role}"]["spec"].get("unhealthyPodEvictionPolicy") == policy


@pytest.mark.parametrize("values, role, kept", [
    ({}, "master", set()), ({}, "worker", set()), (REPLICAS, "master", set()), (EVERYTHING, "worker", set()),
    ({"master": {"persistence": {"enabled": False}}}, "master", {"data"}),
    ({"worker": {"extraVolumes": [{"name": "mine", "emptyDir": {}}]}}, "worker", {"mine"})])
def test_the_cluster_autoscaler_may_drop_the_charts_empty_dirs_unless_they_hold_the_jobs(sandbox, values, role, kept):
    pod = pods(render(sandbox, PLAINTEXT | values))[role]
    named = pod["metadata"]["annotations"]["cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"]
    assert set(named.split(",")) == {volume["name"] for volume in pod["spec"]["volumes"] if "emptyDir" in volume} - kept


def test_values_from_before_the_gateway_and_mutual_tls_are_taken(sandbox):
    """As after `helm upgrade --reuse-values`."""
    older = {"gateway": None, "tls": {"mutual": None}, "service": {"ipFamilyPolicy": None}}
    assert render(sandbox, older).keys() == render(sandbox, {}).keys()


def test_the_manuals_worker_container_joins_and_its_drover_needs_no_flags(sandbox):
    """Runs the entry point with the example's variables and arguments, but in no container."""
    objects = render(sandbox, {})
    for name, data in (objects["Secret/drover-tokens"]["data"] | objects["Secret/drover-tls"]["data"]).items():
        (sandbox.folder / name).write_bytes(base64.b64decode(data))
    master = sandbox.server(listen="127.0.0.1:0", tls_cert="tls.crt", tls_key="tls.key", token_file="admin",
                            read_token_file="read", worker_token_file="worker")
    example = re.search(r"docker run -d --name worker (.*?)\ndocker exec", (ROOT / "docs/deployment.md").read_text(), re.S)[1]
    example = example.replace("MASTER:7400", master.logged_address("listening")).replace("/run/drover/", "")
    example = example.replace("\\\n", "").replace("/var/lib/drover", "second")
    env = dict(re.findall(r"-e (\w+)=(\S+)", example)) | {
        "PATH": f"{DROVERD.parent}:{sandbox.env['PATH']}", "DROVER_METRICS_LISTEN": "127.0.0.1:0",
        "DROVER_DATA_DIR": str(sandbox.folder / "second")}
    (sandbox.folder / "empty.toml").touch()
    sandbox.spawn(ROOT / "docker/entrypoint.sh", *shlex.split(re.split(r" drover:\S+ ", example)[1]),
                  "--config=empty.toml", "--name=second", env=env)
    eventually(lambda: b"second" in sandbox.run(DROVER, "workers", env=env).stdout)


def test_replicas_have_a_budget_and_no_volume(sandbox):
    objects = render(sandbox, REPLICAS)
    assert "PersistentVolumeClaim/drover-data" not in objects
    assert not any("persistentVolumeClaim" in volume for volume in pods(objects)["master"]["spec"]["volumes"])
    budget = objects["PodDisruptionBudget/drover-master"]["spec"]
    assert selected(objects, budget["selector"]["matchLabels"]) == {"master"}
    assert "PodDisruptionBudget/drover-master" not in render(sandbox, PLAINTEXT)


def test_the_copy_has_the_old_volume_and_only_the_password_and_the_key(sandbox):
    copy = pods(render(sandbox, {"postgresql": DATABASE | {"copyFromVolume": True}, "master": {"replicas": 0}}))["copy"]
    assert copy["spec"]["volumes"][0]["persistentVolumeClaim"] == {"claimName": "drover-data"}
    (container,) = copy["spec"]["containers"]
    assert {"name": "data", "mountPath": "/var/lib/drover"} in container["volumeMounts"], "it must be writable"
    assert "--data-dir=/var/lib/drover" in container["args"]
    assert secret_files(copy) == {"postgresql-password": ("db", "password"),
                                  "encryption.key": ("drover-encryption", "encryption.key")}
    assert "--encryption-key-file=/run/drover/encryption.key" in container["args"]


def test_it_makes_a_key_that_droverd_takes_and_keeps_it(sandbox):
    objects = render(sandbox, REPLICAS)
    secret = objects["Secret/drover-encryption"]
    assert secret["metadata"]["annotations"] == {"helm.sh/resource-policy": "keep"}
    assert secret["data"] != render(sandbox, REPLICAS)["Secret/drover-encryption"]["data"]
    assert "--encryption-key-file=/run/drover/encryption.key" in pods(objects)["master"]["spec"]["containers"][0]["args"]
    (sandbox.folder / "key").write_bytes(base64.b64decode(secret["data"]["encryption.key"]))
    sandbox.server(encryption_key_file="key").cli("run", "--", "true")


def test_it_takes_its_users_key_and_values_that_say_nothing_of_one(sandbox):
    objects = render(sandbox, REPLICAS | OWN_SECRETS | {"encryption": {"existingSecret": "keys"}})
    assert "Secret/drover-encryption" not in objects
    assert secret_files(pods(objects)["master"])["encryption.key"] == ("keys", "encryption.key")
    # As after `helm upgrade --reuse-values`.
    assert "Secret/drover-encryption" in render(sandbox, PLAINTEXT | {"encryption": None})


def test_with_its_users_secrets_it_renders_the_same_every_time(sandbox):
    objects = render(sandbox, OWN_SECRETS)
    assert objects == render(sandbox, OWN_SECRETS)
    assert {secret for secret, _ in secret_files(pods(objects)["master"]).values()} == {"mine", "cert"}


def test_long_release_names_give_valid_and_distinct_names(sandbox):
    first, second = (render(sandbox, PLAINTEXT, "a." + "x" * 50 + end) for end in "12")
    assert not first.keys() & second.keys()
    for each in first.values():
        name = each["metadata"]["name"]
        assert len(name) <= (52 if each["kind"] == "StatefulSet" else 63) and "." not in name


@pytest.mark.parametrize("setting, phrase", [
    ("master.replicas=2", "SQLite has one writer"),
    ("master.replicas=2,postgresql.uri=sqlite", "must begin with postgresql://"),
    ("postgresql.existingSecret=db", "must begin with postgresql://"),
    ("postgresql.uri=postgresql://me:sesame@db/drover", "may not have the password"),
    ("postgresql.uri=postgresql://db/drover?password=sesame", "may not have the password"),
    ("postgresql.uri=postgresql://me:se/same@db/d", "may not have the password"),
    ("postgresql.uri=postgresql://me:s/e?same@db/d", "may not have the password"),
    ("postgresql.uri=postgresql://me@corp:sesame@db/d", "may not have the password"),
    ("postgresql.uri=postgresql://db/d?sslpassword=x", "may not have the password"),
    ("postgresql.uri=postgresql://db/d,postgresql.copyFromVolume=true,master.replicas=0,master.persistence.enabled=false",
     "no volume to copy from"),
    ("networkPolicy.enabled=true,ingress.enabled=true,ingress.host=jobs.example", "networkPolicy.clients"),
    ("networkPolicy.enabled=true,service.type=LoadBalancer", "networkPolicy.clients"),
    ("networkPolicy.enabled=true,serviceMonitor.enabled=true", "networkPolicy.scrapers"),
    ("postgresql.uri=postgresql://db/drover,postgresql.copyFromVolume=true", "master.replicas=0"),
    ("postgresql.uri=postgresql://db/drover,auth.existingSecret=mine", "encryption.existingSecret"),
    ("master.persistence.accessMode=ReadWriteMany", "network file system"),
    ("master.extraArgs={--store,memory}", "may not have --store"),
    ("master.extraArgs={--data-dir=/tmp}", "may not have --data-dir"),
    ("worker.extraArgs={--drain-grace=1h}", "may not have --drain-grace"),
    ("ingress.enabled=true", "ingress.host"),
    ("gateway.enabled=true,gateway.host=a.example", "gateway.parentRefs"),
    ("gateway.enabled=true,gateway.host=a.example,gateway.parentRefs[0].name=a,tls.existingSecret=cert",
     "gateway.caConfigMap"),
    ("gateway.enabled=true,gateway.host=a.example,gateway.parentRefs[0].name=a,networkPolicy.enabled=true",
     "networkPolicy.clients"),
    ("tls.mutual.enabled=true,tls.enabled=false", "tls.enabled is false"),
    ("tls.mutual.enabled=true,tls.existingSecret=cert", "needs tls.mutual.existingSecret"),
    ("tls.mutual.enabled=true,tls.mutual.existingSecret=mine,postgresql.uri=postgresql://db", "needs tls.existingSecret"),
    ("tls.mutual.enabled=true,ingress.enabled=true,ingress.host=a.example", "An Ingress ends TLS"),
    ("tls.mutual.scope=root", "scope"),
    ("tls.enabled=false,tls.existingSecret=cert", "tls.enabled is false"),
    ("worker.autoscaling.enabled=true,worker.autoscaling.minReplicas=11", "above maxReplicas"),
    ("worker.autoscaling.enabled=true,worker.autoscaling.targetCPUUtilization=null", "extraMetrics"),
    ("worker.autoscaling.enabled=true,worker.resources.requests.cpu=null", "requests.cpu"),
    ("worker.replica=3", "replica"),
    ("worker.slots=0", "slots"),
    ("drainGraceSeconds=1m", "drainGraceSeconds"),
])
def test_harmful_and_mistaken_values_are_refused(sandbox, setting, phrase):
    assert phrase in sandbox.run("helm", "template", CHART, "--set", setting, status=1).stderr.decode()
