"""The manual against the real programs. manual/pages.py says how a page marks its examples."""

import contextlib
import re
import shutil
import socket

import pytest

from api import ROOT, messages
from harness import BUILD, DROVER, DROVERD, PATIENCE
from manual.pages import Page, all_pages, sections_to_run
from manual.shell import Shell, matches
from postgres import PASSWORD, Postgres

PAGES = all_pages()
NODE_MODULES = ROOT / "build/tools/node/node_modules"
STARTS_A_SERVER = re.compile(r"(^|\$ |; )droverd (?!worker|copy|.*--check)", re.MULTILINE)


@pytest.fixture(scope="module")
def postgres():
    with contextlib.ExitStack() as stack:
        yield Postgres(stack)


def free_port(sandbox):
    """It stays bound, so that only a server that asks for it by number can get it."""
    holder = sandbox.on_exit.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]


def check_excerpt(block):
    def bare(text):
        return "\n" + "".join(line.strip() + "\n" for line in text.splitlines())

    source = ROOT / block.marks["excerpt"]
    assert (BUILD / "bin" / source.stem).exists(), f"{block.place}: {source} is not built"
    rest = bare(source.read_text())
    for paragraph in map(bare, block.text.split("\n\n")):
        assert paragraph in rest, f"{block.place}: {source} does not go on with:{paragraph}"
        rest = rest[rest.index(paragraph) + len(paragraph) - 1:]


def follow(section, sandbox, request):
    """Follows it in what passes for a built clone in ~/drover, with a server unless it starts its own."""
    text = "\n".join(part for block in section.blocks for part in (block.text, *block.marks.values()))
    if "grpcurl " in text and not shutil.which("grpcurl"):
        pytest.skip("there is no grpcurl; ./dev setup installs it")
    if "@grpc/" in text and not NODE_MODULES.exists():
        pytest.skip("there is no gRPC for Node; ./dev setup installs it")

    home = sandbox.folder
    clone = home / "drover"
    shutil.copytree(ROOT / "examples", clone / "examples")
    for name, target in {"build": BUILD, "proto": ROOT / "proto", "node_modules": NODE_MODULES}.items():
        (clone / name).symlink_to(target)
    grpc_port = free_port(sandbox)
    stand_ins = {
        "/home/you": home,
        r"(?<![\w.~/])(?=/(?:mnt|srv|var|etc/drover)/)": home / "root",
        r"(?:0\.0\.0\.0|127\.0\.0\.1|scheduler):7400": f"127.0.0.1:{grpc_port}",
        r"127\.0\.0\.1:7401": f"127.0.0.1:{free_port(sandbox)}",
        r"(?:0\.0\.0\.0|127\.0\.0\.1):9464": f"127.0.0.1:{free_port(sandbox)}"}
    if "@db/drover" in text:
        database = request.getfixturevalue("postgres")
        stand_ins["@db/drover"] = f"@127.0.0.1:{database.port}/{database.new_database()}"
        (clone / "password").write_text(PASSWORD + "\n")

    env = sandbox.env | {"PATH": f"{BUILD / 'bin'}:{sandbox.env['PATH']}", "SOURCE": str(ROOT)}
    with Shell(home / "tmp", clone, env, stand_ins, PATIENCE) as shell:
        if not STARTS_A_SERVER.search(text):
            shell.run("droverd --slots 2 &", section.name)
        for block in section.blocks:
            if "excerpt" in block.marks:
                check_excerpt(block)
            shell.follow(block)


@pytest.mark.parametrize("section", sections_to_run(PAGES), ids=lambda section: section.name)
def test_examples_do_what_the_page_shows(section, sandbox, request):
    follow(section, sandbox, request)


def test_every_block_is_tested_or_says_why_not():
    assert [place for page in PAGES for place in page.untested()] == []


def test_links_lead_somewhere_and_the_readme_to_every_page():
    assert [(page.name, link) for page in PAGES for link in page.broken_links()] == []
    assert set(ROOT.glob("docs/*.md")) - {path for _, path, _ in Page(ROOT / "README.md").targets()} == set()


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*[a-z]", text))


