"""What the pool and its workers send each other, and the socket that carries it.

Messages are pickled. Both ends are forks of one process, so they trust each other.
"""

import io
import pickle
import socket
import struct
import threading
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, NamedTuple

import trio

from crawlkit.concurrency import Signal
from crawlkit.engine.user_code.calls import PageId
from crawlkit.engine.user_code.errors import (
    RaisedInWorker,
    failure_from,
    original_error,
    rebuild_error,
)
from crawlkit.model.errors import Drop, FetchFailed
from crawlkit.model.request import RequestSpec
from crawlkit.model.results import CallbackResult, PermanentFailure
from crawlkit.rules.items.prepare import IncompleteItem

_LENGTH = struct.Struct("=Q")
_READ_BYTES = 256 * 1024


class SentError(NamedTuple):
    """An exception on its way to the other process."""

    failure: PermanentFailure
    pickled: bytes  # Empty if it cannot be pickled.

    @classmethod
    def of(cls, error: BaseException) -> "SentError":
        try:
            pickled = pickle.dumps(original_error(error))
        except Exception:
            pickled = b""
        return cls(failure_from(error), pickled)

    def copy(self) -> BaseException:
        """The exception itself, or failing that one of its type and message."""
        # Unpickling fails for a class whose `__init__` does not take its own `args`.
        with suppress(Exception):
            error: BaseException = pickle.loads(self.pickled)
            if str(error).startswith(self.failure.error_message):
                return error
        return rebuild_error(self.failure)

    def from_callback(self) -> BaseException:
        """What the parser is to get in place of the error that a callback raised."""
        error = self.copy()
        if isinstance(error, Drop | FetchFailed | IncompleteItem):
            return error  # Each of these gives its page an outcome of its own.
        return RaisedInWorker(self.failure, error)


# From the pool to a worker. `call_id` names one run of a callback.


class RunCallback(NamedTuple):
    call_id: int
    page: PageId
    given: bytes  # A response or a failure, from `dump_for_worker`.


class HostWaits(NamedTuple):
    """How many of a callback's fetches are waiting for a host. While any is, its clock stops."""

    call_id: int
    waits: int


class Answer(NamedTuple):
    query_id: int
    value: Any = None
    error: SentError | None = None


# From a worker to the pool.


class CallbackWaiting(NamedTuple):
    """The callback is awaiting something, so its worker has time for another."""

    call_id: int


class CallbackEnded(NamedTuple):
    call_id: int
    result: CallbackResult | SentError
    skipped: bool  # `too_old()` said yes to it.


class RuntimeCall(NamedTuple):
    """A callback awaits `self.fetch` or `self.seen`, which only the crawling process can do."""

    query_id: int
    call_id: int
    method: str
    spec: RequestSpec
    key: bytes


class CancelQuery(NamedTuple):
    query_id: int


class LogMessage(NamedTuple):
    level: str
    fields: dict[str, Any]


class PauseCrawl(NamedTuple):
    pass


class Channel:
    """One end of a socket pair. The subclasses differ in how they send."""

    def __init__(self, sock: socket.socket) -> None:
        self.socket = sock

    async def messages(self) -> AsyncIterator[Any]:
        """Each message that arrives, until the other end closes."""
        buffer = bytearray()
        while True:
            await trio.lowlevel.wait_readable(self.socket)
            try:
                data = self.socket.recv(_READ_BYTES)
            except BlockingIOError:
                continue
            except ConnectionError:
                return
            if not data:
                return
            buffer += data
            while len(buffer) >= _LENGTH.size:
                end = _LENGTH.size + _LENGTH.unpack_from(buffer)[0]
                if len(buffer) < end:
                    break
                pickled = buffer[_LENGTH.size : end]
                del buffer[:end]
                yield pickle.loads(pickled)


class WorkerChannel(Channel):
    """The worker's end. Sending blocks, so a result has left before the next callback starts."""

    def __init__(self, sock: socket.socket) -> None:
        super().__init__(sock)
        self._lock = threading.Lock()

    def send(self, message: object) -> None:
        """Send from any thread. Raises if the message cannot be pickled."""
        frame = _frame(message)
        with self._lock, suppress(ConnectionError):
            self.socket.sendall(frame)


class PoolChannel(Channel):
    """The pool's end. Sending never blocks, since the worker may be busy with a callback."""

    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        super().__init__(sock)
        self._unsent: deque[memoryview] = deque()
        self._added = Signal()

    def send(self, message: object) -> None:
        """Send what the socket has room for, and leave the rest to `keep_sending`."""
        self._unsent.append(memoryview(_frame(message)))
        self._send_what_fits()
        if self._unsent:
            self._added.fire()

    async def keep_sending(self) -> None:
        while True:
            while not self._unsent:
                await self._added.wait()
            await trio.lowlevel.wait_writable(self.socket)
            self._send_what_fits()

    def _send_what_fits(self) -> None:
        while self._unsent:
            try:
                sent = self.socket.send(self._unsent[0])
            except BlockingIOError:
                return
            except OSError:  # The worker has died, which the reader is about to find.
                self._unsent.clear()
                return
            self._unsent[0] = self._unsent[0][sent:]
            if not self._unsent[0]:
                self._unsent.popleft()


def _frame(message: object) -> bytes:
    pickled = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return _LENGTH.pack(len(pickled)) + pickled


def dump_for_worker(value: object, spider: object) -> bytes:
    """Pickle a value, with only a mark wherever it refers to the spider."""
    file = io.BytesIO()
    _Pickler(file, spider).dump(value)
    return file.getvalue()


def load_in_worker(pickled: bytes, spider: object) -> Any:
    """The value, with this process's spider in place of each mark."""
    return _Unpickler(io.BytesIO(pickled), spider).load()


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, spider: object) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._spider = spider

    def persistent_id(self, value: object) -> str | None:
        return "spider" if value is self._spider else None

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, BaseException):  # Many exceptions do not survive plain pickling.
            return SentError.copy, (SentError.of(value),)
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, spider: object) -> None:
        super().__init__(file)
        self._spider = spider

    def persistent_load(self, mark: object) -> object:
        return self._spider
