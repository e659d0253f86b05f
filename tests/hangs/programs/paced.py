"""usage: paced.py FUNCTION. Does one kind of slow, real work for $WORK_SECONDS."""

import ctypes
import hashlib
import logging
import os
import socket
import sqlite3
import sys
import time

WORK_SECONDS = int(os.environ["WORK_SECONDS"])
PR_SET_DUMPABLE = 4


def steps(rate):
    """Counts from 1, at this many steps a second."""
    for step in range(1, WORK_SECONDS * rate + 1):
        time.sleep(1 / rate)
        yield step


def udp_socket():
    peer = socket.socket(type=socket.SOCK_DGRAM)
    peer.connect(("127.0.0.1", int(os.environ["PORT"])))
    return peer


def send_datagrams():
    peer = udp_socket()
    for _ in steps(50):
        peer.send(b"x" * 1000)


def receive_datagrams():
    peer = udp_socket()
    peer.send(b"subscribe")
    for _ in range(50 * WORK_SECONDS):
        peer.recv(2000)


def write_while_hidden():
    ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)
    with open("secrets", "wb", buffering=0) as file:
        for _ in steps(4):
            file.write(os.urandom(4096))


def log_rows():
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.INFO)
    for step in steps(2):
        logging.info("migrated row %d", step)


def draw_meter():
    total = 2 * WORK_SECONDS
    for step in steps(2):
        bar = "#" * (10 * step // total)
        print(f"\r{step / total:4.0%}|{bar:10}| {step}/{total} [00:{step // 2:02}<00:{(total - step) // 2:02}, 2.00it/s]",
              end="", file=sys.stderr)


def walk():
    for _ in os.walk("tree"):
        time.sleep(0.05)


def insert_rows():
    database = sqlite3.connect("log.db", isolation_level=None)
    database.execute("PRAGMA synchronous = OFF")
    database.execute("CREATE TABLE readings (step)")
    for step in steps(2):
        database.execute("INSERT INTO readings VALUES (?)", [step])


def derive_keys():
    end = time.monotonic() + WORK_SECONDS
    while time.monotonic() < end:
        hashlib.pbkdf2_hmac("sha256", b"password", b"salt", 1_000_000)


globals()[sys.argv[1]]()
