"""Watched folders, with real files, crashes and a mount that hangs."""

import json
import os
import re
import signal
import time
from pathlib import Path

import pytest

from api import ACCEPTED, CANCELLED, COMPLETED, STARTED
from harness import BUILD, DROVERD, descendants, eventually, task
from scenery import Mount, small_disk

SANITIZED = bool(re.search(r"^DROVER_SANITIZE:\w+=.", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE))


@pytest.fixture
def inbox(sandbox):
    (sandbox.folder / "inbox").mkdir()
    return sandbox.folder / "inbox"


def table(name="in", script='cat "$1"', **keys):
    """A folder whose task is a script. Unless a test says otherwise, only inotify tells of a change."""
    keys = {"path": "inbox", "task": name, "settle_after": "200ms", "rescan_after": "1h"} | keys
    command = ["sh", "-c", script, "sh", "{1}", *(["{2}"] if "$2" in script else [])]
    return (f'[tasks.{name}]\ncommand = {json.dumps(command)}\ncwd = "."\n[folders.{name}]\n'
            + "".join(f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in keys.items()))


def put(path, text="x"):
    """Renames the file in, so that it is whole however slow the test is."""
    path.parent.mkdir(parents=True, exist_ok=True)
    (path.parent / ".new").write_text(text)
    (path.parent / ".new").rename(path)


def tree(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def feed(server, name="in"):
    feeds = server.call("ListFeeds")
    return next((feed for feed in feeds.feeds if feed.name == name), feeds.feeds.add())


def problems(server):
    return [line["problem"] for line in server.log() if line["message"] == "a feed has a problem"]


def item_of(job):
    return Path(os.fsdecode((job.spec.task.args or job.spec.task.raw_args)[0]))


def settled(server, inbox, suffix=""):
    """The jobs so far, once the feed has dealt with all that is in the folder now: it takes a marker after that."""
    for _ in range(2):
        marker = inbox / f"marker{time.monotonic_ns()}{suffix}"
        put(marker)
        eventually(lambda: any(item_of(job) == marker and job.state >= COMPLETED for job in server.jobs()))
        eventually(lambda: not (now := feed(server)).settling and not now.unfinished)
    for path in inbox.rglob("marker*"):
        path.unlink()
    return [job for job in server.jobs() if not item_of(job).name.startswith("marker")]


def names(jobs, inbox):
    return sorted(str(item_of(job).relative_to(inbox)) for job in jobs)


def reload(server, config):
    before = sum(line["message"] == "configuration reloaded" for line in server.log())
    server.configure(config)
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: sum(line["message"] == "configuration reloaded" for line in server.log()) > before)


def test_each_version_is_submitted_once_across_restarts_and_reloads(sandbox, inbox):
    odd = "-a 'b' $(c)\n.é"
    put(inbox / "early.é", "1")
    put(inbox / "other.txt")
    keys = {"glob": "*.é", "ignore_case": True, "subfolders": "recurse"}
    server = sandbox.server(table(**keys))
    put(inbox / odd, "2")
    put(inbox / "new/deep/UPPER.É", "3")
    put(inbox / os.fsdecode(b"caf\xe9.\xc3\xa9"), "4")
    assert sorted(server.output(job.id) for job in settled(server, inbox, ".é")) == [b"1", b"2", b"3", b"4"]

    server.kill()
    put(inbox / "early.é", "5")
    (inbox / odd).chmod(0o600)
    server.start()
    reload(server, table(**keys, stall_after="1m"))
    jobs = settled(server, inbox, ".é")
    assert [server.output(job.id) for job in jobs[4:]] == [b"5"]
    assert {job.spec.labels["drover.feed"] for job in jobs} == {"in"}


def test_an_item_waits_for_a_writer_that_closes_and_reopens_it(sandbox, inbox):
    server = sandbox.server(table(script='find "$1" -type f | sort | xargs cat', subfolders="items", glob="*.tif", settle_after="2s"))
    (inbox / "book").mkdir()
    times = []
    for page in range(12):
        # Only a file that does not match changes in the book, for longer than it takes to settle.
        for path in inbox / "scan.tif", inbox / ("book/1.tif" if page == 0 else "book/2.part"):
            with path.open("a") as file:
                file.write("p")
            os.utime(path, (0, 0))
        times.append(time.monotonic())
        time.sleep(0.25)
    if max(later - earlier for earlier, later in zip(times, times[1:])) > 1.5:
        pytest.skip("the machine stalled the writer for as long as an item takes to settle")
    (inbox / "book/2.part").rename(inbox / "book/2.tif")
    jobs = eventually(lambda: len(jobs := server.jobs(states=[COMPLETED])) >= 2 and jobs)
    assert [server.output(job.id) for job in jobs] == [b"p" * 12] * 2


