"""Opening a TCP connection to one of a host's addresses.

`trio.open_tcp_stream` would look the name up again, and so might connect to an address that was
never checked against the private-address rule.
"""

import errno
import os
import socket
from itertools import chain, zip_longest

import trio

from crawlkit.net.errors import NetworkDown, describe
from crawlkit.net.streams import SocketStream, Stream, close_socket

MAX_ADDRESSES = 8
# How long one address is tried alone, before the next is tried beside it (RFC 8305).
_HEAD_START_SECONDS = 0.25
_NO_LOCAL_ROUTE = (errno.ENETUNREACH, errno.ENETDOWN)


async def dial_first(addresses: tuple[str, ...], port: int) -> tuple[Stream, str]:
    """A stream to whichever address answers first, and that address.

    Raises OSError, or NetworkDown.
    """
    if len(addresses) == 1:
        return await _dial(addresses[0], port), addresses[0]
    connected: list[tuple[Stream, str]] = []
    errors: list[OSError | NetworkDown] = []

    async def attempt(address: str, failed: trio.Event) -> None:
        try:
            connected.append((await _dial(address, port), address))
            nursery.cancel_scope.cancel()
        except (OSError, NetworkDown) as error:
            errors.append(error)
            failed.set()

    try:
        async with trio.open_nursery() as nursery:
            for address in _alternate_families(addresses)[:MAX_ADDRESSES]:
                failed = trio.Event()
                nursery.start_soon(attempt, address, failed)
                with trio.move_on_after(_HEAD_START_SECONDS):
                    await failed.wait()
        if connected:
            return connected.pop(0)
    finally:
        for unused, _ in connected:
            unused.close()
    raise _most_informative(errors)


def _alternate_families(addresses: tuple[str, ...]) -> list[str]:
    """The addresses with IPv6 and IPv4 in turn, beginning with the first one's family."""
    families: dict[bool, list[str]] = {}
    for address in addresses:
        families.setdefault(_is_ipv6(address), []).append(address)
    return [address for address in chain(*zip_longest(*families.values())) if address]


def _most_informative(errors: list[OSError | NetworkDown]) -> Exception:
    """Prefers a refusal, or a network that is down, to "this machine has no IPv6"."""
    for kind in (ConnectionError, NetworkDown):
        for error in errors:
            if isinstance(error, kind):
                return error
    return errors[0]


def _is_ipv6(address: str) -> bool:
    return ":" in address


async def _dial(address: str, port: int) -> Stream:
    sock = socket.socket(socket.AF_INET6 if _is_ipv6(address) else socket.AF_INET)
    try:
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        _begin_connecting(sock, address, port)
        await trio.lowlevel.wait_writable(sock)
        if code := sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            raise OSError(code, os.strerror(code))
    except BaseException:
        close_socket(sock)
        raise
    return SocketStream(sock)


def _begin_connecting(sock: socket.socket, address: str, port: int) -> None:
    try:
        sock.connect((address, port))
    except BlockingIOError:
        pass
    except OSError as error:
        # An immediate failure comes from our own routing table, before any packet is sent. Many
        # working machines have no route for IPv6, so only IPv4 shows that the network is down.
        if error.errno in _NO_LOCAL_ROUTE and not _is_ipv6(address):
            raise NetworkDown(f"this machine is offline: {describe(error)}") from None
        raise
