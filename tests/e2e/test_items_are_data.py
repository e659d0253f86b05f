"""An item of `map`, or an argument of a task, is never run as code."""

import random
import shlex

import pytest

from api import FAILED
from harness import DROVER, DROVERD, json_lines, task

# Each of these makes the file `ran` if it is run as code.
CODE = ["$(touch ran)", "`touch ran`", "a[$(touch ran)]", "; touch ran", "'; touch ran; '", '"; touch ran; "',
        "\ntouch ran\n", "\nE\ntouch ran\n", "-va[$(touch ran)]", "($(touch ran))", "<(touch ran)", "./ran.sh"]
FRAGMENTS = [*"Q '\"`$()\\*{}[]&|<>#!~é\t", "{}", "$'", "${x}", *CODE]

# Each prints its item between < and >.
POSIX = [
    "printf '<%s>' {}", 'printf %s "<{}>"', "printf %s '<{}>'", 'x={}; printf "<%s>" "$x"',
    "printf '<%s>' \"${x:-{}}\"", "printf '<%s>' ${x:-{}}", "x={}!; printf '<%s>' \"${x%%!}\"",
    "case {} in x|{}) printf '<%s>' {};; *) echo no;; esac", "for f in {}; do printf '<%s>' \"$f\"; done",
    "f() { printf '<%s>' {}; }; f other", "[ -n {} ] && 2>/dev/null printf '<%s>' {} | cat",
    "printf %s \"$(cat <<'E'\n<{}>\nE\n)\"", ": $(( (1 + 2) << {#} )) # it's {}\nprintf '<%s>' {}",
    "trap 'printf \"<%s>\" {}' EXIT", "((printf '<%s>' {}); :)"]
BASH = [
    "printf %s $'\\x3c{}\\x3e'", ": $'it\\'s'; printf '<%s>' {}", "[[ -n x && ( {} == {} ) ]] && printf '<%s>' {}",
    "[[ x{} =~ ^x{}$ ]] && printf '<%s>' {}", "cat <(printf '<%s>' {})", "printf %s \"$(cat <<< '<{}>')\"",
    "a=(x {} y); printf '<%s>' \"${a[1]}\"", "x=Q; printf '<%s>' \"${x/Q/{}}\"", ": &>/dev/null {}; printf '<%s>' {}",
    "function f { local x={}; printf '<%s>' \"$x\"; }; f"]
# Each runs a script, and prints what that prints.
NESTINGS = [
    lambda script, shell: script,
    lambda script, shell: f"{shell} -c {shlex.quote(script)}",
    lambda script, shell: f"env A=1 timeout 60 {shell} -ec {shlex.quote(script)} name argument",
    lambda script, shell: f"eval {shlex.quote(script)}",
    lambda script, shell: f'printf %s "$( {script}\n)"',
    lambda script, shell: 'printf %s "`' + "".join("\\" * (c in '\\`$"') + c for c in script) + '`"',
    lambda script, shell: f"if true; then {script}\nfi"]


def plan(sandbox, words, items, status=0):
    """The argv of each item's job, and what `map` said."""
    result = sandbox.run(DROVER, "map", "--dry-run", "--json", "-0", "--", *words, status=status,
                         input="".join(item + "\0" for item in items).encode())
    return [job["command"]["argv"] for job in json_lines(result.stdout)], result.stderr.decode()


@pytest.fixture
def nothing_runs(sandbox):
    (sandbox.folder / "ran.sh").write_text("#!/bin/sh\ntouch ran\n")
    (sandbox.folder / "ran.sh").chmod(0o755)
    yield
    assert not (sandbox.folder / "ran").exists()


@pytest.mark.parametrize("shell, scripts", [("dash", POSIX), ("bash", POSIX + BASH)])
def test_any_item_comes_through_any_script_unchanged(sandbox, nothing_runs, shell, scripts):
    chance = random.Random(1)
    for script in scripts:
        for depth in 0, 1, 1, 2, 3:
            nested = script
            for nest in chance.choices(NESTINGS, k=depth):
                nested = nest(nested, shell)
            items = ["".join(chance.choices(FRAGMENTS, k=chance.randint(1, 5))) for _ in range(4)]
            for item, argv in zip(items, plan(sandbox, [shell, "-c", nested], items)[0], strict=True):
                assert sandbox.run(*argv).stdout.decode() == f"<{item}>", nested


@pytest.mark.parametrize("script", [
    "echo $(( {} ))", "echo $[ {} ]", "(( {} )) && echo 7", "[[ {} -eq 7 ]] && echo 7", "let n={}; echo $n",
    "for ((i = {}; i < 8; i++)); do echo $i; done", "a[{}]=7; echo ${a[7]}", "a[7]=7; echo ${a[{}]}",
    "a=([{}]=7); echo ${a[7]}", "x=01234567; echo ${x:{}}", "n={}; echo $((n))", "f() { echo $(($1)); }; f {}",
    "echo {} >n; echo $(( $(cat n) ))", "declare -i n; n={}; echo $n", "n={}; [[ $n -gt 6 ]] && echo 7",
    "read n <<< {}; a[7]=7; echo ${a[n]}", "n={}; : ${!n}; echo 7", "n={}; echo ${n@P}", "printf {} x; echo",
    "a=(); unset {}; echo 7", "test -v {}; echo 7", "a=(); declare a={}; echo $a", "OPTIND={}; echo 7",
    "n={}; eval 'echo $((n))'", "export n={}; bash -c 'echo $((n))'", "read {} </dev/null; echo 7"])