def test_a_file_that_is_open_for_writing_waits_however_long_the_pause(sandbox, inbox):
    server = sandbox.server(table())
    with (inbox / "slow").open("w") as file:
        print("first", file=file, flush=True)
        put(inbox / "quick")
        eventually(lambda: server.jobs(states=[COMPLETED]))
        put(inbox / "quick again")
        eventually(lambda: len(server.jobs(states=[COMPLETED])) >= 2)
        file.write("second")
    assert [server.output(job.id) for job in settled(server, inbox)] == [b"x", b"x", b"first\nsecond"]


def test_a_change_that_inotify_misses_is_found_by_a_rescan(sandbox, inbox):
    put(inbox / "a", "old")
    os.link(inbox / "a", sandbox.folder / "elsewhere")
    server = sandbox.server(table(rescan_after="300ms"))
    eventually(lambda: server.jobs(states=[COMPLETED]))
    (sandbox.folder / "elsewhere").write_text("newer")
    eventually(lambda: len(server.jobs(states=[COMPLETED])) == 2)
    assert server.output(2) == b"newer"


def test_items_move_by_their_results_and_overwrite_nothing(sandbox, inbox):
    script = 'grep -q bad "$1" || exit 0; echo so far; echo "no good" >&2; exit 3'
    server = sandbox.server(table(script=script, subfolders="recurse", on_success="move", on_failure="move"))
    for text in "1", "2":
        put(inbox / "sub/a.tif", text)
        put(inbox / "b.tif", "bad" + text)
        jobs = settled(server, inbox)
    good, bad = sorted(jobs[2:], key=lambda job: job.state)
    files = tree(inbox)
    assert len(jobs) == 4 and files.keys() == {
        "done/sub/a.tif", f"done/sub/a.{good.id}.tif", "failed/b.tif", "failed/b.tif.error.txt",
        f"failed/b.{bad.id}.tif", f"failed/b.{bad.id}.tif.error.txt"}
    assert (files["done/sub/a.tif"], files["failed/b.tif"]) == ("1", "bad1")
    for phrase in f"job {bad.id} ", "EXIT_CODE", "so far\n", "no good\n":
        assert phrase in files[f"failed/b.{bad.id}.tif.error.txt"]

    (inbox / "failed/b.tif").rename(inbox / "b.tif")
    assert names(settled(server, inbox)[4:], inbox) == ["b.tif"]


@pytest.mark.parametrize("fate", ["move", "delete"])
def test_only_the_version_that_was_processed_is_touched(sandbox, inbox, gate, fate):
    put(inbox / "a", "old")
    server = sandbox.server(table(script='cat "$1"; echo; flock --shared gate true', on_success=fate))
    eventually(lambda: server.jobs(states=[STARTED]) and server.output(1))
    put(inbox / "a", "new")
    gate.open()
    assert [server.output(job.id) for job in settled(server, inbox)] == [b"old\n", b"new\n"]
    assert tree(inbox) == ({"done/a": "new"} if fate == "move" else {})


@pytest.mark.parametrize("fate", ["keep", "move", "delete"])
def test_a_rewrite_that_keeps_the_size_and_time_is_processed_too(sandbox, inbox, gate, fate):
    put(inbox / "a", "old")
    os.utime(inbox / "a", (0, 0))
    server = sandbox.server(table(script='cat "$1"; echo; flock --shared gate true', on_success=fate))
    eventually(lambda: server.jobs(states=[STARTED]) and server.output(1))
    with (inbox / "a").open("w") as file:
        print("new", end="", file=file, flush=True)
        os.utime(inbox / "a", (0, 0))
    gate.open()
    assert [server.output(job.id) for job in settled(server, inbox)] == [b"old\n", b"new\n"]
    assert tree(inbox) == {"keep": {"a": "new"}, "move": {"done/a": "new"}, "delete": {}}[fate]


@pytest.mark.parametrize("added, output", [("2.png", b"12"), ("2.part", b"1")])
def test_a_waiting_job_is_withdrawn_when_its_item_is_touched(sandbox, inbox, added, output):
    server = sandbox.server(table(script='cat "$1"/*.png', subfolders="items", glob="*.png"))
    server.cli("pause", "default")
    put(inbox / "book/1.png", "1")
    eventually(server.jobs)
    with (inbox / "book" / added).open("w") as file:
        print("2", end="", file=file, flush=True)
        assert not server.until(1, CANCELLED).attempts
        server.kill_and_restart()
        server.cli("resume", "default")
    eventually(lambda: server.jobs(states=[COMPLETED]))
    assert len(server.jobs()) == 2 and server.output(2) == output


