"""Waits and watches on a server that is large, busy or quick to remove jobs."""

import concurrent.futures
import signal
import time

import grpc
import pytest

from api import CANCELLED, COMPLETED, FAILED, Wait, messages
from harness import DROVER, PATIENCE, command, eventually, json_lines, task

LATER = task("noop", delay=3600)
QUICK_REMOVAL = '[retention]\nkeep_for = "1ms"\n'


class Interposer(grpc.GenericRpcHandler):
    """Passes the CLI's unary calls on to the server, after `hook` has had the chance to delay or answer them.

    It has no streams, so the CLI's attachment keeps no job.
    """

    def __init__(self, server, hook):
        self.server, self.hook = server, hook
        self.address = f"unix:{server.sandbox.folder}/interposer.sock"
        listener = grpc.server(concurrent.futures.ThreadPoolExecutor(8), [self])
        listener.add_insecure_port(self.address)
        listener.start()
        server.sandbox.on_exit.callback(lambda: listener.stop(0).wait(PATIENCE))

    def service(self, details):
        name = details.method.rpartition("/")[2]
        if name in ("Attach", "Watch"):
            return None

        def handle(request, context):
            try:
                return self.hook(name, request) or self.server.method(name)(request, timeout=PATIENCE)
            except grpc.RpcError as error:
                return context.abort(error.code(), error.details())
        return grpc.unary_unary_rpc_method_handler(
            handle, getattr(messages, name + "Request").FromString, lambda reply: reply.SerializeToString())

    def cli(self, *arguments, **options):
        return self.server.sandbox.run(DROVER, "--server", self.address, *arguments, **options)


def remove_finished(server, id):
    server.configure(QUICK_REMOVAL)
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: id not in [job.id for job in server.jobs()])


def slow_listing(seconds):
    """A hook by which a list of all jobs gives only empty pages for that long, as a scan of a huge store does."""
    began = []

    def hook(name, request):
        if name != "ListJobs" or request.filter.states:
            return None
        began.append(time.monotonic())
        request.page_token = ""
        if began[-1] - began[0] > seconds:
            return None
        time.sleep(0.05)
        return messages.ListJobsResponse(next_page_token="1")
    return hook


@pytest.mark.parametrize("flags", [[], ["--any"]])
def test_a_timeout_ends_a_listing_that_would_never_end(server, flags):
    server.submit(LATER)
    endless = Interposer(server, slow_listing(float("inf")))
    assert b"timed out" in endless.cli("wait", "--all", "--timeout", "100ms", *flags, status=124).stderr


def test_a_wait_whose_jobs_have_finished_does_not_time_out_for_their_number(server):
    id = server.run(task("noop")).id
    slow = Interposer(server, slow_listing(2.5))
    assert slow.cli("wait", "--all", "--timeout", "0").stdout == b"%d COMPLETED\n" % id


def test_a_timeout_ends_a_description_that_would_never_end(server):
    server.submit(LATER)
    endless = Interposer(server, lambda name, _: name == "BatchGetJobs" and (
        time.sleep(0.05) or messages.BatchGetJobsResponse(next_page_token="1")))
    said = endless.cli("wait", "--all", "--json", "--timeout", "0", status=124).stderr
    assert b"no time to describe" in said


@pytest.mark.parametrize("before, by_ids", [("WaitForAll", False), ("BatchGetJobs", False), ("BatchGetJobs", True)])
def test_a_failed_job_that_is_removed_during_a_wait_still_fails_it(server, before, by_ids):
    ids = server.schedule([task("noop"), command("false"), task("noop")])
    server.wait(ids)
    removing = Interposer(server, lambda name, _: name == before and remove_finished(server, ids[1]))
    result = removing.cli("wait", "--json", *(ids if by_ids else ["--all"]), status=1)
    assert [job["state"] for job in json_lines(result.stdout)] == ["COMPLETED", "FAILED", "COMPLETED"]
    assert b"job %d was FAILED, and has been removed" % ids[1] in result.stderr


def test_a_job_that_is_removed_before_its_end_is_seen_is_no_success(server):
    id = server.submit(LATER)

    def finish_and_remove(name, _):
        if name == "WaitForAll":
            server.call("Cancel", filter={})
            remove_finished(server, id)
    assert b"not known whether it completed" in Interposer(server, finish_and_remove).cli(
        "wait", "--all", status=1).stderr


def test_any_by_filter_returns_the_jobs_that_have_finished(server):
    _, done = server.schedule([LATER, task("noop")])
    server.wait([done])
    assert server.cli("wait", "--all", "--any").stdout == b"%d COMPLETED\n" % done


@pytest.mark.parametrize("method", ["WaitForAll", "WaitForAny"])
def test_failure_is_the_reason_even_if_all_have_finished(server, method):
    ids = server.schedule([task("noop"), command("false")])
    server.wait(ids)
    assert server.call(method, job_ids=ids, return_on_failure=True).reason == Wait.FAILURE
    assert server.call(method, job_ids=ids).reason == Wait.FINISHED
    assert server.call(method, job_ids=ids[:1], return_on_failure=True).reason == Wait.FINISHED


@pytest.mark.parametrize("newest_first", [False, True])
def test_a_brief_list_has_only_ids_and_states(server, newest_first):
    ids = server.schedule([task("noop"), command("false"), LATER])
    server.call("Cancel", job_ids=ids[2:])
    server.wait(ids)
    pages = server.pages("ListJobs", brief=True, page_size=2, newest_first=newest_first)
    listed = [[value for _, value in job.ListFields()] for page in pages for job in page.jobs]
    assert listed == sorted(map(list, zip(ids, [COMPLETED, FAILED, CANCELLED])), reverse=newest_first)


def test_an_idle_watch_is_given_a_cursor_that_retention_has_not_passed(sandbox):
    server = sandbox.server(QUICK_REMOVAL)
    watches = [server.call("Watch", filter=filter) for filter in ({"labels": {"a": "b"}}, {"states": [FAILED]})]
    stale = [next(watch).cursor for watch in watches]
    server.schedule([task("noop")] * 100)
    eventually(lambda: not server.jobs())
    for watch, cursor in zip(watches, stale):
        heartbeat = next(beat for beat in watch if beat.cursor != cursor)
        watch.cancel()
        resumed = server.call("Watch", cursor=heartbeat.cursor)
        assert not next(resumed).events
        resumed.cancel()
