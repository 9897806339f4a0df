"""A website on loopback whose pages a test writes, and which records what it is asked."""

import socket
import socketserver
import threading
import time
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import NamedTuple


class Visit(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes
    at: float


class Answer(NamedTuple):
    body: bytes | str = b""
    status: int = 200
    headers: dict | None = None  # A list as a value repeats the header.


def html(title, *links, headers=None):
    anchors = "".join(f'<a href="{link}">link</a>' for link in links)
    return Answer(f"<html><body><h1>{title}</h1>{anchors}</body></html>", headers=headers)


def status(code, headers=None):
    return Answer(status=code, headers=headers)


def moved(location, code=302, headers=None):
    return Answer(status=code, headers={"Location": location, **(headers or {})})


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __getattr__(self, name):
        if name.startswith("do_"):
            return self._answer
        raise AttributeError(name)

    def handle(self):
        self.server.connections.add(self.connection)
        with suppress(OSError):
            super().handle()
        self.server.connections.discard(self.connection)

    def _answer(self):
        site = self.server.site
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        visit = Visit(self.command, self.path, headers, body, time.monotonic())
        site.log.append(visit)
        time.sleep(site.delay)
        answer = site.intercept(visit) or site.pages.get(visit.path, status(404))
        answer = answer(visit) if callable(answer) else answer
        content = answer.body.encode() if isinstance(answer.body, str) else answer.body
        sent = {"Content-Type": "text/html; charset=utf-8", "Content-Length": len(content)}
        self.send_response_only(answer.status)
        for name, values in {**sent, **(answer.headers or {})}.items():
            for value in values if isinstance(values, list) else [values]:
                self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def log_message(self, *_):
        pass


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 256


class Site:
    """`pages` maps a path to an Answer, or to a function from the Visit to one.

    `intercept` sees each Visit first, and its Answer wins unless it returns None.
    """

    def __init__(self, address="127.0.0.1"):
        self.address, self.port = address, 0
        self.pages, self.log, self.delay = {}, [], 0.0
        self.intercept = lambda visit: None
        self.open()
        self.url = f"http://{address}:{self.port}"

    def open(self):
        self._server = _Server((self.address, self.port), _Handler)
        self._server.site, self._server.connections = self, set()
        self.port = self._server.server_address[1]
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self._server.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def grow(self, count, fanout=3):
        """Add the pages /0 to /count-1 as a tree, titled by number. Returns the titles, sorted."""
        for n in range(count):
            children = range(fanout * n + 1, min(fanout * (n + 1) + 1, count))
            self.pages[f"/{n}"] = html(n, "/0", *(f"/{child}" for child in children))
        return sorted(str(n) for n in range(count))

    @property
    def visits(self):
        """The log, less robots.txt."""
        return [visit for visit in list(self.log) if not visit.path.endswith("/robots.txt")]

    @property
    def tally(self):
        return Counter(visit.path for visit in self.visits)
