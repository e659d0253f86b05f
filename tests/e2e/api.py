"""Python stubs, generated at import from proto/ and from gRPC's own health and reflection protos."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

# The tests start programs, and never use gRPC in a forked child.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"

ROOT = Path(__file__).resolve().parents[2]
GRPC_PROTOS = Path("/usr/share/grpc-proto/grpc")

with tempfile.TemporaryDirectory() as out:
    for folder in ROOT / "proto", GRPC_PROTOS / "health/v1", GRPC_PROTOS / "reflection/v1alpha":
        subprocess.run(
            ["protoc", f"-I{folder}", f"--python_out={out}", f"--grpc_out={out}",
             f"--plugin=protoc-gen-grpc={shutil.which('grpc_python_plugin')}",
             *folder.rglob("*.proto")],
            check=True)
    sys.path.insert(0, out)
    import health_pb2 as health
    import health_pb2_grpc as health_grpc
    import reflection_pb2 as reflection
    import reflection_pb2_grpc as reflection_grpc
    from drover.v1 import work_manager_pb2 as messages
    from drover.v1.diagnosis_pb2 import Diagnosis
    from drover.v1.job_pb2 import Failure, Job, JobSpec
    from drover.v1.work_manager_pb2 import Wait
    from drover.v1.work_manager_pb2_grpc import WorkManagerStub
    from drover.v1 import worker_channel_pb2 as wire
    from drover.v1.worker_pb2 import Worker
    sys.path.remove(out)

ACCEPTED, STARTED, STUCK = Job.ACCEPTED, Job.STARTED, Job.STUCK
COMPLETED, FAILED, CANCELLED = Job.COMPLETED, Job.FAILED, Job.CANCELLED
