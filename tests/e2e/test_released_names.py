"""What was written against a release still works: its protos, flags, keys, exit statuses and metrics."""

import re
import shutil

import pytest

from api import ROOT
from harness import BUILD, DROVERD
from releases import PROGRAMS, RELEASES, exported_metrics

each_release = pytest.mark.parametrize("release", RELEASES, ids=str)
needs_buf = pytest.mark.skipif(not shutil.which("buf"), reason="there is no buf; ./dev setup installs it")


def takes(sandbox, command, flag):
    """Whether all that is refused is the two unknown flags put after it. So nothing is ever run."""
    program, *words = command.split()
    said = sandbox.run(PROGRAMS[program], *words, *flag.split(), "--one", "--two", status=2).stderr.decode()
    return re.search(r"(unknown option --one|not expected: (--one --two|--two --one))$", said, re.MULTILINE) is not None


@each_release
def test_every_subcommand_takes_every_flag(sandbox, release):
    refused = [f"{command} {flag}" for command, flags in release.read("names.json")["flags"].items()
               for flag in re.findall(r"-\S+(?: 1)?", flags) if not takes(sandbox, command, flag)]
    assert refused == []


@pytest.mark.parametrize("command, flag", [
    ("drover list", "--gone"), ("drover list", "--json 1"), ("drover list", "--queue"), ("drover gone", "--json"),
    ("droverd", "--gone 1"), ("droverd", "--check 1"), ("droverd gone", "--check"), ("droverd worker", "--lease 1"),
    ("droverd copy", "--slots 1")])
def test_a_flag_that_has_gone_or_changed_would_be_noticed(sandbox, command, flag):
    assert not takes(sandbox, command, flag)


@each_release
def test_every_configuration_key_is_accepted(sandbox, release):
    sandbox.run(DROVERD, "--check", "--config", release.folder / "server.toml")
    sandbox.run(DROVERD, "worker", "--check", "--config", release.folder / "worker.toml")


@each_release
def test_scripts_get_the_same_exit_statuses(sandbox, release):
    server = sandbox.server(listen="127.0.0.1:0")
    env = {"PATH": f"{BUILD}/bin:{sandbox.env['PATH']}", "DROVER_DATA_DIR": str(server.data),
           "TCP": server.logged_address("listening")}
    for status, line in release.read("scripts.toml")["lines"]:
        result = sandbox.run("sh", "-c", line, env=env, status=None)
        assert result.returncode == status, (line, result.stderr)


@each_release
def test_every_metric_is_exported_with_its_type_and_labels(sandbox, release):
    exported = exported_metrics(sandbox)
    for role, promised in release.read("names.json")["metrics"].items():
        assert set(promised) - set(exported[role]) == set(), role


@pytest.fixture
def protos(sandbox):
    """A copy of what buf reads, in the sandbox."""
    for file in [ROOT / "buf.yaml", *ROOT.glob("proto/**/*.proto"), *ROOT.glob("server/*/*.proto"),
                 *ROOT.glob("tests/releases/*/*.binpb")]:
        copy = sandbox.folder / file.relative_to(ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)


@needs_buf
@pytest.mark.parametrize("file, old, new, complaint", [
    ("proto/drover/v1/job.proto", "string note = 2;", "string note = 2; string one_more = 1000;", None),
    ("proto/drover/v1/job.proto", "string note = 2;", "string note = 2; string OneMore = 1000;", "lower_snake_case"),
    ("proto/drover/v1/job.proto", "string note = 2;", "string remark = 2;", 'changed name from "note"'),
    ("proto/drover/v1/work_manager.proto", "rpc GetJob(GetJobRequest) returns (Job);", "", 'RPC "GetJob"'),
    ("server/model/record.proto", "bool hidden = 6;", "bool hidden = 1000;", 'field "6"'),
    ("server/feeds/record.proto", "fixed64 stamp = 7;", "uint64 stamp = 7;", "changed type")])
def test_buf_refuses_a_bad_name_or_a_breaking_change_and_allows_an_addition(sandbox, protos, file, old, new, complaint):
    text = (sandbox.folder / file).read_text()
    assert old in text
    (sandbox.folder / file).write_text(text.replace(old, new))
    result = sandbox.run(ROOT / ".ci/check_protos.sh", status=None)
    said = (result.stdout + result.stderr).decode()
    assert (result.returncode == 1 and complaint in said) if complaint else result.returncode == 0, said
