"""What tests/releases/ keeps of each release, and the ways in which it is both recorded and checked."""

import functools
import json
import re
import tomllib

from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory

from api import ROOT
from fleet import RemoteWorker
from harness import DROVER, DROVERD, PATIENCE, Server
from postgres import PASSWORD, programs

PROGRAMS = {"drover": DROVER, "droverd": DROVERD}


class Release:
    def __init__(self, folder):
        self.folder = folder

    def __str__(self):
        return self.folder.name

    def read(self, name):
        parse = tomllib.loads if name.endswith(".toml") else json.loads
        return parse((self.folder / name).read_text())

    def key_settings(self):
        """Its dump is under the same key as its data folder, if it encrypts."""
        key = self.folder / "data/encryption.key"
        return {"encryption_key_file": str(key)} if key.exists() else {}

    @functools.cached_property
    def _pool(self):
        files = {file.name: file for name in ("api.binpb", "records.binpb")
                 for file in descriptor_pb2.FileDescriptorSet.FromString((self.folder / name).read_bytes()).file}
        pool = descriptor_pool.DescriptorPool()
        for file in files.values():
            pool.Add(file)
        return pool

    @functools.cache
    def message(self, name):
        return message_factory.MessageFactory(self._pool).GetPrototype(self._pool.FindMessageTypeByName(name))

    def call(self, server, name, /, **fields):
        """Calls as a client of this release does, blind to later fields. Gives each reply as JSON."""
        method = self._pool.FindServiceByName("drover.v1.WorkManager").methods_by_name[name]
        request, reply = (self.message(kind.full_name) for kind in (method.input_type, method.output_type))
        stub = server.channel.unary_stream(f"/drover.v1.WorkManager/{name}", request.SerializeToString, reply.FromString)
        for each in stub(request(**fields), timeout=PATIENCE):
            yield json_format.MessageToDict(each, preserving_proto_field_name=True)

    def portrait(self, server, cursor, last_job):
        """All that a client can learn of what is stored, up to that job. Phrases and ages are not stored."""
        def listed(method, field, leave_out=None, **fields):
            (reply,) = self.call(server, method, **fields)
            return [{key: value for key, value in item.items() if key != leave_out} for item in reply[field]]

        jobs = listed("BatchGetJobs", "jobs", "waiting_detail",
                      job_ids=[job.id for job in server.jobs() if job.id <= last_job])
        output = [{"job_id": job["id"]} | piece for job in jobs if "command" in job["spec"]
                  for attempt in job.get("attempts", [])
                  for piece in self.call(server, "ReadOutput", job_id=int(job["id"]), attempt=attempt["number"])]
        events = []
        for reply in self.call(server, "Watch", cursor=cursor, include_results=True):
            events += [event for event in reply.get("events", []) if int(event.get("job_id", 0)) <= last_job]
            if any(event.get("job_id") == str(last_job) for event in events):
                break
        paused = [queue for queue in listed("ListQueues", "queues", "oldest_waiting") if queue.get("paused")]
        return {"jobs": jobs, "output": output, "events": events, "paused_queues": paused,
                "resources": listed("ListResources", "resources")}


RELEASES = [Release(folder) for folder in sorted((ROOT / "tests/releases").iterdir()) if folder.is_dir()]


def exported_metrics(sandbox):
    """Of a server and of a worker: each metric's type and, with the values that are not the user's, its labels."""
    server = sandbox.server()
    worker = RemoteWorker(sandbox, "worker", [server])
    server.cli("run", "--", "true")

    def of(process):
        text = process.http("/metrics")[1]
        series = re.findall(r"^(drover_\w+(?:\{.*\})?) ", text, re.MULTILINE)
        general = (re.sub(r'\b(le|method|version)="[^"]*"', r"\1", each).replace('"', "") for each in series)
        return sorted({*re.findall(r"^# TYPE (.*)", text, re.MULTILINE), *general})
    return {"server": of(server), "worker": of(worker)}


class StoreServer(Server):
    """For a release's store. It has no slots at first, and has started only once it leads."""

    def __init__(self, sandbox, **settings):
        super().__init__(sandbox, **{"name": "master", "slots": 0, "lease": "1h"} | settings)
        (sandbox.folder / "inbox").mkdir()

    def _listens(self):
        return super()._listens() and self.http("/readyz")[0] == 200


def postgres_settings(sandbox, postgres, database):
    (sandbox.folder / "password").write_text(PASSWORD)
    return {"store": postgres.uri(database), "store_password_file": "password"}


def postgres_tool(sandbox, postgres, database, name, *arguments):
    return sandbox.run(programs() / name, *arguments, postgres.uri(database, password=True)).stdout.decode()
