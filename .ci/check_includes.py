"""Checks that each part of Drover includes only the parts that it may use.

usage: check_includes.py FILE...     (from the repository's root, with relative paths)
"""

import os
import re
import sys
from pathlib import Path
from typing import Iterator

# A part may also use all that the parts listed for it may use. "messages" and "stubs" are the two
# halves of proto/; gRPC itself counts as "stubs" and Protobuf as "messages".
MAY_USE: dict[str, list[str]] = {
    "messages": [],
    "stubs": ["messages"],
    "server/pool": [],
    "client/base": [],
    "server/process": ["client/base"],
    "server/model": ["messages", "client/base"],
    "server/log": ["server/model"],
    "server/scheduler": ["server/model"],
    "server/store": ["server/model", "server/log"],
    "server/channel": ["server/model", "server/log"],
    "server/worker": ["server/pool", "server/process", "server/channel", "server/log"],
    "server/dialer": ["server/channel", "client/connection"],
    "server/master": ["server/scheduler", "server/store", "server/channel", "server/log"],
    "server/rpc": ["server/master", "client/connection"],
    "server/feeds": ["server/master", "server/pool"],
    "server/metrics": ["server/model", "server/log"],
    "client/connection": ["stubs", "client/base"],
    "client": ["client/connection"],
}
# These wire the parts together, and may use any. No part may use them.
UNRESTRICTED = {"server", "server/sdk", "tests", "examples"}
# The pool is installable alone.
STANDARD_LIBRARY_ONLY = {"server/pool"}

INCLUDE = re.compile(r'\s*#\s*include\s*([<"])([^>"]+)[>"]')
SYSTEM_HEADER = re.compile(r"(sys/|linux/)?\w+(\.h)?")
PUBLIC_FOLDERS = [*Path().glob("*/include"), *Path().glob("*/*/include")]


def part_of_file(path: Path) -> str:
    folder = "/".join(path.parts[:2])
    in_server_folder = path.parts[0] == "server" and len(path.parts) > 2
    return folder if in_server_folder or folder in MAY_USE else path.parts[0]


def part_of_header(name: str, includer: Path) -> str | None:
    """The part that `name` belongs to, or None for another project's header."""
    if name.endswith(".grpc.pb.h") or re.match(r"grpc(pp|\+\+)?/", name):
        return "stubs"
    if name.startswith(("drover/v1/", "google/protobuf/")):
        return "messages"
    source = re.sub(r"\.pb\.h$", ".proto", name)
    for folder in [includer.parent, Path(), *PUBLIC_FOLDERS]:
        if (folder / source).is_file():
            return part_of_file(Path(os.path.normpath(folder / source)))
    return None


def usable_from(part: str) -> set[str]:
    return {part}.union(*map(usable_from, MAY_USE[part]))


def mistakes(path: Path) -> Iterator[str]:
    part = part_of_file(path)
    if part in UNRESTRICTED:
        return
    if part not in MAY_USE:
        yield f"{path}: {part} is not in the table in .ci/check_includes.py"
        return
    usable = usable_from(part)
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
        if not (include := INCLUDE.match(line)):
            continue
        bracket, name = include.groups()
        used = part_of_header(name, path)
        if used is not None:
            if used not in usable:
                yield f"{path}:{number}: {part} may not use {used} ({name})"
        elif part in STANDARD_LIBRARY_ONLY and not (bracket == "<" and SYSTEM_HEADER.fullmatch(name)):
            yield f"{path}:{number}: {part} may use only the standard library ({name})"


def main() -> int:
    found = [mistake for name in sys.argv[1:] for mistake in mistakes(Path(name))]
    for mistake in found:
        print(mistake, file=sys.stderr)
    print(f"includes: {len(sys.argv) - 1} files, {len(found)} mistakes")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
