"""One cheap server for any number of hosts in 127.0.0.0/8, which makes up its pages as it goes.

It listens on the loopback device, so it needs Linux. It times requests itself, on the monotonic
clock, which all processes share.
"""

import asyncio
import json
import random
import resource
import socket
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cache
from http.client import HTTPConnection
from ipaddress import IPv4Address
from pathlib import Path
from typing import cast

from tools.benchmarks import shop
from tools.benchmarks.harness import ROOT, Process, scratch
from tools.benchmarks.servers import free_port, is_listening

LINKS_PER_LISTING = 1000
FIRST_HOST = int(IPv4Address("127.0.0.1"))
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/%s; charset=utf-8\r\nContent-Length: %d\r\n\r\n"


def address(host: int) -> str:
    return socket.inet_ntoa((FIRST_HOST + host).to_bytes(4))


@dataclass
class Tally:
    """What the server has seen. Pages are books and notes: not listings, and not robots.txt."""

    requests: int = 0
    pages: int = 0
    pages_since_listing: int = 0
    first_request_at: float = 0.0
    first_page_at: float = 0.0
    last_answer_at: float = 0.0
    most_on_one_host: int = 0
    cpu: float = 0.0
    # These two count distinct ones, and outlast a reset.
    listings: int = 0
    hosts: int = 0


@dataclass(frozen=True)
class Farm:
    """`/` links to listings, which link to `books` shop pages, dealt out among the hosts.

    Apart from those, each host has `notes` small pages, which `/notes/0` leads to.
    """

    hosts: int
    books: int = 0
    notes: int = 0
    delay: float = 0.0
    port: int = 0

    @property
    def listings(self) -> int:
        return -(-self.books // LINKS_PER_LISTING)

    def url(self, host: int, path: str) -> str:
        return f"http://{address(host % self.hosts)}:{self.port}{path}"

    def page(self, kind: str, number: int) -> str:
        if kind == "notes":
            children = range(4 * number + 1, min(4 * number + 5, self.notes))
            return _links(f"Note {number}", (f"/notes/{n}" for n in [0, *children]))
        if kind == "books":
            # One link is new, so the frontier stays level while it is read and written.
            known = [*range(20), *random.Random(number).choices(range(self.books), k=19)]
            numbers = [*(n % self.books for n in known), number + self.books]
            return _book_template(number % 500) % tuple(map(self._book, numbers))
        if kind == "listings":
            first = number * LINKS_PER_LISTING
            books = range(first, min(first + LINKS_PER_LISTING, self.books))
            return _links(f"Listing {number}", map(self._book, books))
        return _links("Listings", (self.url(n, f"/listings/{n}") for n in range(self.listings)))

    def _book(self, number: int) -> str:
        return self.url(number, f"/books/{number}")

    @contextmanager
    def serving(self, folder: Path) -> Iterator["Farm"]:
        farm = replace(self, port=free_port())
        command = [sys.executable, "-m", __name__, json.dumps(asdict(farm))]
        with (
            scratch(folder / "farm") as home,
            Process(command, home, {"PYTHONPATH": str(ROOT)}) as server,
        ):
            server.wait_until(lambda: is_listening(farm.port))
            yield farm

    def tally(self, *, reset: bool = False) -> Tally:
        connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request("GET", "/reset" if reset else "/tally")
            return Tally(**json.load(connection.getresponse()))
        finally:
            connection.close()


def _links(title: str, links: Iterable[str]) -> str:
    items = "".join(f'<li><a href="{link}">More</a></li>' for link in links)
    return f"<!DOCTYPE html><html><body><h1>{title}</h1><ul>{items}</ul></body></html>"


@cache
def _book_template(number: int) -> str:
    return shop.page(number, ["%s"] * 40)


class Server:
    def __init__(self, farm: Farm) -> None:
        self._farm = farm
        self._tally = Tally()
        self._cpu_at_reset = time.process_time()
        self._busy: Counter[str] = Counter()
        self._listings: set[str] = set()
        self._hosts: set[str] = set()

    def receive(self, transport: asyncio.Transport, path: str) -> None:
        if path in ("/tally", "/reset"):
            self._report(transport, reset=path == "/reset")
            return
        tally, now, host = self._tally, time.monotonic(), transport.get_extra_info("sockname")[0]
        kind, _, number = path[1:].partition("/")
        tally.requests += 1
        tally.first_request_at = tally.first_request_at or now
        if kind == "listings":
            self._listings.add(number)
            tally.pages_since_listing = 0
        elif kind in ("books", "notes"):
            self._hosts.add(host)
            tally.pages += 1
            tally.pages_since_listing += 1
            tally.first_page_at = tally.first_page_at or now
        self._busy[host] += 1
        tally.most_on_one_host = max(tally.most_on_one_host, self._busy[host])
        if kind == "robots.txt":
            message = _message(b"plain", shop.ROBOTS)
        else:
            message = _message(b"html", self._farm.page(kind, int(number or 0)))
        loop = asyncio.get_running_loop()
        loop.call_at(now + self._farm.delay, self._answer, transport, host, message)

    def _answer(self, transport: asyncio.Transport, host: str, message: bytes) -> None:
        self._busy[host] -= 1
        self._tally.last_answer_at = time.monotonic()
        transport.write(message)

    def _report(self, transport: asyncio.Transport, *, reset: bool) -> None:
        tally, cpu = self._tally, time.process_time()
        tally.cpu = cpu - self._cpu_at_reset
        tally.listings, tally.hosts = len(self._listings), len(self._hosts)
        transport.write(_message(b"plain", json.dumps(asdict(tally))))
        if reset:
            self._tally, self._cpu_at_reset = Tally(), cpu


def _message(kind: bytes, text: str) -> bytes:
    body = text.encode()
    return HEAD % (kind, len(body)) + body


class Connection(asyncio.Protocol):
    def __init__(self, server: Server) -> None:
        self._server = server
        self._unread = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def data_received(self, data: bytes) -> None:
        *heads, self._unread = (self._unread + data).split(b"\r\n\r\n")
        for head in heads:
            self._server.receive(self._transport, head.split(b" ", 2)[1].decode())


async def serve(farm: Farm) -> None:
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    listener = socket.socket()
    # Every address of the loopback device, and no other device.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
    listener.bind(("", farm.port))
    server, loop = Server(farm), asyncio.get_running_loop()
    listening = await loop.create_server(lambda: Connection(server), sock=listener, backlog=4096)
    await listening.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(Farm(**json.loads(sys.argv[1]))))
