"""Runs clang-tidy on each target of a unity build that has not yet passed in its present form.

A pass is remembered under ~/.cache/drover/tidy by a hash of its files, the project's headers that they
include (generated ones too), .clang-tidy and the tool's version. No path of the clone is in it.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "drover" / "tidy"
FORGET_AFTER_SECONDS = 30 * 24 * 3600
# The build's warnings are left to GCC. Clang adds only its check of the locks in client/base/mutex.h.
TIDY = ["clang-tidy-19", "--quiet", "--extra-arg=-Wno-unknown-warning-option", "--extra-arg=-Wno-error",
        "--extra-arg=-Wthread-safety"]
INCLUDE = re.compile(rb'^\s*#\s*include\s*[<"]([^>"]+)[>"]', re.MULTILINE)


@dataclass(frozen=True)
class Source:
    path: Path
    include_folders: tuple[Path, ...]


def read_sources(build: Path) -> list[Source]:
    """What the build compiles, less what protoc has written."""
    sources = {}
    for entry in json.loads((build / "compile_commands.json").read_text(encoding="utf-8")):
        path = Path(entry["file"]).resolve()
        if path.name.endswith(".pb.cc"):
            continue
        words = shlex.split(entry["command"])
        named = [word[2:] for word in words if word.startswith("-I")]
        named += [folder for flag, folder in zip(words, words[1:]) if flag == "-isystem"]
        folders = [Path(entry["directory"], name).resolve() for name in named]
        ours = (f for f in folders if f.is_relative_to(ROOT) or f.is_relative_to(build))
        sources[path] = Source(path, tuple(ours))
    return list(sources.values())


@functools.cache
def scan(path: Path) -> tuple[bytes, list[str]]:
    """A file's hash, and the names that it includes under any condition."""
    content = path.read_bytes()
    digest = hashlib.sha256(content.replace(bytes(ROOT), b"")).digest()
    return digest, [name.decode() for name in INCLUDE.findall(content)]


def fingerprint(source: Source, settings: bytes) -> str:
    digest = hashlib.sha256(settings)
    files = [source.path]
    for file in files:  # Grows as headers are found.
        content_hash, includes = scan(file)
        digest.update(content_hash)
        for name in includes:
            candidates = (folder / name for folder in (file.parent, *source.include_folders))
            header = next((path.resolve() for path in candidates if path.is_file()), None)
            if header is not None and header not in files:
                files.append(header)
    return digest.hexdigest()


def check(build: Path, source: Source, stamp: Path) -> bool:
    began = time.monotonic()
    result = subprocess.run(
        [*TIDY, "-p", str(build), str(source.path)],
        stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace", check=False)
    report = f"{time.monotonic() - began:5.1f}s {os.path.relpath(source.path)}"
    if result.returncode == 0:
        stamp.touch()
    else:
        stamp.unlink(missing_ok=True)
        report += f" FAILED\n{result.stdout}"
    print(report + "\n", end="", flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build folder, with its headers generated")
    parser.add_argument("--all", action="store_true", help="check what has passed before, too")
    arguments = parser.parse_args()
    build = arguments.build.resolve()

    # The other lines of --version name the machine's CPU.
    version = re.findall(rb".*version.*", subprocess.check_output([TIDY[0], "--version"]))
    settings = repr((TIDY, version)).encode() + (ROOT / ".clang-tidy").read_bytes()
    CACHE.mkdir(parents=True, exist_ok=True)
    stamps = {source: CACHE / fingerprint(source, settings) for source in read_sources(build)}
    for stamp in set(CACHE.iterdir()) - set(stamps.values()):
        if stamp.stat().st_mtime < time.time() - FORGET_AFTER_SECONDS:
            stamp.unlink(missing_ok=True)

    due = [source for source, stamp in stamps.items() if arguments.all or not stamp.exists()]
    # The largest go first, so that the CPUs finish together.
    due.sort(key=lambda source: source.path.stat().st_size, reverse=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(lambda source: check(build, source, stamps[source]), due))
    print(f"clang-tidy: {len(due)} checked, {passed.count(False)} with findings, "
          f"{len(stamps) - len(due)} unchanged since they passed")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
