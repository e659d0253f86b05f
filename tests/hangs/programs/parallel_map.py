"""usage: parallel_map.py fetch URL | crash. Maps over eight items, of which one fetches the URL or kills its worker."""

import multiprocessing
import os
import signal
import sys
import urllib.request


def convert(item):
    if item == 5 and sys.argv[1] == "fetch":
        urllib.request.urlopen(sys.argv[2])
    elif item == 5:
        os.kill(os.getpid(), signal.SIGKILL)
    return item


if __name__ == "__main__":
    with multiprocessing.Pool(3) as pool:
        print(pool.map(convert, range(8)))
