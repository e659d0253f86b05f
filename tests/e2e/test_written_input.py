"""What people write in flags, files and variables gives what they meant, or an error that says why not."""

import base64
import json
import random

import pytest

from api import COMPLETED
from harness import DROVER, DROVERD, elapsed, eventually, json_lines, refused, spec, task

NOOP = '"task":{"name":"noop"}'


def submit(server, *lines, **options):
    return server.cli("submit", "--file", "-", input="\n".join(lines).encode(), **options)


def job_of(server, line, **options):
    return server.job(int(submit(server, line, **options).stdout))


def test_a_mistake_in_json_is_named_with_its_line_and_cause(server):
    for line, phrase in [
            (r'{"command":{"argv":["sed","s/\./_/g"]}}', r"\. in column 30 is not an escape in JSON; write \\"),
            (r'{"command":{"argv":["sed","s/\bfoo\b/X/"]}}', r"\b in an argument is a control character"),
            (r'{"task":{"name":"noop","args":["C:\files"]}}', r"write \\f for a backslash, or \u000c"),
            (r'{"command":{"argv":["C:\var"]}}', r"\v in column"),
            (r'{"command":{"argv":["C:\users"]}}', r"\u in column"),
            (r'{"command":{"argv":["\ud83d"]}}', "escape"),
            ('{"command":{"argv":["a" "b"]}}', "a comma or a ] is missing"),
            ('{"command":{"argv":["a"]} "queue":"q"}', "a comma or a } is missing"),
            ('{"command":{"argv":["a]}}', "a closing quote is missing"),
            ('{"command":{', "must be on one line"),
            ('{"queue":“q”}', "straight quotes"),
            ('{%s} {%s}' % (NOOP, NOOP), "more after the job"),
            ('{"queue":"a","queue":"b"}', '"queue" is given twice'),
            ('{"stall_after":"1s","stallAfter":"2s"}', "is given twice"),
            ('{"comand":{}}', "comand is an unknown field; those known here are command, task"),
            ('{"argv":["ls"]}', 'argv belongs inside "command"'),
            ('{"command":"ls -l"}', 'command must be an object, such as {"argv"'),
            ('{"command":{"argv":"ls -l"}}', "command.argv must be a list"),
            ('{"command":{"argv":["sleep",1]}}', "command.argv[1] must be text in quotes"),
            ('{"command":{"env":["A=1"]}}', "command.env must be an object"),
            ('{"labels":{"n":1}}', "labels.n must be text in quotes"),
            ('{"command":{"raw_cwd":"/a b"}}', "command.raw_cwd must be base64"),
            ('{"command":{"argv":["a"]},%s}' % NOOP, "give command or task, not both"),
            ('{"priority":1.5}', "priority must be a whole number"),
            ('{"depends_on":[9007199254740993]}', "put it in quotes"),
            ('{"at_most_once":"maybe"}', "at_most_once must be true or false"),
            ('{"on_stuck":"retry"}', "on_stuck must be one of DETACH, KILL"),
            ('{"timeout":"1 fortnight"}', "timeout must be a duration"),
            ('{"run_at":"01/02/2030"}', "run_at takes a time such as")]:
        errors = submit(server, "{%s}" % NOOP, "", line, status=2).stderr.decode()
        assert errors.startswith("drover: line 3: ") and phrase in errors, line
    assert not server.jobs()


def test_every_escape_of_json_is_read(server):
    words = ["echo", 's/\\./_/g "/\n\r\t', "é😀", "\\\\u", "\\b"]
    command = job_of(server, json.dumps({"command": {"argv": words, "stdin_text": "\b\f"}})).spec.command
    assert (command.argv, command.stdin_text) == (words, "\b\f")
    assert job_of(server, r'{"command":{"argv":["echo","\u0008"]}}').spec.command.argv[1] == "\b"


