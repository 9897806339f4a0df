"""Redis and Valkey for tests, and a relay that breaks connections in the ways that networks do."""

import socket
import subprocess
import threading
from contextlib import suppress

from tests.support.servers import Server, require

DURABLE = ("--appendonly", "yes", "--appendfsync", "always")
_HINTS = {"redis": "apt-get install redis-server", "valkey": "install conda-forge's valkey-server"}


class Redis(Server):
    def __init__(self, folder, *options, kind="redis", port_option="--port"):
        program = require(f"{kind}-server", _HINTS[kind])
        fixed = [program, "--bind", "127.0.0.1", "--save", "", "--dir", folder, "--port", 0]
        super().__init__(lambda port: [*fixed, port_option, port, *options])
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def ask(self, *command):
        client = [require("redis-cli", _HINTS["redis"]), "-p", str(self.port), *command]
        return subprocess.run(client, capture_output=True, text=True, check=True).stdout.strip()


class Relay:
    """Passes bytes between one worker and Redis."""

    def __init__(self, port):
        self.silent = False  # Bytes vanish, and no connection is closed.
        self.replies_to_lose = 0  # So many commits reach Redis, and their connections then break.
        self._port = port
        self._sockets = set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}/0"
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        _shut(*self._sockets)

    def close(self):
        _shut(self._listener, *self._sockets)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(near,), daemon=True).start()

    def _serve(self, near):
        with near, suppress(OSError), socket.create_connection(("127.0.0.1", self._port)) as far:
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._sockets |= {near, far}
            doomed, dead = threading.Event(), threading.Event()
            back = threading.Thread(
                target=self._answer, args=(far, near, doomed, dead), daemon=True
            )
            back.start()
            with suppress(OSError):
                while data := near.recv(2**16):
                    if self.replies_to_lose and b"XADD" in data:
                        self.replies_to_lose -= 1
                        doomed.set()
                    self._pass(data, far, dead)
            _shut(near, far)
            back.join()
            self._sockets -= {near, far}

    def _answer(self, far, near, doomed, dead):
        with suppress(OSError):
            while (data := far.recv(2**16)) and not doomed.is_set():
                self._pass(data, near, dead)
        _shut(near, far)

    def _pass(self, data, to, dead):
        # TCP never delivers what follows a gap.
        if self.silent:
            dead.set()
        if not dead.is_set():
            to.sendall(data)


def _shut(*sockets):
    for end in sockets:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
