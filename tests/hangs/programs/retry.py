"""Connects to a port on loopback, however many tries that takes."""

import itertools
import logging
import socket
import sys
import time

logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
for attempt in itertools.count(1):
    try:
        socket.create_connection(("127.0.0.1", int(sys.argv[1])))
        break
    except OSError as error:
        logging.warning("cannot reach the broker: %s; retrying (attempt %d)", error, attempt)
        time.sleep(0.5)
