"""`python -m pgknn_workers.health` exits with 0 while a worker on this host reaches Postgres and Redis."""

import os
import socket
import sys

from pgknn.errors import Error
from pgknn.store import parts
from pgknn.store.server import Server

if __name__ == "__main__":
    try:
        alive = parts.workers(Server(os.environ["PGKNN_DATABASE_URL"]))
    except Error as error:
        sys.exit(str(error))
    if not any(worker.host == socket.gethostname() for worker in alive):
        sys.exit("No worker on this host has reported in the last few seconds.")
