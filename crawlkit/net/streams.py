"""Byte streams over a socket and over TLS.

trio's own streams yield to the scheduler several times for each request. These yield only when they
read or must wait, which is once for most exchanges. They raise OSError.
"""

import errno
import socket
import ssl
from contextlib import suppress
from typing import Protocol

import trio

_READ_SIZE = 65_536


class Stream(Protocol):
    async def send(self, data: bytes) -> None: ...

    async def receive(self) -> bytes:
        """Some bytes, or none at the end. Always gives a deadline its chance."""

    def is_quiet(self) -> bool:
        """Whether the peer has neither closed nor sent anything that is still unread."""

    def close(self) -> None: ...


def describe(error: Exception) -> str:
    """The cause of a network error, in plain words."""
    if isinstance(error, ssl.SSLError):
        return "TLS failed: " + (error.reason or str(error)).replace("_", " ").lower()
    if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
        return "too many open files: lower `concurrent_requests`, or raise `ulimit -n`"
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return text[0].lower() + text[1:]


class SocketStream:
    __slots__ = ("_socket",)

    def __init__(self, connected: socket.socket) -> None:
        self._socket = connected

    async def send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[self._socket.send(rest) :]
            except BlockingIOError:
                await trio.lowlevel.wait_writable(self._socket)

    async def receive(self) -> bytes:
        while True:
            await trio.lowlevel.wait_readable(self._socket)
            try:
                return self._socket.recv(_READ_SIZE)
            except BlockingIOError:
                continue

    def is_quiet(self) -> bool:
        try:
            self._socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def close(self) -> None:
        close_socket(self._socket)


def close_socket(sock: socket.socket) -> None:
    if sock.fileno() >= 0:
        trio.lowlevel.notify_closing(sock)
        with suppress(OSError):
            sock.close()


class TlsStream:
    """TLS over any stream, so also over the TLS that leads to an HTTPS proxy."""

    __slots__ = ("_ended", "_incoming", "_inner", "_outgoing", "_tls")

    def __init__(self, inner: Stream, context: ssl.SSLContext, hostname: str) -> None:
        self._inner = inner
        self._ended = False
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=hostname)

    async def handshake(self) -> str | None:
        """Returns the protocol that the server chose."""
        while True:
            try:
                self._tls.do_handshake()
            except ssl.SSLWantReadError:
                await self._inner.send(self._outgoing.read())
                if not await self._fill():
                    raise OSError("the connection closed during the TLS handshake") from None
            else:
                await self._inner.send(self._outgoing.read())
                return self._tls.selected_alpn_protocol()

    async def send(self, data: bytes) -> None:
        for start in range(0, len(data), _READ_SIZE):
            self._tls.write(data[start : start + _READ_SIZE])
            await self._inner.send(self._outgoing.read())

    async def receive(self) -> bytes:
        # Many servers close without TLS's farewell, so HTTP's framing alone tells what is whole.
        while not (data := self._decrypt()) and not self._ended:
            if self._outgoing.pending:
                await self._inner.send(self._outgoing.read())
            self._ended = not await self._fill()
        return data

    def is_quiet(self) -> bool:
        return not self._ended and not self._incoming.pending and self._inner.is_quiet()

    def close(self) -> None:
        self._inner.close()

    async def _fill(self) -> bool:
        return self._incoming.write(await self._inner.receive()) > 0

    def _decrypt(self) -> bytes:
        records = []
        with suppress(ssl.SSLWantReadError):
            while self._incoming.pending and not self._ended:
                records.append(self._tls.read(_READ_SIZE))  # A whole record, 16 KiB at most.
                self._ended = not records[-1]
        return b"".join(records)