def test_text_where_base64_belongs_is_refused_with_the_field_for_text(server):
    for text in "test", "Test", "PING", "1234", "hello", "yes", "a b\n", "user_123", "logs/app", '{"a":1}', "café":
        for job, twin in ({"command": {"argv": ["cat"], "stdin": text}}, "stdin_text"), \
                         ({"task": {"name": "echo", "payload": text}}, "payload_text"):
            errors = submit(server, "", json.dumps(job), status=2).stderr.decode()
            assert "line 2: " in errors and f'write "{twin}": "{text[:3]}' in errors, text
    assert not server.jobs()
    submit(server, '{"command":{"argv":["cat"],"stdin_text":"test"}}', '{"task":{"name":"echo","payload_text":"é"}}')
    assert server.wait([1, 2]) == [COMPLETED, COMPLETED]
    assert (server.output(1), server.job(2).result.payload) == (b"test", "é".encode())


def test_the_api_takes_text_in_jobs_and_defaults_but_not_beside_bytes(server):
    first, second = server.schedule([spec(command={"argv": ["cat"]}),
                                     spec(command={"argv": ["cat"], "stdin": b"\xff"})],
                                    defaults=spec(command={"stdin_text": "é\n"}))
    server.wait([first, second])
    assert (server.output(first), server.output(second)) == ("é\n".encode(), b"\xff")
    with refused("INVALID_ARGUMENT", "stdin_text are both set"):
        server.submit(spec(command={"argv": ["cat"], "stdin": b"a", "stdin_text": "b"}))
    with refused("INVALID_ARGUMENT", "payload_text are both set"):
        server.submit(spec(task={"name": "echo", "payload": b"a", "payload_text": "b"}))


def test_real_base64_is_decoded(server):
    def line(encoded):
        return json.dumps({"task": {"name": "echo", "payload": encoded}})

    for encoded, payload in [("dGVzdA==", b"test"), ("dGVzdA", b"test"), ("Zm9v", b"foo"), ("AAEC", b"\0\1\2"),
                             ("3q2+7w==", b"\xde\xad\xbe\xef"), ("3q2-7w==", b"\xde\xad\xbe\xef"),
                             ("////", b"\xff" * 3), ("test=", b"\xb5\xeb-"), ("", b"")]:
        assert job_of(server, line(encoded)).spec.task.payload == payload
    chance = random.Random(1)
    payloads = [b"\xb5\xeb-", *(chance.randbytes(3) for _ in range(50))]
    ids = submit(server, *(line(base64.b64encode(payload).decode()) for payload in payloads)).stdout.split()
    assert [server.job(int(id)).spec.task.payload for id in ids] == payloads


@pytest.mark.parametrize("value, seconds", [("7d", 604800), (10, 10), ("10", 10), (1.5, 1.5), ("1h 30min", 5400)])
def test_a_duration_reads_the_same_in_a_flag_a_line_and_the_configuration(sandbox, value, seconds):
    server = sandbox.server(f"[resources.r]\nprobe_after = {json.dumps(value)}\n[retention]\nkeep_for = '7d'",
                            log_level="warning")
    flag = server.job(int(server.cli("submit", "--timeout", value, "--", "true").stdout))
    line = job_of(server, '{%s,"timeout":%s}' % (NOOP, json.dumps(value)))
    assert elapsed(flag.spec.timeout) == elapsed(line.spec.timeout) == seconds
    assert not [line for line in server.log() if line["level"] == "info"]


def test_a_local_time_follows_tz_even_as_a_posix_rule(server):
    berlin, sydney = "CET-1CEST,M3.5.0,M10.5.0/3", "AEST-10AEDT,M10.1.0,M4.1.0/3"
    for zone, written, meant in [
            ("JST-9", "2040-01-31 18:00", "2040-01-31T09:00"), ("<+0530>-5:30", "2040-01-31", "2040-01-30T18:30"),
            (":Asia/Tokyo", "2040-01-31T18:00", "2040-01-31T09:00"), ("", "2040-01-31 18:00", "2040-01-31T18:00"),
            (berlin, "2040-01-31 18:00", "2040-01-31T17:00"), (berlin, "2040-07-31 18:00", "2040-07-31T16:00"),
            (sydney, "2040-01-31 18:00", "2040-01-31T07:00"), ("Nowhere", "2040-01-31T18:00Z", "2040-01-31T18:00")]:
        flag = server.job(int(server.cli("submit", "--run-at", written, "--", "true", env={"TZ": zone}).stdout))
        line = job_of(server, '{%s,"run_at":"%s"}' % (NOOP, written), env={"TZ": zone})
        assert flag.spec.run_at.ToJsonString() == line.spec.run_at.ToJsonString() == meant + ":00Z", zone
    for zone, written, phrase in ("Europe/Berln", "2040-01-31 18:00", b"TZ=Europe/Berln"), (berlin, "2040-03-25 02:30", b"skip"):
        assert phrase in server.cli("submit", "--run-at", written, "--", "true", env={"TZ": zone}, status=2).stderr


