"""A complete Drover worker: worker.py ADDRESS [SLOTS], with the token in DROVER_TOKEN.

It needs grpcio, and stubs made from proto/ on PYTHONPATH. worker_channel.proto has the rules.
"""

import os
import queue
import signal
import sys
import threading
import time
import uuid
from collections.abc import Callable
from typing import Any

import grpc  # type: ignore
from drover.v1 import job_pb2, worker_channel_pb2 as pb, worker_channel_pb2_grpc as rpc  # type: ignore

# Each is given the job's Task, and an event that is set when it should stop.
TASKS: dict[str, Callable[[Any, threading.Event], bytes]] = {
    "upper": lambda task, stop: bytes(task.payload).upper(),
    "nap": lambda task, stop: b"woken" if stop.wait(float(task.args[0])) else b"rested",
}


class Worker:
    """Only the main thread touches it. The others put calls in `events`."""

    def __init__(self, address: str, slots: int) -> None:
        self.address, self.slots, self.instance = address, slots, uuid.uuid4().hex
        self.events: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self.running: dict[tuple[int, int], threading.Event] = {}
        self.unacknowledged: dict[int, tuple[float, Any]] = {}
        self.sequence, self.connection, self.lease, self.asked = 0, 0, 4.0, 0.0
        self.draining = self.leaving = False
        self.connect()
        self.renewed = self.greeted

    def connect(self) -> None:
        self.outbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.greeted: float = time.monotonic()
        self.connection += 1
        again = [message for _, message in self.unacknowledged.values()]
        held = {*self.running, *((r.job_id, r.ticket) for message in again for r in message.reports)}
        hello = pb.Hello(name=f"python-{os.getpid()}", instance=self.instance, connection=self.connection,
                         held=[pb.Ticket(job_id=job, ticket=ticket) for job, ticket in held])
        for message in pb.WorkerMessage(hello=hello, offer=pb.Offer(tasks=TASKS), credit=self.credit()), *again:
            self.outbox.put(message)
        threading.Thread(target=self.listen, args=[self.outbox], daemon=True).start()

    def listen(self, outbox: "queue.SimpleQueue[Any]") -> None:
        token = [("authorization", "Bearer " + os.environ.get("DROVER_TOKEN", "none"))]
        with grpc.insecure_channel(self.address, [("grpc.use_local_subchannel_pool", 1)]) as channel:
            try:
                for message in rpc.WorkerChannelStub(channel).Connect(iter(outbox.get, None), metadata=token):
                    self.events.put(lambda message=message: self.obey(message))  # type: ignore
            except grpc.RpcError as error:
                print("connecting again:", error.details(), file=sys.stderr)
        outbox.put(None)
        time.sleep(min(1, self.lease / 16))
        self.events.put(self.connect)

    def credit(self) -> Any:
        return pb.Credit(running=self.slots, draining=self.draining)

    def send(self, **fields: Any) -> None:
        self.sequence, self.asked = self.sequence + 1, time.monotonic()
        message = pb.WorkerMessage(sequence=self.sequence, **fields)
        self.unacknowledged[self.sequence] = self.asked, message
        self.outbox.put(message)

    def obey(self, message: Any) -> None:
        if message.HasField("welcome"):
            self.lease, self.renewed = message.welcome.lease_ms / 1000, self.greeted
        for sequence in [s for s in self.unacknowledged if s <= message.acknowledged]:
            self.renewed = max(self.renewed, self.unacknowledged.pop(sequence)[0])
        for job in message.assignments:  # It grants no credit ahead, so each has a slot.
            stop = self.running[job.job_id, job.ticket] = threading.Event()
            self.send(reports=[pb.Report(job_id=job.job_id, ticket=job.ticket, kind=pb.Report.STARTED)])
            threading.Thread(target=self.work, args=[job, stop], daemon=True).start()
        for ticket in message.stops:
            self.running.get((ticket.job_id, ticket.ticket), threading.Event()).set()
        for asked in message.inspections:
            if asked.HasField("drain_grace_ms"):
                self.drain()
            about = {"size": self.slots, "health": "DRAINING" if self.draining else "HEALTHY"}
            self.outbox.put(pb.WorkerMessage(findings=[pb.Finding(id=asked.id, worker=about)]))

    def work(self, job: Any, stop: threading.Event) -> None:
        try:
            result = job_pb2.Result(payload=TASKS[job.task.name](job.task, stop))
            if len(result.payload) > 1 << 20:  # The master would fail the job too, but gRPC carries only 64 MiB.
                raise ValueError(f"the result of {len(result.payload)} bytes is over the limit of 1 MiB")
        except Exception as error:
            result = job_pb2.Result(failure={"reason": "HANDLER_ERROR", "message": ascii(error)})
        self.events.put(lambda: self.send(reports=[pb.Report(
            job_id=job.job_id, ticket=job.ticket, kind=pb.Report.ENDED, result=result,
            stopped=self.running.pop((job.job_id, job.ticket)).is_set())]))

    def drain(self) -> None:
        if not self.draining:
            self.draining = True
            self.send(credit=self.credit())

    def run(self) -> None:
        signal.signal(signal.SIGTERM, lambda *_: self.events.put(self.drain))
        while not (self.leaving and not self.unacknowledged):
            try:
                self.events.get(timeout=self.lease / 16)()
            except queue.Empty:
                pass
            if self.running and time.monotonic() > self.renewed + self.lease * 0.8:
                print("the lease has run out", file=sys.stderr, flush=True)
                os._exit(1)  # Nothing less is sure to stop a thread.
            if self.draining and not (self.running or self.unacknowledged or self.leaving):
                self.leaving = True
                self.send(goodbye=True)
            elif not self.unacknowledged and not self.leaving and time.monotonic() > self.asked + self.lease / 8:
                self.send()
        self.outbox.put(None)


if __name__ == "__main__":
    Worker(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 4).run()
