"""Builds the image and runs it with Docker or podman. With --context, also runs the chart in that
cluster, in a new namespace that is deleted afterwards. No other context is ever touched.

  ./dev test-deploy
  ./dev test-deploy --context kind-kind --publish 'kind load docker-image'
  ./dev test-deploy --context staging --image REGISTRY/drover:test --publish 'docker push'
"""

import argparse
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent


def succeeds(*argv):
    return shutil.which(argv[0]) and subprocess.run(argv, capture_output=True).returncode == 0


def step(*argv):
    print("test-deploy:", shlex.join(argv), file=sys.stderr, flush=True)
    if subprocess.run(argv, cwd=HERE.parents[1]).returncode != 0:
        sys.exit("test-deploy: that failed")


def import_micromamba(engine, program):
    """Makes an image of this machine's micromamba, which spares pulling one, and gives its name."""
    program = Path(program).resolve()
    image = f"localhost/drover-micromamba:{hashlib.sha256(program.read_bytes()).hexdigest()[:12]}"
    if not succeeds(engine, "image", "inspect", image):
        with tempfile.NamedTemporaryFile(suffix=".tar") as file:
            with tarfile.open(file.name, "w") as archive:
                archive.add(program, "bin/micromamba")
            step(engine, "import", file.name, image)
    return image


def build(engine, image):
    # Podman's own format has no place for a health check.
    flags = ["--format=docker"] if engine == "podman" else []
    if micromamba := shutil.which("micromamba"):
        flags += ["--build-arg", f"MICROMAMBA={import_micromamba(engine, micromamba)}"]
    if authorities := os.environ.get("SSL_CERT_FILE"):
        flags += ["--secret", f"id=ca,src={authorities}"]
    step(engine, "build", *flags, "--build-arg", "WERROR=ON", "--network=host", "-f", "docker/Dockerfile",
         "-t", image, ".")


def main():
    parser = argparse.ArgumentParser(prog="./dev test-deploy", description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--image", default="drover:test", metavar="NAME:TAG", help="default: drover:test")
    parser.add_argument("--engine", choices=["docker", "podman"], help="default: the first that works")
    parser.add_argument("--no-build", action="store_true", help="the engine has the image already")
    parser.add_argument("--build-only", action="store_true", help="build the image, and test nothing")
    parser.add_argument("--context", help="the kube context in which to test the chart")
    parser.add_argument("--publish", metavar="COMMAND", help="gets the image, its last argument, to the cluster")
    parser.add_argument("--postgresql", metavar="URI", default="",
                        help="test replicas too, on this empty database, which pods must be able to reach; "
                             "its password is $PGPASSWORD, and its tables are left behind")
    parser.add_argument("--chart-only", action="store_true", help="the cluster has the image; use no engine")
    parser.add_argument("-k", metavar="WORDS", default="", help="only the tests whose names match, as in pytest")
    options = parser.parse_args()
    if ":" not in options.image.rpartition("/")[2]:
        parser.error("--image needs a tag")
    if (options.chart_only or options.publish or options.postgresql) and not options.context:
        parser.error("--chart-only, --postgresql and --publish need --context")
    if options.build_only and (options.no_build or options.context):
        parser.error("--build-only goes with neither --no-build nor --context")

    files = []
    if options.context:
        for tool in "helm", "kubectl":
            if not shutil.which(tool):
                parser.error(f"there is no {tool} in PATH")
        step("kubectl", "--context", options.context, "version")
        os.environ["DROVER_TEST_CONTEXT"] = options.context
        os.environ["DROVER_TEST_POSTGRESQL"] = options.postgresql
        files.append("test_cluster.py")
    if not options.chart_only:
        engines = [options.engine] if options.engine else ["docker", "podman"]
        engine = next((name for name in engines if succeeds(name, "info")), None)
        if not engine:
            parser.error(f"there is no working {' or '.join(engines)} here")
        if not options.no_build:
            build(engine, options.image)
        if options.build_only:
            return 0
        os.environ["DROVER_TEST_ENGINE"] = engine
        files.insert(0, "test_image.py")
    if options.publish:
        step(*shlex.split(options.publish), options.image)

    os.environ["DROVER_TEST_IMAGE"] = options.image
    status = pytest.main(["-p", "no:cacheprovider", "-xv", "-rs", "--tb=short", "-k", options.k,
                          *(str(HERE / file) for file in ["test_examples.py", *files])])
    if not options.context:
        print("test-deploy: the chart was not tested; name a kube context with --context", file=sys.stderr)
    return status


if __name__ == "__main__":
    sys.exit(main())
