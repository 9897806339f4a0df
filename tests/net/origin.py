"""A loopback server that answers with exact bytes, and ways to call it."""

import html
import json
import re
import socket
import socketserver
import subprocess
import threading
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

import trio

from crawlkit.model.request import RequestSpec
from crawlkit.model.settings import Settings
from crawlkit.net.http import HttpSession
from crawlkit.net.session import Call
from crawlkit.web.cookies import Jar
from crawlkit.web.urls import parse_url
from tests.support.servers import require


class Hit(NamedTuple):
    method: str
    target: str
    headers: dict
    body: bytes
    connection: int


def answer(body=b"ok", *lines, status=200):
    head = [b"HTTP/1.1 %d X" % status, b"Content-Length: %d" % len(body), *lines]
    return b"\r\n".join(head) + b"\r\n\r\n" + body


class Origin(socketserver.ThreadingTCPServer):
    """`respond(hit)` gives bytes, or an iterable of them after which the connection closes."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), None)
        self.port = self.server_address[1]
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.port}"
        self.respond = lambda hit: answer()
        self.hits = []
        self.connections = []
        self._tls = tls
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.hang_up()
        self.server_close()

    def hang_up(self):
        for connection in self.connections:
            with suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def finish_request(self, connection, address):
        with suppress(OSError, ValueError):
            if self._tls:
                connection = self._tls.wrap_socket(connection, server_side=True)
            self.connections.append(connection)
            with connection, connection.makefile("rb") as reader:
                self._converse(connection, reader)

    def _converse(self, connection, reader):
        while line := reader.readline():
            method, target, _ = line.decode().split()
            headers = {}
            while field := reader.readline().rstrip(b"\r\n"):
                name, _, value = field.decode("latin-1").partition(": ")
                headers[name.lower()] = value
            body = reader.read(int(headers.get("content-length", 0)))
            hit = Hit(method, target, headers, body, self.connections.index(connection))
            self.hits.append(hit)
            response = self.respond(hit)
            if not isinstance(response, bytes):
                for piece in response:
                    connection.sendall(piece)
                return
            connection.sendall(response)


def call(url, method="GET", body=b"", headers=(), proxy="", private=True, **hooks):
    spec = RequestSpec(url, method, body=body)
    return Call(
        spec, parse_url(url), list(headers), proxy, lambda hostname: private, Jar(), **hooks
    )


@asynccontextmanager
async def opened(session=None, **settings):
    session = session or HttpSession()
    await session.open(Settings(**settings))
    try:
        with trio.fail_after(60):
            yield session
    finally:
        await session.close()


def ask_chromium(origin, script, profile, host="127.0.0.1"):
    """What the body of an async function returns, run in a page of the origin's."""
    chromium = require("chromium", "apt-get install chromium")
    page = f"""<meta charset=utf-8><body><script>(async () => {{ {script} }})()
        .then(result => document.body.textContent = JSON.stringify(result))</script>"""
    respond = origin.respond
    origin.respond = lambda hit: (
        answer(page.encode(), b"Content-Type: text/html") if hit.target == "/" else respond(hit)
    )
    rules = "MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    options = "headless no-sandbox disable-gpu no-proxy-server disable-background-networking"
    command = [
        chromium,
        *(f"--{option}" for option in options.split()),
        f"--host-resolver-rules={rules}",
        f"--user-data-dir={profile}",
        "--virtual-time-budget=600000",
        "--dump-dom",
        f"http://{host}:{origin.port}/",
    ]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=180, check=True).stdout
    return json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.DOTALL)[1]))


def impatient_after(size, monkeypatch):
    """A `count_bytes` that shortens the wait for a silent server once `size` bytes have come."""
    counts = []

    async def count(more):
        counts.append(more)
        if sum(counts) == size:
            monkeypatch.setattr("crawlkit.net.http.MAX_SILENCE_SECONDS", 0.01)

    return count
