"""Resource limits and quarantine."""

import json

from api import ACCEPTED, COMPLETED, STARTED, STUCK, Job, JobSpec
from harness import command, eventually, shell, spec, task

ON_NFS = spec(resources=["nfs"], stall_after=0.3)


def quarantine(server, gate):
    """Gets two jobs stuck on "nfs", and gives their ids."""
    ids = server.schedule([gate.job()] * 2, defaults=ON_NFS)
    for id in ids:
        server.until(id, STUCK)
    assert server.resource("nfs").quarantined
    return ids


def test_a_limit_is_never_exceeded_and_holds_no_other_job_up(sandbox, gate):
    server = sandbox.server("[resources.db]\nlimit = 2\n")
    script = 'echo +1 >>ledger; "$@"; echo -1 >>ledger'
    ids = server.schedule([shell(script, *gate.argv(), cwd=sandbox.folder, resources=["db"])] * 20)
    server.until(ids[1], STARTED)
    assert server.run(command("true")).state == COMPLETED
    (shown,) = server.cli_json("resources")
    assert (shown["name"], shown["limit"], shown["running"], int(shown["waiting"])) == ("db", 2, 2, 18)
    gate.open()
    assert set(server.wait(ids)) == {COMPLETED}
    holders = 0
    for step in (sandbox.folder / "ledger").read_text().split():
        holders += int(step)
        assert holders <= 2


def test_a_stuck_job_keeps_its_share_of_a_limit(sandbox, gate):
    server = sandbox.server("[resources.nfs]\nlimit = 1\n")
    stuck, waiting = server.schedule([gate.job(), task("noop")], defaults=ON_NFS)
    server.until(stuck, STUCK)
    assert server.job(waiting).waiting_for == Job.RESOURCE
    server.call("Cancel", job_ids=[stuck])
    assert server.wait([waiting]) == [COMPLETED]


def test_500_jobs_on_a_dead_resource_hold_up_none_of_500_others(sandbox, gate):
    server = sandbox.server('[resources.nfs]\nprobe_after = "100ms"\n', slots=4)
    start = server.cursor()
    ids = server.schedule([gate.job(resources=["nfs"], stall_after=0.5), command("true")] * 500)
    assert server.wait(ids[1::2]) == [COMPLETED] * 500
    eventually(lambda: [q for q in server.resource("nfs").quarantines if q.stuck_probes == 3])
    server.run(task("sleep", "1500ms"))  # Outlasts the pause after which a fourth probe would go.
    assert server.resource("nfs").running <= 8

    gate.open()
    assert server.wait(ids) == [COMPLETED] * 1000
    events = server.events_since(start)
    assert 2 <= len({event.job_id for event in events if event.state == STUCK}) <= 8
    assert [event.resource.quarantined for event in events if event.HasField("resource")] == [True, False]
    eventually(lambda: not server.worker().limbo)


def test_a_success_between_two_hangs_prevents_a_quarantine(server, gate):
    for job, state in (gate.job(), STUCK), (task("noop"), COMPLETED), (gate.job(), STUCK):
        server.until(server.schedule([job], defaults=ON_NFS)[0], state)
    resource = server.resource("nfs")
    assert (resource.stuck, resource.quarantined) == (2, False)


def test_a_quarantine_shows_everywhere_and_release_lifts_it(sandbox, gate):
    server = sandbox.server('[resources.nfs]\nprobe_after = "1h"\n')
    watch = server.cli_in_background("--json", "watch", "--cursor", server.cursor())
    quarantine(server, gate)
    waiting = server.submit(task("noop", resources=["nfs"]))
    assert server.run(task("noop", resources=["other"])).state == COMPLETED
    assert b"quarantined" in server.cli("why", waiting).stdout
    assert b"QUARANTINED" in server.cli("resources").stdout
    server.await_metrics({"drover_resources_quarantined": 1})

    server.cli("release", "unheard-of", status=2)
    assert server.job(waiting).state == ACCEPTED
    (released,) = server.cli_json("release", "nfs")
    assert not released["quarantined"]
    assert server.wait([waiting]) == [COMPLETED]
    server.await_metrics({"drover_resources_quarantined": 0})

    def announced():
        events = map(json.loads, watch.out.read_text().split("\n")[:-1])
        return [event["resource"]["quarantined"] for event in events if "resource" in event]
    eventually(lambda: announced() == [True, False])


def test_a_quarantine_and_its_release_survive_restarts(sandbox, gate):
    server = sandbox.server('[resources.nfs]\nprobe_after = "1h"\n')
    quarantine(server, gate)
    before = server.resource("nfs").quarantines
    waiting = server.submit(task("noop", resources=["nfs"]))
    server.kill_and_restart()
    server.run(task("noop"))
    assert server.resource("nfs").quarantines == before
    assert server.job(waiting).waiting_for == Job.RESOURCE
    server.configure(slots=0)
    server.kill_and_restart()
    server.cli("release", "nfs")
    server.configure(slots=1)
    server.kill_and_restart()
    assert not any(resource.quarantined for resource in server.call("ListResources").resources)
    assert server.wait([waiting]) == [COMPLETED]


def test_a_waiting_job_is_the_probe_when_no_stuck_job_is_left_to_recover(sandbox, gate):
    server = sandbox.server('[resources.nfs]\nprobe_after = "100ms"\n')
    ids = server.schedule([gate.job(on_stuck=JobSpec.KILL)] * 2, defaults=ON_NFS)
    server.wait(ids)
    assert server.resource("nfs").quarantined
    gate.open()
    assert set(server.wait(server.schedule([gate.job()] * 10, defaults=ON_NFS))) == {COMPLETED}
    assert not server.resource("nfs").quarantined


def test_a_probe_task_tests_the_resource_so_that_no_job_has_to(sandbox, gate):
    server = sandbox.server(f'''
        [resources.nfs]
        probe = "check"
        probe_after = "50ms"
        [tasks.check]
        command = ["sh", "-c", 'echo "$1" >>probes; test -e repaired', "sh", "{{1}}"]
        cwd = "{sandbox.folder}"
        ''')
    probes = sandbox.folder / "probes"
    probes.touch()
    quarantine(server, gate)
    waiting = server.schedule([task("noop")] * 5, defaults=ON_NFS)
    eventually(lambda: probes.read_text().split()[:3] == ["nfs"] * 3)
    assert {server.job(id).waiting_for for id in waiting} == {Job.RESOURCE}
    (sandbox.folder / "repaired").touch()
    assert set(server.wait(waiting)) == {COMPLETED}
