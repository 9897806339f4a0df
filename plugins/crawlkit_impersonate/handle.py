"""A libcurl handle that a trio task drives through curl's non-blocking "multi" interface.

curl_cffi wraps that interface only for asyncio, and a thread for each request would double the CPU
that a page costs. This module is the only one that uses curl_cffi's private bindings.
"""

from collections.abc import Awaitable, Callable
from typing import Any

import trio
from curl_cffi import Curl, CurlInfo, CurlMOpt, CurlOpt
from curl_cffi._wrapper import ffi, lib

# From curl/multi.h.
_POLL_IN, _POLL_OUT, _POLL_REMOVE = 1, 2, 4
_SOCKET_TIMEOUT = -1

_Wait = tuple[Callable[[int], Awaitable[None]], int]


@ffi.callback("int(void *, int, int, void *, void *)")  # type: ignore[untyped-decorator]
def _note_socket(easy: Any, socket: int, events: int, sockets: Any, unused: Any) -> int:
    """curl calls this whenever it changes what it is waiting for on a socket."""
    waiting: dict[int, int] = ffi.from_handle(sockets)
    if events == _POLL_REMOVE:
        waiting.pop(socket, None)
    else:
        waiting[socket] = events
    return 0


class _Buffer(list[bytes]):
    """A list that curl_cffi can write to as if it were a file."""

    write = list.append


class Handle:
    """Carries one transfer at a time, and keeps its connection for the next."""

    def __init__(self) -> None:
        self.curl = Curl()
        self.header_lines = _Buffer()
        self.body_pieces = _Buffer()
        self.result: int | None = None  # A CurlECode, once the transfer has ended.
        self._multi = lib.curl_multi_init()
        self._sockets: dict[int, int] = {}
        self._sockets_pointer = ffi.new_handle(self._sockets)
        self._error_text = ffi.new("char[]", 256)
        self._count = ffi.new("int *")
        self._timeout_ms = ffi.new("long *")
        lib._curl_multi_setopt(self._multi, CurlMOpt.SOCKETFUNCTION, _note_socket)
        lib._curl_multi_setopt(self._multi, CurlMOpt.SOCKETDATA, self._sockets_pointer)

    def set_options(self, options: dict[CurlOpt, Any]) -> None:
        for option, value in options.items():
            self.curl.setopt(option, value)

    def number(self, info: CurlInfo) -> int:
        value = self.curl.getinfo(info)
        return value if isinstance(value, int) else 0

    def peer_address(self) -> str:
        """The address of the server or proxy, if one was reached."""
        value = self.curl.getinfo(CurlInfo.PRIMARY_IP)
        return value.decode() if isinstance(value, bytes) else ""

    def error_text(self) -> str:
        """Why the transfer failed, in curl's words."""
        text = ffi.string(self._error_text) or ffi.string(lib.curl_easy_strerror(self.result))
        return str(text.decode(errors="replace").strip())

    def start(self) -> None:
        """Begins a transfer with the options that have been set."""
        self.result = None
        self.header_lines.clear()
        self.body_pieces.clear()
        self.curl.setopt(CurlOpt.HEADERDATA, self.header_lines)
        self.curl.setopt(CurlOpt.WRITEDATA, self.body_pieces)
        lib._curl_easy_setopt(self.curl._curl, CurlOpt.ERRORBUFFER, self._error_text)
        lib.curl_multi_add_handle(self._multi, self.curl._curl)
        self._act_on(_SOCKET_TIMEOUT)

    async def advance(self) -> None:
        """Waits until curl can do more, and lets it. That may add to the buffers, or end it."""
        lib.curl_multi_timeout(self._multi, self._timeout_ms)
        timer = trio.CancelScope()
        if self._timeout_ms[0] >= 0:
            timer.relative_deadline = self._timeout_ms[0] / 1000
        socket = _SOCKET_TIMEOUT
        with timer:
            socket = await _first_ready(self._waits())
        self._act_on(socket)

    def close(self) -> None:
        """Abandons any transfer, and closes the connection."""
        lib.curl_multi_remove_handle(self._multi, self.curl._curl)
        lib.curl_multi_cleanup(self._multi)
        self.curl.close()

    def _waits(self) -> list[_Wait]:
        waits: list[_Wait] = []
        for socket, events in self._sockets.items():
            if events & _POLL_IN:
                waits.append((trio.lowlevel.wait_readable, socket))
            if events & _POLL_OUT:
                waits.append((trio.lowlevel.wait_writable, socket))
        return waits

    def _act_on(self, socket: int) -> None:
        # With no events named, curl tests the socket itself.
        lib.curl_multi_socket_action(self._multi, socket, 0, self._count)
        message = lib.curl_multi_info_read(self._multi, self._count)
        if message != ffi.NULL:
            self.result = message.data.result
            lib.curl_multi_remove_handle(self._multi, self.curl._curl)
            self.curl.clean_handles_and_buffers(clear_resolve=False)


async def _first_ready(waits: list[_Wait]) -> int:
    """The socket whose wait ends first. There are several only while connecting or uploading."""
    if len(waits) == 1:
        wait, socket = waits[0]
        await wait(socket)
        return socket
    ready: list[int] = []

    async def watch(wait: Callable[[int], Awaitable[None]], socket: int) -> None:
        await wait(socket)
        ready.append(socket)
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        for wait, socket in waits:
            nursery.start_soon(watch, wait, socket)
        await trio.sleep_forever()
    return ready[0]