def test_cron_follows_a_posix_rule_and_refuses_an_unknown_zone(sandbox):
    server = sandbox.server('[cron.nine]\nschedule = "0 9 * * *"\ntask = "noop"', wrapper=("env", "TZ=JST-9"))
    feed = eventually(lambda: [feed for feed in server.call("ListFeeds").feeds if feed.next_run_time.seconds])[0]
    assert feed.next_run_time.ToJsonString().endswith("T00:00:00Z") and feed.source == "0 9 * * * (JST-9)"
    errors = sandbox.run(DROVERD, "--config", server.config, "--check", env={"TZ": "Asia/Tokio"}, status=2).stderr
    assert b"nine needs a time_zone" in errors and b"TZ=Asia/Tokio" in errors


def test_a_tilde_is_the_home_folder_in_every_path(sandbox):
    home = sandbox.folder / "home"
    (home / "in").mkdir(parents=True)
    (home / "where").write_text("#!/bin/sh\npwd\n")
    (home / "where").chmod(0o755)
    (home / "c.toml").write_text("""
        data_dir = "~/data"
        listen = "127.0.0.1:0"
        log_format = "json"
        tasks.where = { command = ["~/where"], cwd = "~/in" }
        folders.in = { path = "~/in", task = "noop" }""")
    (home / "token").write_text("0123456789abcdef")
    (home / "token").chmod(0o600)
    sandbox.env["HOME"] = str(home)
    daemon = sandbox.spawn(DROVERD, "--config=~/c.toml", "--token-file=~/token")
    (home / "jobs").write_text('{"command":{"argv":["pwd"],"cwd":"~/in"}}')

    def cli(*arguments, status=0, env={"DROVER_DATA_DIR": "~/data"}):
        return sandbox.run(DROVER, *arguments, env=env, status=status)

    eventually(lambda: b"where" in cli("workers", "--json", status=None).stdout)
    folder = f"{home}/in\n".encode()
    assert cli("run", "--task", "where").stdout == folder
    assert cli("--server", "unix:~/data/drover.sock", "run", "--cwd=~/in", "--", "pwd", env={}).stdout == folder
    assert cli("logs", "-f", cli("submit", "--file=~/jobs").stdout.strip()).stdout == folder
    assert eventually(lambda: json_lines(cli("feeds", "--json").stdout))[0]["source"] == f"{home}/in"

    address = eventually(lambda: [line["address"] for line in json_lines(daemon.err.read_bytes())
                                  if line.get("address", "").startswith("127.")])[0]
    remote = {"DROVER_SERVER": address, "DROVER_TOKEN_FILE": "~/token"}
    cli("list", env=remote)
    assert b"over TCP" in cli("submit", "--cwd=~/in", "--", "pwd", env=remote, status=2).stderr
    assert b"line 1" in cli("submit", "--file=~/jobs", env=remote, status=2).stderr
    assert not list(sandbox.folder.rglob("~"))

    for path, phrase in ("~no-such-user/x", b"no user's name"), ("$HOME/x", b"variables are not replaced"):
        (home / "bad.toml").write_text(f'\ndata_dir = "{path}"')
        errors = sandbox.run(DROVERD, "--check", "--config", home / "bad.toml", status=2).stderr
        assert b"bad.toml:2: data_dir" in errors and phrase in errors


