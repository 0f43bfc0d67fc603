"""A TCP proxy that can stop forwarding, as a dead network link does."""

import math
import socket
from contextlib import suppress
from threading import Thread

from psycopg.conninfo import conninfo_to_dict, make_conninfo


class Proxy:
    """Loopback TCP in front of a test's database. A frozen link stays open and drops what it is sent."""

    def __init__(self, url):
        self._target = f"{conninfo_to_dict(url)['host']}/.s.PGSQL.5432"
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._links = []
        self.url = make_conninfo(url, host="127.0.0.1", port=self._listener.getsockname()[1])
        self.allowance = math.inf  # bytes that a new link carries before it freezes
        self._acceptor = Thread(target=self._accept)
        self._acceptor.start()

    @property
    def has_dropped_data(self):
        return any(link.has_dropped_data for link in self._links)

    def freeze(self, *, new_links):
        self.allowance = 0 if new_links else math.inf
        for link in self._links:
            link.allowance = 0

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()
        for link in self._links:
            link.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, server = self._listener.accept()[0], socket.socket(socket.AF_UNIX)
                server.connect(self._target)
                self._links.append(_Link(client, server, self.allowance))


class _Link:
    def __init__(self, client, server, allowance):
        self.allowance, self.has_dropped_data, self._ends = allowance, False, (client, server)
        self._pumps = [Thread(target=self._pump, args=ends) for ends in ((client, server), (server, client))]
        for pump in self._pumps:
            pump.start()

    def close(self):
        self._hang_up()
        for pump in self._pumps:
            pump.join()
        for end in self._ends:
            end.close()

    def _pump(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self.allowance -= len(data)
                if self.allowance < 0:
                    self.has_dropped_data = True
                else:
                    sink.sendall(data)
        if self.allowance > 0:
            self._hang_up()

    def _hang_up(self):
        for end in self._ends:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
