"""Runs a program as a user, under a seccomp filter that takes away ways of confining, as a pod's does.

usage: restricted.py UID [namespaces] [landlock] -- PROGRAM [ARGUMENT...]
"""

import ctypes
import errno
import os
import platform
import struct
import sys

CALLS = {"namespaces": ({"x86_64": 272, "aarch64": 97}[platform.machine()], errno.EPERM),  # unshare
         "landlock": (444, errno.ENOSYS)}  # landlock_create_ruleset
LOAD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
FAIL, ALLOW = 0x50000, 0x7FFF0000
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, MODE_FILTER = 22, 38, 2


def has_landlock():
    return ctypes.CDLL(None).syscall(CALLS["landlock"][0], 0, 0, 1) > 0


def forbid(names):
    code = [(LOAD, 0, 0, 0)]
    for number, error in map(CALLS.get, names):
        code += [(JUMP_IF_EQUAL, 0, 1, number), (RETURN, 0, 0, FAIL | error)]
    code.append((RETURN, 0, 0, ALLOW))
    instructions = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in code))
    prctl = ctypes.CDLL(None).prctl
    assert prctl(PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
    assert prctl(PR_SET_SECCOMP, MODE_FILTER, struct.pack("HP", len(code), ctypes.addressof(instructions))) == 0


if __name__ == "__main__":
    split = sys.argv.index("--")
    uid, *forbidden = sys.argv[1:split]
    # The user may be unable to enter the program's folder.
    program = os.open(sys.argv[split + 1], os.O_RDONLY)
    if int(uid) != os.getuid():
        os.setgroups([])
        os.setgid(int(uid))
        os.setuid(int(uid))
    if forbidden:
        forbid(forbidden)
    os.execve(program, sys.argv[split + 1:], os.environ)