def test_a_job_that_changes_its_item_and_waits_for_a_retry_is_not_withdrawn(sandbox, inbox):
    put(inbox / "a")
    config = table(script='case $1 in */a) echo >>"$1"; exit 1;; esac')
    server = sandbox.server(config.replace("cwd =", 'max_attempts = 2\nretry_backoff = "1h"\ncwd ='))
    eventually(lambda: (jobs := server.jobs(states=[ACCEPTED])) and jobs[0].attempts)
    put(inbox / "b")
    eventually(lambda: server.jobs(states=[COMPLETED]))
    assert server.job(1).state == ACCEPTED


def test_done_and_failed_are_ordinary_names_unless_items_are_moved_there(sandbox, inbox):
    put(inbox / "done/a")
    put(inbox / "failed/b")
    server = sandbox.server(table(subfolders="recurse", on_failure="move"))
    assert names(settled(server, inbox), inbox) == ["done/a"]
    reload(server, table(subfolders="recurse"))
    assert names(settled(server, inbox), inbox) == ["done/a", "failed/b"]


def test_kills_at_any_moment_lose_and_repeat_no_item(sandbox, inbox):
    config = '[folders.in]\npath = "inbox"\ntask = "noop"\ndone = "done"\nsettle_after = "1ms"\n'
    server = sandbox.server(config)
    rounds, count = (4, 100) if SANITIZED else (8, 300)
    for round in range(rounds):
        for number in range(count):
            put(inbox / f"{round}-{number}")
        if round % 2:
            eventually((sandbox.folder / f"done/{round}-0").exists)
        else:
            eventually(lambda: feed(server).last_job_id > count * round)
        server.kill_and_restart()
    eventually(lambda: not os.listdir(inbox))
    expected = sorted(f"{round}-{number}" for round in range(rounds) for number in range(count))
    assert names(server.jobs(), inbox) == sorted(os.listdir(sandbox.folder / "done")) == expected


def test_a_cancelled_item_stays_until_its_job_is_rescheduled(sandbox, inbox):
    server = sandbox.server(table(on_success="delete", on_failure="delete", rescan_after="200ms"))
    server.cli("pause", "default")
    put(inbox / "a")
    (job,) = eventually(server.jobs)
    server.cli("cancel", "--label", "drover.feed=in")
    server.cli("resume", "default")
    assert [job.state for job in settled(server, inbox)] == [CANCELLED] and tree(inbox) == {"a": "x"}
    server.cli("reschedule", job.id)
    eventually(lambda: not os.listdir(inbox))


@pytest.mark.parametrize("script, keys, jobs, files", [
    ('cp "$1" "$2"', {"output": "inbox/out"}, 1, {"a.tif", "out/a.tif"}),
    ('cp "$1" "$1.out"; cp "$1" "${1%.*}.pdf"; sleep 0.5', {}, 1, {"a.tif", "a.tif.out", "a.pdf"}),
    ('cp "$1" "$1.out"', {"on_success": "delete"}, 1, {"a.tif.out"}),
    ('case $1 in *.tif) echo >>"$1";; esac', {}, 3, {"a.tif"})])
def test_a_jobs_own_output_does_not_feed_back(sandbox, inbox, script, keys, jobs, files):
    put(inbox / "a.tif")
    server = sandbox.server(table(script='case $1 in */marker*) exit;; esac; ' + script, subfolders="recurse", **keys))
    assert names(settled(server, inbox), inbox) == ["a.tif"] * jobs
    server.kill_and_restart()
    assert len(settled(server, inbox)) == jobs
    assert tree(inbox).keys() == files


@pytest.mark.parametrize("item, script, keys, run, last", [
    ("book/1.pdf", 'echo >>"$1/joined.pdf"', {"subfolders": "items", "output": "out"}, ["book"] * 3, "book"),
    ("a.pdf", 'cp "$1" "${1%.*}_ocr.pdf"', {}, ["a.pdf", "a_ocr.pdf", "a_ocr_ocr.pdf"], "a_ocr_ocr_ocr.pdf"),
    ("a", 'cp "$1" "${1%/*}/x${1##*/}"; sleep 0.5', {"output": "out", "on_success": "delete"}, ["a", "xa", "xxa"], "xxxa")])
def test_a_loop_is_stopped_and_reported_until_its_item_is_touched(sandbox, inbox, item, script, keys, run, last):
    put(inbox / item)
    server = sandbox.server(table(script="test -e stop && exit; " + script, **keys))
    eventually(lambda: feed(server).problem and not feed(server).unfinished)
    server.kill_and_restart()
    assert eventually(lambda: feed(server).problem).endswith("not submitted until touched: " + last)
    assert names(server.jobs(), inbox) == run

    put(sandbox.folder / "stop")
    (inbox / (item if last == "book" else last)).touch()
    eventually(lambda: len(server.jobs(states=[COMPLETED])) == 4 and not feed(server).problem)


