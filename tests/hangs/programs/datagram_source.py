"""Prints PORT=NUMBER, and then sends 50 datagrams a second to whoever first writes to that port."""

import socket
import time

source = socket.socket(type=socket.SOCK_DGRAM)
source.bind(("127.0.0.1", 0))
print(f"PORT={source.getsockname()[1]}", flush=True)
_, subscriber = source.recvfrom(100)
while True:
    source.sendto(b"x" * 1000, subscriber)
    time.sleep(0.02)
