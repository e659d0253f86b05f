"""Downloads a URL, while a thread redraws a meter with the time taken and the mean rate."""

import sys
import threading
import time
import urllib.request

received = 0


def draw(total):
    start = time.monotonic()
    while True:
        time.sleep(0.5)
        taken = time.monotonic() - start
        bar = "#" * (10 * received // total)
        print(f"\r{received / total:4.0%}|{bar:10}| {received}/{total} [{int(taken) // 60:02}:{int(taken) % 60:02}<?, "
              f"{received / taken:.2f}B/s]", end="", file=sys.stderr)


with urllib.request.urlopen(sys.argv[1]) as response:
    threading.Thread(target=draw, args=[response.length], daemon=True).start()
    while piece := response.read(1024):
        received += len(piece)