def test_a_filter_with_a_name_that_matches_nothing_says_so(sandbox):
    server = sandbox.server('[queues.idle]\nlimit = 1\n[cron.yearly]\nschedule = "@yearly"\ntask = "noop"')
    server.run(task("noop", queue="a,b", labels={"batch": "7"}))
    eventually(lambda: server.call("ListFeeds").feeds)
    for names, phrase in (["--label", "batch=typo"], b"label batch=typo"), (["--queue", "typo"], b"queue typo"):
        for subcommand, status in ("wait", 2), ("cancel", 2), ("reschedule", 2), ("list", 0):
            result = server.cli(subcommand, *names, status=status)
            assert phrase in result.stderr and not result.stdout
        watch = server.cli_in_background("watch", *names)
        eventually(lambda: phrase in watch.err.read_bytes())
        assert watch.poll() is None
    for names, phrase in [(["--queue", "a,c"], b"one name"), (["--label", "batch!=8"], b"no !="),
                          (["--label", "batch=7,8"], b"one exact"),
                          (["--label", "batch=8", "--label", "batch=7"], b"two values")]:
        for subcommand in "list", "wait", "watch", "cancel":
            assert phrase in server.cli(subcommand, *names, status=2).stderr
    for names in (["--queue", "idle"], ["--queue", "default"], ["--label", "drover.feed=yearly"],
                  ["--queue", "a,b", "--label", "batch=7", "--state", "started"]):
        assert not server.cli("wait", *names).stdout and not server.cli("list", *names).stderr


def test_pause_and_resume_tell_a_queue_from_other_names(sandbox):
    server = sandbox.server('[cron.nightly]\nschedule = "@yearly"\ntask = "noop"', name="box")
    eventually(lambda: server.call("ListFeeds").feeds)
    for subcommand in "pause", "resume":
        assert b"nightly is a feed" in server.cli(subcommand, "nightly", status=2).stderr
        assert b"drover resize box" in server.cli(subcommand, "box", status=2).stderr
    assert b"no queue new" in server.cli("resume", "new", status=2).stderr
    assert not server.call("ListQueues").queues
    assert b"no queue new yet" in server.cli("pause", "new").stderr
    assert not server.cli("pause", "--force", "nightly").stderr
    assert [(queue.name, queue.paused) for queue in server.call("ListQueues").queues] == [("new", True), ("nightly", True)]
    for name in "new", "nightly", "default":
        assert not server.cli("resume", name).stderr


def test_a_job_that_no_worker_can_run_is_accepted_with_a_warning(server):
    for arguments, phrase in [
            (["submit", "--task", "tpyo"], b"the task tpyo, so such jobs wait until one does; the known tasks are echo"),
            (["map", "--detach", "--task", "tpyo", ":::", "a"], b"the task tpyo"),
            (["submit", "--worker-label", "gpu=yse", "--", "true"], b"the labels gpu=yse")]:
        result = server.cli(*arguments)
        assert b"no worker has " + phrase in result.stderr and int(result.stdout)
    assert submit(server, *['{"task":{"name":"tpyo"}}'] * 3).stderr.count(b"tpyo") == 1
    run = server.cli_in_background("run", "--task", "tpyo")
    eventually(lambda: b"no worker has the task tpyo" in run.err.read_bytes())
    assert not server.cli("submit", "--task", "noop").stderr


def test_a_dry_run_in_json_has_the_options_and_none_of_the_callers_values(sandbox, server):
    result = sandbox.run(DROVER, "map", "--dry-run", "--json", "--timeout", "5m", "--queue", "q", "--label", "k=v",
                         "--env", "A=1", "--env", "NAMED", "--cwd", "/", "--unique-key", "key {}", "--", "echo",
                         ":::", "a", env={"NAMED": "secret", "OTHER": "secret"})
    assert b"secret" not in result.stdout + result.stderr and b"--env NAME" in result.stderr
    assert json_lines(result.stdout)[0]["command"]["env"] == {"A": "1"}
    job = server.finished(job_of(server, result.stdout.decode()).id)
    assert job.state == COMPLETED and job.spec.command.argv == ["echo", "a"] and job.spec.command.cwd == "/"
    assert (elapsed(job.spec.timeout), job.spec.queue, job.spec.labels["k"], job.spec.unique_key) == (300, "q", "v", "key a")
