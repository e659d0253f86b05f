"""Drover away from its checkout: installed, packaged, and as a dependency of another project."""

import json
import os
import re
import shlex
import shutil
from pathlib import Path

import pytest

from api import ROOT
from harness import BUILD, DROVER, DROVERD, eventually

OUTSIDE = ROOT / "tests/e2e/outside"
NO_GRPC = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("gRPC", "Protobuf", "absl")]


@pytest.fixture
def prefix(sandbox):
    """An installation that has since been moved."""
    sandbox.run("cmake", "--install", BUILD, "--prefix", "first")
    return (sandbox.folder / "first").rename(sandbox.folder / "pre fix")


def configure_outside(sandbox, *options, status=0):
    shutil.copytree(OUTSIDE, sandbox.folder / "outside", dirs_exist_ok=True)
    return sandbox.run("cmake", "-S", "outside", "-B", "out", "--fresh", "-DCMAKE_UNITY_BUILD=ON", *options,
                       status=status)


def build_outside(sandbox, *options):
    configure_outside(sandbox, *options)
    sandbox.run("cmake", "--build", "out")


def start(sandbox, drover, *argv, env=None):
    """Starts a server, and waits until `drover` finds it."""
    server = sandbox.spawn(*argv)
    eventually(lambda: server.poll() is not None or sandbox.run(drover, "workers", status=None, env=env).returncode == 0)
    assert server.poll() is None, server.err.read_text()


def test_installed_programs_run_the_jobs_of_a_project_that_finds_the_libraries(sandbox, prefix):
    for file in prefix.glob("lib*/**/*.cmake"):
        assert str(ROOT) not in file.read_text() and str(BUILD) not in file.read_text(), file
    build_outside(sandbox, f"-DCMAKE_PREFIX_PATH={prefix}")
    start(sandbox, prefix / "bin/drover", prefix / "bin/droverd")
    assert sandbox.run(prefix / "bin/drover", "run", "--", "echo", "hi").stdout == b"hi\n"
    assert sandbox.run("out/use_pool").stdout == b"42\n"
    sandbox.spawn("out/use_worker", "worker", "--master", f"unix:{sandbox.folder}/.local/state/drover/drover.sock")
    assert sandbox.run("out/use_client", "reverse", "stressed").stdout == b"desserts\n"


def test_the_installed_pool_needs_no_grpc(sandbox, prefix):
    build_outside(sandbox, f"-DCMAKE_PREFIX_PATH={prefix}", "-DPARTS=pool", *NO_GRPC)
    assert sandbox.run("out/use_pool").stdout == b"42\n"


def test_an_unknown_component_is_named(sandbox, prefix):
    result = configure_outside(sandbox, f"-DCMAKE_PREFIX_PATH={prefix}", "-DPARTS=pool;lake", status=1)
    assert b"drover::lake" in result.stderr


def test_the_pool_is_fetched_from_git_and_needs_no_grpc(sandbox):
    # The working tree as it is now, committed or not.
    git = ["git", "--git-dir", sandbox.folder / "drover.git", "--work-tree", ROOT,
           "-c", "user.name=test", "-c", "user.email=test@example.com"]
    sandbox.run("git", "init", "--bare", "--initial-branch=main", "drover.git")
    sandbox.run(*git, "add", *(ROOT / name for name in ("CMakeLists.txt", "cmake", "server", "client", "proto")))
    sandbox.run(*git, "commit", "-m", "All")
    build_outside(sandbox, f"-DDROVER_URL=file://{sandbox.folder}/drover.git", "-DPARTS=pool", *NO_GRPC)
    assert sandbox.run("out/use_pool").stdout == b"42\n"