def test_bash_evaluates_numbers_and_never_an_items_code(sandbox, nothing_runs, script):
    (argv,), _ = plan(sandbox, ["bash", "-c", script], ["7"])
    assert sandbox.run(*argv).stdout == b"7\n"
    for item in CODE:
        commands, errors = plan(sandbox, ["bash", "-c", script], [item], status=None)
        assert commands or "item 1: {}" in errors
        for argv in commands:
            sandbox.run(*argv, status=None)


@pytest.mark.parametrize("script", ["[[ -e x || {} == a ]]", "true &>/dev/null {}"])
def test_dash_stops_where_it_would_take_the_item_for_a_command(sandbox, nothing_runs, script):
    (argv,), _ = plan(sandbox, ["dash", "-c", script], ["./ran.sh"])
    assert b"needs bash" in sandbox.run(*argv, status=2).stderr


@pytest.mark.parametrize("command", [
    "sh -c", "bash -ec", "/usr/bin/env bash -o pipefail -c", "bash --norc -c -u --", "env -i - A=1 sh -c",
    "timeout -s KILL 60 nice -n 1 nohup sh -c", "flock lock sh -c", "xargs sh -c"])
def test_a_script_takes_the_item_as_data_behind_any_wrapper(sandbox, nothing_runs, command):
    commands, _ = plan(sandbox, [*shlex.split(command), "printf '<%s>' {}"], CODE)
    assert [sandbox.run(*argv).stdout.decode() for argv in commands] == [f"<{item}>" for item in CODE]


def test_a_script_keeps_its_own_arguments(sandbox):
    for command, output in [
            ("sh -c 'echo $0 $# {} \"$@\"' name x {.}", "name 2 a.b x a"), ("bash -c 'echo $0 $# {}'", "bash 0 a.b"),
            ("find . -maxdepth 0 -exec sh -c 'echo {} $#' ; -exec sh -c 'echo {.} $0' name ;", "a.b 0\na name")]:
        (argv,), _ = plan(sandbox, shlex.split(command), ["a.b"])
        assert sandbox.run(*argv).stdout.decode() == output + "\n"


def test_no_shell_gets_the_item_in_its_script(sandbox):
    for command in ["busybox sh -c", "zsh -fc", "/bin/ksh93 -c", "sudo -u app -- bash -lc", "unknown-wrapper 3 sh -c",
                    "docker run --rm -v /a:/b image sh -c", "docker run --entrypoint sh image -c",
                    "kubectl exec -n a pod -- sh -c", "runuser -u app -- sh -c", "watch -x sh -c"]:
        (argv,), _ = plan(sandbox, [*command.split(), "gzip {}"], ["ITEM"])
        assert argv[-1] == "ITEM" and "ITEM" not in " ".join(argv[:-1]), command


def test_a_command_that_would_run_the_item_is_refused_with_a_safe_form(sandbox):
    commands = [
        "{}", "env", "env A=1 {}", "env {}=1 true", "env -S 'gzip {}'", "env --split-string=nice {}", "timeout 5",
        "timeout --sig KILL 5 {}", "nice -n 5 nohup {}", "sudo -u app", "xargs -n 1", "busybox", "flock lock",
        "flock lock -c 'gzip {}'", "su app -c 'gzip {}'", "su - app --comm='gzip {}'", "watch -n 1 ls", "sg a 'ls {}'",
        "script -qc 'ls {}' log", "ssh host", "ssh -p 22 host gzip", "ssh host -t 'gzip {}'", "sshpass -e ssh host ls",
        "ssh -o 'ProxyCommand=nc {} 22' host", "ssh host sh -c 'ls \"$1\"' sh {}", "retry ssh host ls",
        "python3 -c 'print(\"{}\")'", "python3 -Ic", "uv run python -c 'print({})'", "perl -pe 's/a/{}/' f",
        "ruby -e 'p {}'", "node --eval={}", "node -pe", "php -r", "fish -c 'ls {}'", "awk '/{}/' f", "awk -F , -v a=1",
        "sed 's/a/{}/' f", "sed f -e {}", "docker run --rm image", "docker exec box", "find . -exec {} ;",
        "tar -xf a --to-command={}", "sh -c", "sh -{} x", "sh -c 'eval \"$1\"' sh {}", "sh -c '\"$@\"' sh {}",
        "sh -c 'ssh host \"$@\"' sh ls {}", "env A={} sh -c '$A'", "tar cf a '--checkpoint-action=exec=ls {}' f",
        "split --filter='cat >{}' f", "git -c 'alias.x=!ls {}' x", "zip z f -T -TT 'ls {}'"]
    scripts = [
        "{}", "true && A=1 2>&1 {}", "eval {}", "f={}; eval \"gzip $f\"", "sh -c \"cd $PWD; gzip {}\"", "ssh host ls {}",
        "echo {} | sh", "printf 'ls %s' {} | tr a b |\nbash -s", "sh <<E\nls {}\nE", "cat <<E | ssh host\nls {}\nE",
        "bash <<< {}", "t={}.tmp; trap \"rm $t\" EXIT", "echo $(python3 -c 'print({})')", "echo `timeout 5 {}`",
        "while :; do $b; b=$(basename {}); done", "echo {} | xargs -I % sh -c 'ls %'", "for f in {}; do $f; done",
        "echo {} | xargs ssh host ls", "!({})", "source <(echo ls {})", "python3 <(printf 'print(%s)' {})"]
    for words in [*map(shlex.split, commands), *(["bash", "-c", script] for script in scripts)]:
        jobs, errors = plan(sandbox, words, ["a"], status=None)
        assert not jobs and ("as in: " in errors or "as its value" in errors), words


