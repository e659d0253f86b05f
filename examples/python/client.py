"""Schedules many jobs, and prints each result as its job finishes.

It goes on through proxies that cut idle streams and through restarts of the server, and neither
schedules a job twice nor misses or repeats a result. docs/api.md says how to run it.
"""

import argparse
import os
import sys
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import grpc  # type: ignore
from drover.v1 import job_pb2, work_manager_pb2, work_manager_pb2_grpc  # type: ignore

Job = job_pb2.Job
FINISHED = {Job.COMPLETED, Job.FAILED, Job.CANCELLED}
JOBS_A_SCHEDULE = 1_000  # The server takes up to 10,000, in 32 MiB.
IDS_A_WATCH = 100_000  # The server's limit.
# A proxy that cuts a stream resets it, and gRPC calls that INTERNAL.
PASSING = {grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.INTERNAL, grpc.StatusCode.DEADLINE_EXCEEDED}


class Patience:
    """Paces the retries of one operation, and ends them when it has long had no answer."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.answered()

    def answered(self) -> None:
        self._pause = 0.05
        self._give_up_at: float | None = None

    def pause_or_raise(self, error: Any) -> None:
        self._give_up_at = self._give_up_at or time.monotonic() + self._seconds
        if error.code() not in PASSING or time.monotonic() > self._give_up_at:
            raise error
        print(f"trying again after {error.code().name}: {error.details()}", file=sys.stderr)
        time.sleep(self._pause)
        self._pause = min(2 * self._pause, 2.0)


class Client:
    def __init__(self, channel: Any, token: str, patience: float) -> None:
        self._stub = work_manager_pb2_grpc.WorkManagerStub(channel)
        self._metadata = [("authorization", f"Bearer {token}")] if token else []
        self._patience = patience

    def schedule(self, jobs: Sequence[Any]) -> list[int]:
        """Schedules one batch. With its request_id, sending it again gives the same ids."""
        request = work_manager_pb2.ScheduleRequest(jobs=jobs, request_id=str(uuid.uuid4()))
        patience = Patience(self._patience)
        while True:
            try:
                return list(self._stub.Schedule(request, metadata=self._metadata, timeout=30).job_ids)
            except grpc.RpcError as error:
                patience.pause_or_raise(error)

    def events(self, ids: Sequence[int]) -> Iterator[Any]:
        """Gives each event of these jobs once, until all have finished."""
        request = work_manager_pb2.WatchRequest(job_ids=ids, include_results=True)
        patience = Patience(self._patience)
        while True:
            try:
                for response in self._stub.Watch(request, metadata=self._metadata):
                    patience.answered()
                    yield from response.events
                    request.cursor = response.cursor  # The next Watch goes on from here.
                return
            except grpc.RpcError as error:
                patience.pause_or_raise(error)


def connect(address: str, ca_file: str | None) -> Any:
    options = [
        ("grpc.keepalive_time_ms", 20_000),  # Notices a peer that has silently gone.
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.max_reconnect_backoff_ms", 2_000),  # The default is two minutes.
    ]
    if not ca_file:
        return grpc.insecure_channel(address, options)
    return grpc.secure_channel(address, grpc.ssl_channel_credentials(Path(ca_file).read_bytes()), options)


def run(client: Client, count: int) -> int:
    """Gives the number of jobs that did not complete."""
    # `echo` is built in, and returns its payload. Put a task of your own, or a command, here.
    jobs = [job_pb2.JobSpec(task={"name": "echo", "payload": f"item {n}".encode()}) for n in range(count)]
    ids: list[int] = []
    for start in range(0, count, JOBS_A_SCHEDULE):
        ids += client.schedule(jobs[start:start + JOBS_A_SCHEDULE])
    print(f"scheduled {len(ids)} jobs", file=sys.stderr)

    failures = 0
    for start in range(0, count, IDS_A_WATCH):
        for event in client.events(ids[start:start + IDS_A_WATCH]):
            if event.state == Job.STUCK:
                print(event.diagnosis.summary, file=sys.stderr)
            elif event.state in FINISHED:
                failures += event.state != Job.COMPLETED
                outcome = event.failure.message or event.result.payload.decode(errors="replace")
                print(event.job_id, Job.State.Name(event.state), outcome, sep="\t", flush=True)
    return failures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="The token is $DROVER_TOKEN.")
    parser.add_argument("server", help="unix:PATH or HOST:PORT")
    parser.add_argument("--jobs", type=int, default=5_000, help="how many (default: 5000)")
    parser.add_argument("--tls-ca", metavar="FILE", default=os.environ.get("DROVER_TLS_CA"),
                        help="use TLS, and trust this CA (default: $DROVER_TLS_CA)")
    parser.add_argument("--patience", type=float, default=300, metavar="SECONDS",
                        help="give up after an outage this long (default: 300)")
    arguments = parser.parse_args()
    try:
        with connect(arguments.server, arguments.tls_ca) as channel:
            client = Client(channel, os.environ.get("DROVER_TOKEN", "").strip(), arguments.patience)
            return 1 if run(client, arguments.jobs) else 0
    except grpc.RpcError as error:
        print(f"{error.code().name}: {error.details()}", file=sys.stderr)
    except OSError as error:
        print(error, file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(main())
