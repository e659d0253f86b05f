"""Cron schedules in a real server. tests/unit/feeds has the calendar, and the changes of the clocks."""

import datetime
import signal
import time
import zoneinfo

from api import COMPLETED, FAILED, STUCK
from harness import eventually, task
from test_folders import feed, problems, put

EVERY_SECOND = 'schedule = "* * * * * *"\n'


def test_a_schedule_submits_its_task_once_each_time(sandbox):
    server = sandbox.server(f'[cron.tick]\n{EVERY_SECOND}task = "echo"\nargs = ["a b", "é"]\n')
    jobs = eventually(lambda: len(jobs := server.jobs(states=[COMPLETED], labels={"drover.feed": "tick"})) >= 3 and jobs)
    assert {job.result.payload.decode() for job in jobs} == {"a b é"}
    seconds = [job.create_time.seconds for job in jobs]
    assert seconds[-1] - seconds[0] >= len(jobs) - 2


def test_runs_are_skipped_while_the_last_is_stuck(sandbox, gate):
    server = sandbox.server(f"""
        [tasks.report]
        command = {gate.argv()}
        stall_after = "200ms"
        [cron.tick]
        {EVERY_SECOND}
        task = "report"
        """)
    eventually(lambda: server.jobs(states=[STUCK]))
    next_run = feed(server, "tick").next_run_time.seconds
    eventually(lambda: feed(server, "tick").next_run_time.seconds > next_run + 1)
    assert len(server.jobs()) == 1
    assert problems(server) == ["a run was skipped, as job 1 had not ended"]
    assert b"job 1 had not ended" in server.cli("feeds").stdout
    gate.open()
    eventually(lambda: len(server.jobs(states=[COMPLETED])) >= 2)


def test_a_run_missed_during_downtime_is_made_up_once_unless_declined(sandbox):
    server = sandbox.server()
    for notice in 2, 6, 18, 54:  # The server must be down when the time comes, however slow the machine.
        due = datetime.datetime.now(zoneinfo.ZoneInfo("Asia/Kathmandu")) + datetime.timedelta(seconds=notice)
        table = f'schedule = "{due:%S %M %H} * * *"\ntime_zone = "Asia/Kathmandu"\ntask = "noop"\n'
        server.configure(f"[cron.eager{notice}]\n{table}[cron.calm{notice}]\n{table}catch_up = false\n")
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: all(feed(server, f"{name}{notice}").next_run_time.seconds for name in ("eager", "calm")))
        server.kill()
        in_time = time.time() < due.timestamp() - 1
        eventually(lambda: time.time() > due.timestamp())
        server.start()
        if in_time:
            break
    for _ in range(2):
        eventually(lambda: all(feed(server, f"{name}{notice}").next_run_time.seconds == int(due.timestamp()) + 86400
                               for name in ("eager", "calm")))
        assert [len(server.jobs(labels={"drover.feed": f"{name}{notice}"})) for name in ("eager", "calm")] == [1, 0]
        server.kill_and_restart()


def test_a_failed_run_does_not_end_the_schedule_but_a_reload_can(sandbox):
    tasks = '[tasks.fail]\ncommand = ["false"]\n'
    server = sandbox.server(f'{tasks}[cron.old]\n{EVERY_SECOND}task = "fail"\n')
    eventually(lambda: len(server.jobs(states=[FAILED])) >= 2)
    server.configure(f'{tasks}[cron.new]\n{EVERY_SECOND}task = "noop"\n')
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: server.jobs(states=[COMPLETED]))
    old = len(server.jobs(labels={"drover.feed": "old"}))
    eventually(lambda: len(server.jobs(states=[COMPLETED])) >= 3)
    assert len(server.jobs(labels={"drover.feed": "old"})) == old
    assert [feed["name"] for feed in server.cli_json("feeds")] == ["new"]


def test_of_two_replicas_only_the_leader_feeds_and_its_heir_repeats_nothing(sandbox, cluster):
    put(sandbox.folder / "inbox/before")
    config = (f'[cron.tick]\n{EVERY_SECOND}task = "noop"\n'
              '[folders.in]\npath = "inbox"\ntask = "noop"\nsettle_after = "1ms"\n')
    old, heir = (cluster.replica(name, config, slots=1) for name in ("old", "heir"))
    periodic = heir.submit(task("noop", repeat_after=0.2))

    def fed(name):
        return heir.jobs(states=[COMPLETED], labels={"drover.feed": name})

    began = time.time()
    eventually(lambda: len(fed("tick")) >= 3 and fed("in"))
    assert old.leads() and feed(heir, "tick").last_job_id
    old.kill()
    put(sandbox.folder / "inbox/after")
    eventually(heir.leads)
    ticks, runs = len(fed("tick")), heir.job(periodic).attempts[-1].number
    eventually(lambda: len(fed("tick")) >= ticks + 2 and len(fed("in")) >= 2
               and heir.job(periodic).attempts[-1].number > runs + 1)

    assert len(heir.jobs(labels={"drover.feed": "in"})) == 2
    seconds = [job.create_time.seconds for job in heir.jobs(labels={"drover.feed": "tick"})]
    # A run may be committed in the second after its own, but three in one second would be a repeat.
    assert all(later - earlier >= 1 for earlier, later in zip(seconds, seconds[2:]))
    assert len([second for second in seconds if second > began]) <= time.time() - began + 1
    attempts = heir.job(periodic).attempts
    assert all(earlier.end_time.ToNanoseconds() <= later.start_time.ToNanoseconds()
               for earlier, later in zip(attempts, attempts[1:]))
