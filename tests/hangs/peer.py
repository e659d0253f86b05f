"""usage: peer.py BEHAVIOUR [SOCKET]

A server for one case, on loopback or on the Unix socket SOCKET. It prints PORT=NUMBER once it is ready.
Each case has its own process, so that one case's work cannot pass for another's.
"""

import os
import socket
import sys
import threading
import time

WORK_SECONDS = float(os.environ["WORK_SECONDS"])
PIECE = b"x" * 4096
PIECES_A_SECOND = 5


def read_request(client):
    client.recv(65536)


def send_header(client, length):
    client.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % length)


def silent(_client):
    threading.Event().wait()


def half_a_body(client):
    read_request(client)
    send_header(client, 2 * len(PIECE))
    client.sendall(PIECE)
    silent(client)


def pending(client):
    read_request(client)
    with client:
        send_header(client, len(b"pending"))
        client.sendall(b"pending")


def slow_body(client):
    read_request(client)
    pieces = int(WORK_SECONDS * PIECES_A_SECOND)
    with client:
        send_header(client, pieces * len(PIECE))
        for _ in range(pieces):
            time.sleep(1 / PIECES_A_SECOND)
            client.sendall(PIECE)


def computing(client):
    read_request(client)
    with client:
        end = time.monotonic() + WORK_SECONDS
        while time.monotonic() < end:
            sum(range(100_000))
        send_header(client, 0)


def announce(server):
    print(f"PORT={server.getsockname()[1]}" if server.family == socket.AF_INET else "", flush=True)


def main(behaviour, path=None):
    kind = socket.SOCK_DGRAM if behaviour == "silent_udp" else socket.SOCK_STREAM
    server = socket.socket(socket.AF_UNIX if path else socket.AF_INET, kind)
    server.bind(path or ("127.0.0.1", 0))
    if behaviour in ("refusing", "silent_udp"):
        announce(server)
        silent(None)
    serve = {function.__name__: function for function in (silent, half_a_body, pending, slow_body, computing)}[behaviour]
    server.listen()
    announce(server)
    while True:
        threading.Thread(target=serve, args=[server.accept()[0]]).start()


if __name__ == "__main__":
    main(*sys.argv[1:])