def test_the_manual_has_every_subcommand_and_flag_of_drover_and_no_other(sandbox):
    overview = sandbox.run(DROVER, "--help").stdout.decode()
    names = re.findall(r"^  ([a-z]+)  ", overview.partition("Subcommands:")[2], re.MULTILINE)
    helps = overview + "".join(sandbox.run(DROVER, name, "--help").stdout.decode() for name in names)
    page = (ROOT / "docs/cli.md").read_text()
    assert "submit" in names and [name for name in names if not re.search(f"`{name}[ `]", page)] == []
    assert flags_in(helps) - flags_in(page + (ROOT / "docs/security.md").read_text()) == set()
    assert flags_in(page) - flags_in(helps) - {"--tls"} == set()


def test_the_manual_has_every_setting_metric_and_rpc(sandbox, server):
    manual = "".join(page.path.read_text() for page in PAGES)
    helps = "".join(sandbox.run(DROVERD, *role, "--help").stdout.decode() for role in ([], ["worker"]))
    assert [flag for flag in flags_in(helps) - flags_in(manual) if f"`{flag[2:].replace('-', '_')}`" not in manual] == []

    keys = {key for path in ROOT.glob("tests/releases/*/*.toml") if path.stem != "scripts"
            for key in re.findall(r"^(\w+) =", path.read_text(), re.MULTILINE)}
    assert "keep_for" in keys and [key for key in keys if not re.search(rf"`{key}[` ]|^{key} =", manual, re.MULTILINE)] == []

    server.cli("run", "--task", "noop")
    exported = set(re.findall(r"^# TYPE (drover_\w+)", server.http("/metrics")[1], re.MULTILINE))
    listed = set(re.findall(r"`(drover_\w+)", (ROOT / "docs/metrics.md").read_text()))
    assert exported | {"drover_masters"} == listed  # That one is a worker's.

    api = (ROOT / "docs/api.md").read_text()
    rpcs = messages.DESCRIPTOR.services_by_name["WorkManager"].methods
    assert [rpc.name for rpc in rpcs if f"`{rpc.name}`" not in api] == []


def page_of(sandbox, text):
    (sandbox.folder / "page.md").write_text(text)
    return Page(sandbox.folder / "page.md", sandbox.folder)


@pytest.mark.parametrize("example, complaint", [
    ("```console\n$ drover run -- echo hello\ngoodbye\n```", "but printed:\nhello"),
    ("```console\n$ drover run -- echo hello\n```", "but printed:\nhello"),
    ("```sh\ndrover list --no-such-flag | cat\ntrue\n```", "exited with 2"),
    ("```sh\ndrover list    # Exits 1.\n```", "exited with 0"),
    ("```sh\ndroverd --no-such-flag &\n```", "no server"),
    ("```toml\nslotz = 1\n```", "slotz"),
    ("<!-- then: test -e made -->\n```sh\ntrue\n```", "test -e made exited with 1"),
    ("<!-- file: a.py -->\n<!-- then: /usr/bin/python3 a.py -->\n```python\n1 / 0\n```", "ZeroDivisionError"),
    ("<!-- excerpt: examples/worker/checksum.cc -->\n```cpp\nint main() {\n```", "does not go on with")])
def test_a_wrong_example_fails(sandbox, request, example, complaint):
    (section,) = sections_to_run([page_of(sandbox, example)])
    with pytest.raises(AssertionError, match=f"(?s)page.md:[123]: .*{complaint}"):
        follow(section, sandbox, request)


def test_an_unmarked_block_and_a_broken_link_are_found(sandbox):
    for text in ["```\nx\n```", "    x", "```python\nx\n```", "<!-- file: unused -->\n```js\nx\n```",
                 "<!-- needs: luck -->\n```sh\nx\n```", "<!-- not ran: why -->\n```sh\nx\n```",
                 "<!-- given: x -->\n\nProse."]:
        assert page_of(sandbox, text).untested(), text
    page = page_of(sandbox, "# A `b`, c\n[1](#a-b-c) [2](page.md#a-b-c) [3](#b)\n\n|[4](gone.md)|![5](gone.svg)|\n|-|-|")
    assert page.broken_links() == ["#b", "gone.md", "gone.svg"]


def test_only_what_varies_may_differ():
    assert matches("job 1 (pid 7) ran 2s … end\n…\nlast\n", "job 1 (pid 812) ran 15ms to its end\na\nb\nlast\n")
    for shown, output in ("job 1", "job 2"), ("a … c", "a b\nb c"), ("a", "a\nb"), ("a.c", "abc"), ("2s", "2"):
        assert not matches(shown, output)
