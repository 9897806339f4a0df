"""Byte streams over a socket and over TLS.

trio's own streams yield to the scheduler several times for each request. These yield only when they
read or must wait, which is once for most exchanges. They raise OSError.
"""

import socket
import ssl
import sys
from contextlib import suppress
from typing import Protocol

import trio

_READ_SIZE = 65_536
# A large body is read this many times in a row before other tasks get their turn.
_READS_PER_TURN = 4
_TLS_RECORD_SIZE = 16_384


class Stream(Protocol):
    """A connection's bytes, in both directions."""

    async def send(self, data: bytes) -> None:
        """Sends all of the data."""

    async def receive(self) -> bytes:
        """Some bytes, or none at the end. It can always be cancelled."""

    def is_quiet(self) -> bool:
        """Whether the peer has neither closed nor sent anything that is still unread."""

    def close(self) -> None:
        """Closes at once. A second call does nothing."""


class SocketStream:
    """A stream over a connected, non-blocking socket."""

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
        pieces: list[bytes] = []
        while not pieces:
            await trio.lowlevel.wait_readable(self._socket)
            try:
                pieces.append(self._socket.recv(_READ_SIZE))
                # After a full read there is likely more, and waiting costs more than trying.
                while len(pieces[-1]) == _READ_SIZE and len(pieces) < _READS_PER_TURN:
                    pieces.append(self._socket.recv(_READ_SIZE))
            except BlockingIOError:
                pass
        return b"".join(pieces)

    def is_quiet(self) -> bool:
        try:
            self._socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def close(self) -> None:
        close_socket(self._socket)


def close_socket(sock: socket.socket) -> None:
    """Closes a socket, and wakes any task that waits on it."""
    if sock.fileno() >= 0:
        trio.lowlevel.notify_closing(sock)
        with suppress(OSError):
            sock.close()


class TlsStream:
    """TLS over any stream, so also over the TLS that leads to an HTTPS proxy."""

    __slots__ = ("_ended", "_incoming", "_inner", "_outgoing", "tls")

    def __init__(self, inner: Stream, context: ssl.SSLContext, hostname: str) -> None:
        self._inner = inner
        self._ended = False
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=hostname)

    async def handshake(self) -> None:
        """Completes the handshake, with whatever verification the context asks for."""
        while True:
            try:
                self.tls.do_handshake()
            except ssl.SSLWantReadError:
                await self._inner.send(self._outgoing.read())
                if not await self._fill():
                    raise OSError("the connection closed during the TLS handshake") from None
            else:
                await self._inner.send(self._outgoing.read())
                return

    def verified_chain(self) -> list[bytes]:
        """The DER certificates by which the peer was verified, from its own to the trusted one."""
        if sys.version_info >= (3, 13):
            return self.tls.get_verified_chain()
        # Python 3.11 and 3.12 have the method only on the inner object.
        chain = self.tls._sslobj.get_verified_chain()  # type: ignore[attr-defined]
        return [ssl.PEM_cert_to_DER_cert(certificate.public_bytes()) for certificate in chain]

    async def send(self, data: bytes) -> None:
        for start in range(0, len(data), _READ_SIZE):
            self.tls.write(data[start : start + _READ_SIZE])
            await self._inner.send(self._outgoing.read())

    async def receive(self) -> bytes:
        # Many servers close without TLS's close_notify, so only HTTP's framing tells what is whole.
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
        """Receives more encrypted bytes. False at the end of the stream."""
        return self._incoming.write(await self._inner.receive()) > 0

    def _decrypt(self) -> bytes:
        """The plain text of every whole record that has been received."""
        records = []
        try:
            while self._incoming.pending and not self._ended:
                records.append(self.tls.read(_TLS_RECORD_SIZE))
                self._ended = not records[-1]
        except ssl.SSLWantReadError:
            pass  # The last record has only partly come.
        return b"".join(records)
