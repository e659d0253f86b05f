"""What a process takes of the machine."""

import os
import re
import resource
from pathlib import Path


def _status(pid, key):
    return int(re.search(rf"^{key}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE)[1])


def resident_bytes(pid):
    """Without the program's own pages, which the kernel may drop."""
    return _status(pid, "RssAnon") * 1024


def threads(pid):
    return _status(pid, "Threads")


def descriptors(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def bytes_written(pid):
    """By write calls of any kind."""
    return int(re.search(r"^wchar: (\d+)", Path(f"/proc/{pid}/io").read_text(), re.MULTILINE)[1])


def sanitized(pid):
    return "libasan" in Path(f"/proc/{pid}/maps").read_text()


def cap_memory(pid, more_bytes):
    """From now on the kernel refuses the process any private memory past what it has mapped and this much more."""
    most = _status(pid, "VmData") * 1024 + more_bytes
    resource.prlimit(pid, resource.RLIMIT_DATA, (most, most))
    resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))


def uses_jemalloc(pid):
    return "libjemalloc" in Path(f"/proc/{pid}/maps").read_text()


def peak_resident_bytes(pid):
    return _status(pid, "VmHWM") * 1024