def test_a_namesake_that_came_before_the_job_began_is_not_its_output(sandbox, inbox):
    server = sandbox.server(table())
    server.cli("pause", "default")
    put(inbox / "a.tif")
    eventually(server.jobs)
    put(inbox / "a.pdf")
    eventually(lambda: feed(server).settling == 1 and time.time() > (inbox / "a.pdf").stat().st_ctime + 0.1)
    server.cli("resume", "default")
    assert names(settled(server, inbox), inbox) == ["a.pdf", "a.tif"]


def test_a_folder_that_vanishes_is_reported_and_nothing_runs_again(sandbox, inbox):
    put(inbox / "a")
    server = sandbox.server(table(rescan_after="200ms"))
    settled(server, inbox)
    inbox.rename(sandbox.folder / "away")
    eventually(lambda: f"{inbox}: No such file or directory" in feed(server).problem)
    assert str(inbox) in server.cli("top").stdout.decode() and problems(server)
    server.await_metrics({"drover_feeds_troubled": 1})
    inbox.mkdir()  # As a mount point is, without its mount.
    eventually(lambda: not feed(server).problem)
    (sandbox.folder / "away").replace(inbox)
    assert len(settled(server, inbox)) == 1


def test_a_move_that_fails_is_reported_and_tried_again(sandbox, inbox):
    disk = small_disk(sandbox, 1)
    put(disk / "ballast", "x" * 800_000)
    put(inbox / "a", "y" * 800_000)
    server = sandbox.server(table(script="true", done=str(disk / "done"), rescan_after="300ms"))
    eventually(lambda: "cannot move a to" in feed(server).problem)
    assert (inbox / "a").exists()
    (disk / "ballast").unlink()
    assert len(settled(server, inbox)) == 1
    assert tree(disk)["done/a"] == "y" * 800_000 and not tree(inbox) and not feed(server).problem


def test_a_hung_folder_is_reported_and_stalls_nothing_else(sandbox, inbox):
    mount = Mount(sandbox)
    config = table() + table("dead", path=str(mount.path), stall_after="300ms", rescan_after="100ms")
    server = sandbox.server(config)
    eventually(lambda: feed(server, "dead").source)
    mount.hang()
    eventually(lambda: mount.waiting_requests() and f"{mount.path} hangs" in feed(server, "dead").problem)
    assert any("hangs" in problem for problem in problems(server))
    assert "hangs" in server.cli("feeds").stdout.decode()

    for step in lambda: reload(server, config + 'glob = "*.tif"\n'), server.kill_and_restart, server.stop:
        step()
        if not server.process:
            server.start()
        settled(server, inbox)
        assert server.run(task("noop", "not from a feed")).state == COMPLETED
        eventually(lambda: "hangs" in feed(server, "dead").problem)
    mount.resume()
    eventually(lambda: not feed(server, "dead").problem)


def test_a_scout_that_is_killed_is_replaced_and_one_that_is_not_needed_ends(sandbox, inbox):
    def scouts():
        return [pid for pid in descendants(server.process.pid) if Path(f"/proc/{pid}/comm").read_text() == "drover-scout\n"]

    server = sandbox.server(table())
    (scout,) = eventually(scouts)
    os.kill(scout, signal.SIGKILL)
    put(inbox / "a")
    assert len(settled(server, inbox)) == 1
    (scout,) = scouts()
    reload(server, "")
    eventually(lambda: not os.path.exists(f"/proc/{scout}"))


@pytest.mark.skipif(SANITIZED, reason="too slow in a sanitized build, and smaller tests run the same code")
def test_a_hundred_thousand_files(sandbox, inbox):
    count = 100_000
    for number in range(count):
        os.mknod(inbox / f"{number}.tif")
    server = sandbox.server('[folders.in]\npath = "inbox"\ntask = "noop"\non_success = "move"\nsettle_after = "1ms"\n')
    eventually(lambda: feed(server).last_job_id == count)
    eventually(lambda: not feed(server).unfinished)
    assert os.listdir(inbox) == ["done"] and len(os.listdir(inbox / "done")) == count
    assert [item_of(server.job(id)).name for id in (3, 11)] == ["2.tif", "10.tif"]
    assert server.submit(task("noop")) == count + 1


def test_check_names_the_line_of_a_mistake_and_touches_no_folder(sandbox):
    file = sandbox.folder / "drover.toml"
    file.write_text(table(output="out"))
    sandbox.run(DROVERD, "--config", file, "--check")
    assert not (sandbox.folder / "out").exists()
    file.write_text(table(on_success="archive"))
    assert b'drover.toml:9: on_success must be one of "delete"' in sandbox.run(DROVERD, "--config", file, "--check", status=2).stderr