def test_everyday_commands_are_left_as_they_are(sandbox):
    for command in [
            "git switch -c {}", "git -C {} commit -m {}", "sort -o {}.out {}", "zip -r {}.zip {}",
            "timeout 5 gzip {}", "timeout {} sleep 1", "env A=1 convert {} x", "env A={} true", "nice -n {} gzip {}",
            "sh -c 'gzip \"$1\"' sh {}", "sh -c 'ulimit -v 9; exec \"$@\"' sh gzip {}", "ssh {} uptime", "sudo -u {} id",
            "ssh -p {} -o User={} host echo {#}", "flock {} gzip {}", "sh {}", "./{}", "timeout 5 ./{}", "python3 {}",
            "python3 -c 'import sys' {}", "python3 -m pytest -c {}", "python3 x.py -c {}", "perl -pi -e s/a/b/ {}",
            "awk -v f={} '{ print f }' {}", "sed -i s/a/b/ {}", "sed --sandbox s/a/{}/ f", "rsync -ave ssh {} host:",
            "docker run --rm -v {}:/in --name {} image ocr {}", "docker run image /in/{}", "grep -c ssh log {}",
            "echo sh -c {}", "tar -czf {}.tgz {}", "find {} -name x -exec gzip {} ;", "su app -c 'ls \"$1\"' sh {}"]:
        (argv,), _ = plan(sandbox, shlex.split(command), ["a b"])
        assert argv == [word.replace("{}", "a b").replace("{#}", "1") for word in shlex.split(command)]
    for script in ["eval \"$(ssh-agent)\"; gzip {}", "zcat {} | sh", "printf '%s\\0' {} | ssh host xargs -0 gzip --",
                   "f={}; eval 'gzip \"$f\"'", "d=$(dirname {}); \"$d\"/build", "command -v {}", "ls !(a|{})"]:
        assert plan(sandbox, ["bash", "-c", script], ["a b"])[0]


def test_an_item_that_would_be_an_option_that_runs_code_ends_the_input(sandbox):
    for command, item in [("ssh {} uptime", "-oProxyCommand=x"), ("sh -c 'ssh {} uptime'", "-V"), ("python3", "-cx"),
                          ("sed s/a/b/", "-e1ex"), ("perl -e 1", "-ex"), ("perl -ne print", "touch ran|")]:
        jobs, errors = plan(sandbox, shlex.split(command), ["a", item, "b"], status=2)
        assert len(jobs) == 1 and "item 2: {}" in errors, command
    assert plan(sandbox, ["ssh", "--", "{}", "uptime"], ["-V"])[0] == [["ssh", "--", "-V", "uptime"]]


def test_map_runs_the_jobs_before_a_refused_item(server, nothing_runs):
    result = server.cli("map", "-k", "--shell", "--", "echo $(( {} + 1 ))", input=b"1\n\na[$(touch ran)]\n3\n", status=2)
    assert result.stdout == b"2\n" and b"line 3: {} must be a whole number" in result.stderr
    assert server.cli("map", "--", "sh", "-c", "echo {}", ":::", CODE[0]).stdout.decode() == CODE[0] + "\n"


def test_a_tasks_argument_is_data_by_the_same_rules(sandbox, nothing_runs):
    server = sandbox.server("""
        [tasks.say]
        command = ["timeout", "60", "bash", "-c", "printf '<%s>' {1}"]
        cwd = "."
        [tasks.add]
        command = ["bash", "-c", 'echo $(($1 + 1))', "bash", "{1}"]
        cwd = "."
        """)
    for argument in CODE[:8]:
        assert server.output(server.run(task("say", argument)).id).decode() == f"<{argument}>"
    assert server.output(server.run(task("add", 6)).id) == b"7\n"
    job = server.run(task("add", "a[$(touch ran)]"))
    assert job.state == FAILED and "{1} has $(" in job.failure.message

    (sandbox.folder / "bad.toml").write_text('[tasks.t]\ncommand = ["ssh", "host", "gzip", "{1}"]')
    errors = sandbox.run(DROVERD, "--check", "--config", "bad.toml", status=2).stderr
    assert b"bad.toml:2" in errors and b"ssh would run {1} as code" in errors and b"xargs -0" in errors
