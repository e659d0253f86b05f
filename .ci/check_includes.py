"""Checks that each folder includes only the folders that it may use, and that no files include each other.

usage: check_includes.py FILE...     (from the repository's root, with relative paths)
"""

import graphlib
import os
import re
import sys
from pathlib import Path
from typing import Iterator

# What each part may include. A part is a folder, without the subfolders that are listed too. It may also
# use all that its listed parts may use. "messages" and "stubs" are the two halves of proto/: Protobuf
# counts as "messages", and gRPC as "stubs".
MAY_USE: dict[str, list[str]] = {
    "messages": [],
    "stubs": ["messages"],
    "client/base/mutex.h": [],
    "client/base": ["client/base/mutex.h", "messages"],
    "client/connection": ["client/base", "stubs"],
    "client": ["client/connection"],
    "client/cli/output": ["client"],
    "client/cli/input": ["client/cli/output"],
    "client/cli/commands": ["client/cli/input"],
    "client/cli": ["client/cli/commands"],
    "server/pool": ["client/base/mutex.h"],
    "server/process/confine/rights.h": [],
    "server/process": ["client/base", "server/process/confine/rights.h"],
    "server/process/diagnose": ["server/process"],
    "server/process/progress": ["server/process/diagnose"],
    "server/process/memory": ["server/process/progress"],
    "server/process/confine": ["server/process/diagnose"],
    "server/process/launch": ["server/process/confine", "server/process/progress"],
    "server/process/stacks": ["server/process/launch"],
    "server/model": ["client/base"],
    "server/log": ["client/base"],
    "server/scheduler": ["server/model"],
    "server/store": ["server/model", "server/log"],
    "server/store/memory": ["server/store"],
    "server/store/sqlite": ["server/store"],
    "server/store/postgres": ["server/store/sqlite"],  # It imports SQLite stores.
    "server/channel": ["server/model", "server/log"],
    "server/worker": ["server/channel", "server/pool", "server/process/memory", "server/process/stacks"],
    "server/master/core": ["server/channel", "server/scheduler", "server/store"],
    "server/master/calls": ["server/master/core"],
    "server/master": ["server/master/calls"],
    "server/feeds/cron/cron_schedule.h": ["client/base"],
    "server/feeds/options.h": ["server/feeds/cron/cron_schedule.h"],
    "server/feeds": ["server/feeds/options.h", "server/master", "server/pool"],
    "server/feeds/cron": ["server/feeds"],
    "server/feeds/folder": ["server/feeds"],
    "server/feeds/feeds.h": ["server/feeds/cron", "server/feeds/folder"],
    "server/rpc": ["server/master", "server/pool", "server/process/diagnose", "server/process/confine", "client/connection"],
    "server/metrics": ["server/model"],
    "server/http": ["server/metrics", "server/log"],
    "server/config": ["client", "server/feeds/options.h", "server/scheduler", "server/store/postgres", "server/worker"],
    "server/daemon": ["server/config", "server/feeds/feeds.h", "server/http", "server/rpc", "server/store/memory"],
    "server/sdk": ["server/daemon"],
}
# These may use any part, and no part may use them.
UNRESTRICTED = ("tests", "examples")
# The pool can be built and installed alone.
STANDARD_LIBRARY_ONLY = {"server/pool", "client/base/mutex.h"}

INCLUDE = re.compile(r'\s*#\s*include\s*([<"])([^>"]+)[>"]')
SYSTEM_HEADER = re.compile(r"(sys/|linux/)?\w+(\.h)?")
PUBLIC_FOLDERS = [*Path().glob("*/include"), *Path().glob("*/*/include")]


def part_of_file(path: Path) -> str:
    """The longest name in MAY_USE that covers the file, or else its folder."""
    names = map(str, [path, path.with_suffix(".h"), *path.parents])
    return next((name for name in names if name in MAY_USE), str(path.parent))


def find_header(name: str, includer: Path) -> Path | None:
    """The project's file that an include names, or None for another project's header."""
    source = re.sub(r"\.pb\.h$", ".proto", name)
    candidates = (folder / source for folder in [includer.parent, Path(), *PUBLIC_FOLDERS])
    return next((Path(os.path.normpath(path)) for path in candidates if path.is_file()), None)


def part_of_header(name: str, includer: Path) -> str | None:
    if name.endswith(".grpc.pb.h") or re.match(r"grpc(pp|\+\+)?/", name):
        return "stubs"
    if name.startswith(("drover/v1/", "google/protobuf/")):
        return "messages"
    header = find_header(name, includer)
    return part_of_file(header) if header else None


def usable_from(part: str) -> set[str]:
    return {part}.union(*map(usable_from, MAY_USE[part]))


def includes(path: Path) -> Iterator[tuple[int, str, str]]:
    """The line number, opening bracket and name of each include."""
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
        if include := INCLUDE.match(line):
            yield number, include[1], include[2]


def layer_mistakes(path: Path) -> Iterator[str]:
    if path.parts[0] in UNRESTRICTED:
        return
    part = part_of_file(path)
    if part not in MAY_USE:
        yield f"{path}: {part} is not in the table in .ci/check_includes.py"
        return
    usable = usable_from(part)
    for number, bracket, name in includes(path):
        used = part_of_header(name, path)
        if used is not None:
            if used not in usable:
                yield f"{path}:{number}: {part} may not use {used} ({name})"
        elif part in STANDARD_LIBRARY_ONLY and not (bracket == "<" and SYSTEM_HEADER.fullmatch(name)):
            yield f"{path}:{number}: {part} may use only the standard library ({name})"


def cycle_mistakes(paths: list[Path]) -> Iterator[str]:
    """Finds a cycle of includes. A header and the .cc file beside it count as one file."""
    graph: dict[str, set[str]] = {}
    for path in paths:
        headers = (find_header(name, path) for _, _, name in includes(path))
        used = {header.with_suffix("") for header in headers if header} - {path.with_suffix("")}
        graph.setdefault(str(path.with_suffix("")), set()).update(map(str, used))
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        yield "these files include each other: " + " -> ".join(reversed(error.args[1]))


def main() -> int:
    paths = [Path(name) for name in sys.argv[1:]]
    found = [mistake for path in paths for mistake in layer_mistakes(path)] + list(cycle_mistakes(paths))
    for mistake in found:
        print(mistake, file=sys.stderr)
    print(f"includes: {len(paths)} files, {len(found)} mistakes")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