@pytest.mark.skipif(not shutil.which("dpkg-shlibdeps"), reason="there are no Debian packaging tools")
def test_the_debian_package_runs_a_job_by_its_units_command(sandbox):
    sandbox.run("sh", "-c", 'umask 022; cpack --config "$0" -B packages', BUILD / "CPackConfig.cmake")
    (programs,) = sandbox.folder.glob("packages/drover_*.deb")
    (development,) = sandbox.folder.glob("packages/libdrover-dev_*.deb")
    assert b"libgrpc++" in sandbox.run("dpkg-deb", "--field", programs, "Depends").stdout
    for package in programs, development:
        for line in sandbox.run("dpkg-deb", "--contents", package).stdout.decode().splitlines():
            assert re.match(r"(drwxr-xr-x|-rwxr-xr-x|-rw-r--r--) root/root .* \./usr/", line), line
    assert b"/usr/include/drover/pool.h" in sandbox.run("dpkg-deb", "--contents", development).stdout

    root = sandbox.folder / "root"
    sandbox.run("dpkg-deb", "--extract", programs, root)
    assert (root / "usr/share/bash-completion/completions/drover").is_file()
    unit = (root / "usr/lib/systemd/system/droverd.service").read_text()
    (command,) = re.findall(r"^ExecStart=(.*)", unit, re.MULTILINE)
    # The package's script copies the configuration from there to /etc.
    program, *args = shlex.split(command.replace(" /etc/", " /usr/share/").replace(" /", f" {root}/"))
    drover, env = root / "usr/bin/drover", {"DROVER_DATA_DIR": f"{root}/var/lib/drover"}
    start(sandbox, drover, root / "usr/bin" / program, *args, env=env)
    assert sandbox.run(drover, "run", "--", "echo", "hi", env=env).stdout == b"hi\n"


def test_an_older_grpc_is_refused_by_its_version(sandbox):
    old = sandbox.folder / "old/lib/cmake/grpc"
    old.mkdir(parents=True)
    (old / "gRPCConfig.cmake").touch()
    (old / "gRPCConfigVersion.cmake").write_text("""set(PACKAGE_VERSION 1.48.4)
        if(NOT PACKAGE_VERSION VERSION_LESS PACKAGE_FIND_VERSION)
          set(PACKAGE_VERSION_COMPATIBLE TRUE)
        endif()""")
    errors = sandbox.run("cmake", "-S", ROOT, "-B", "out", f"-DCMAKE_FIND_ROOT_PATH={sandbox.folder}/old",
                         "-DCMAKE_FIND_ROOT_PATH_MODE_PACKAGE=ONLY", f"-DgRPC_DIR={old}", status=1).stderr.decode()
    assert '"1.51"' in errors and "1.48.4" in errors


@pytest.mark.skipif(os.geteuid() != 0, reason="setcap needs root")
def test_with_a_file_capability_the_server_keeps_it_and_jobs_still_report_progress(sandbox):
    shutil.copy(DROVERD, sandbox.folder)
    shutil.chown(sandbox.folder, "nobody")
    sandbox.run("/sbin/setcap", "cap_lease+ep", "droverd")
    env = {"DROVER_DATA_DIR": str(sandbox.folder / "data")}
    server = sandbox.spawn("setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups", "./droverd", env=env)
    eventually(lambda: sandbox.run(DROVER, "workers", status=None, env=env).returncode == 0)
    if "CapEff:\t0000000010000000" not in Path(f"/proc/{server.pid}/status").read_text():
        pytest.skip("file capabilities have no effect here, as under nosuid or no_new_privs")
    sandbox.run(DROVER, "submit", "--shell", "--", 'echo "40% page 4" >"$DROVER_PROGRESS" && sleep 600', env=env)

    def reported():
        job = json.loads(sandbox.run(DROVER, "show", "--json", 1, env=env).stdout)
        assert job["state"] != "FAILED", sandbox.run(DROVER, "logs", 1, env=env).stderr
        return job.get("progress", {}).get("note")

    assert eventually(reported) == "page 4"


@pytest.mark.parametrize("line, expected", [
    ("drover resc", ["reschedule"]),
    ("drover --json wh", ["why"]),
    ("drover run --stall", ["--stall-after"]),
    ("drover logs --fol", ["--follow"]),
    ("drover logs --stall", []),
    ("drover list --state st", ["started", "stuck"]),
    ("drover list --state = stu", ["stuck"]),
    ("drover --token-file ", []),
    ("drover --server wh", []),
    ("drover run -- shop", ["shopt"]),
    ("drover run -- ls --stall", []),
    ("droverd wor", ["worker"]),
    ("droverd --max-lim", ["--max-limbo"]),
    ("droverd worker --mast", ["--master"]),
])
def test_bash_completes(sandbox, line, expected):
    script = """source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
                _drover_complete "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}" """
    result = sandbox.run("bash", "-c", script, ROOT / "packaging/completion.bash", *line.split(" "),
                         env={"PATH": f"{BUILD}/bin:{os.environ['PATH']}"})
    assert (result.stdout.decode().split(), result.stderr) == (expected, b"")
