"""The manual's examples that need a container engine or a cluster, under names that nobody else has."""

import os
import secrets
import shutil
import socket
import sys

import pytest

from rig import IMAGE, PATIENCE, ROOT, run

sys.path.insert(0, str(ROOT / "tests/e2e"))

from manual.pages import all_pages, sections_to_run
from manual.shell import Shell

ENGINE, CONTEXT, POSTGRESQL = (os.environ.get(f"DROVER_TEST_{name}") for name in ("ENGINE", "CONTEXT", "POSTGRESQL"))
# run.py has made the image already. A reader is slower than a container's start.
DOCKER = """
docker() {
  local engine=(command "$DROVER_TEST_ENGINE") id
  case $* in
    "build -f docker/Dockerfile -t $DROVER_TEST_IMAGE .") "${engine[@]}" image inspect "$DROVER_TEST_IMAGE" ;;
    build*) "${engine[@]}" build --network=host --build-arg "DROVER=$DROVER_TEST_IMAGE" "${@:2}" ;;
    "run -d"*) id=$("${engine[@]}" "$@") && eventually "${engine[@]}" exec "$id" drover-healthcheck ;;
    *) "${engine[@]}" "$@" ;;
  esac
}"""
KUBERNETES = """
helm() { command helm --kube-context "$DROVER_TEST_CONTEXT" --namespace "$NAMESPACE" "$@"; }
kubectl() { command kubectl --context "$DROVER_TEST_CONTEXT" --namespace "$NAMESPACE" "$@"; }"""


def each_section(*needs):
    sections = [section for need in needs for section in sections_to_run(all_pages(), need)]
    return pytest.mark.parametrize("section", sections, ids=lambda section: section.blocks[0].place)


def follow(section, folder, functions, stand_ins, **env):
    clone = folder / "drover"
    for name in "docker", "helm":
        shutil.copytree(ROOT / name, clone / name)
    with Shell(folder, clone, os.environ | env, stand_ins, PATIENCE + 30) as shell:
        shell.run(functions, section.name)
        for block in section.blocks:
            shell.follow(block)


@pytest.mark.skipif(not ENGINE, reason="--chart-only uses no engine")
@each_section("engine")
def test_with_an_engine(section, tmp_path):
    path = f"{ROOT}/build/bin:{os.environ['PATH']}"
    if not shutil.which("drover", path=path) and any("\ndrover " in block.text for block in section.blocks):
        pytest.skip("it runs drover outside a container too: ./dev build makes that")
    prefix = f"drover-test-{secrets.token_hex(4)}-"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    stand_ins = {r"drover:0\.1\.0": IMAGE, "7400": port,
                 r"(?<=--name )|(?<=docker exec )|(?<=docker rm -f )|(?<= )(?=drover-(?:data|work|ocr):)": prefix}
    try:
        follow(section, tmp_path, DOCKER, stand_ins, PATH=path)
    finally:
        run(ENGINE, "rm", "-fv", prefix + "drover", status=None)
        run(ENGINE, "rm", "-fv", prefix + "ocr", status=None)
        run(ENGINE, "volume", "rm", prefix + "drover-data", status=None)
        run(ENGINE, "volume", "rm", prefix + "drover-work", status=None)
        run(ENGINE, "rmi", prefix + "drover-ocr:0.1.0", status=None)


@pytest.mark.skipif(not CONTEXT, reason="it needs a cluster: give --context NAME")
@each_section("cluster", "replicas")
def test_in_a_cluster(section, tmp_path):
    if section.blocks[0].marks["needs"] == "replicas" and not POSTGRESQL:
        pytest.skip("replicas need a database: give --postgresql URI")
    repository, _, tag = IMAGE.rpartition(":")
    stand_ins = {"REGISTRY/drover": f"{repository} --set-string image.tag={tag}",
                 "postgresql://drover@db/drover": '"$DROVER_TEST_POSTGRESQL"'}
    namespace = f"drover-test-{secrets.token_hex(4)}"
    run("kubectl", "--context", CONTEXT, "create", "namespace", namespace)
    try:
        follow(section, tmp_path, KUBERNETES, stand_ins, NAMESPACE=namespace)
    finally:
        run("kubectl", "--context", CONTEXT, "delete", "namespace", namespace, f"--timeout={PATIENCE}s")
