"""Takes a lock by making a file that must not exist yet."""

import os
import time


def acquire(path):
    while True:
        try:
            return os.open(path, os.O_CREAT | os.O_EXCL)
        except FileExistsError:
            time.sleep(0.1)


acquire("index.lock")
