"""Names to addresses, and which addresses are private."""

import ipaddress
import socket
from collections import OrderedDict
from functools import lru_cache

import trio

from crawlkit.model.errors import FetchError
from crawlkit.net.streams import describe

DNS_SECONDS = 60.0
_CACHED_NAMES = 4096
_DNS_THREADS = 32
_NO_SUCH_NAME = (socket.EAI_NONAME, getattr(socket, "EAI_NODATA", socket.EAI_NONAME))

_GLOBAL_UNICAST = ipaddress.IPv6Network("2000::/3")
_NAT64 = ipaddress.IPv6Network("64:ff9b::/96")
_PROTOCOL_ASSIGNMENTS = ipaddress.IPv4Network("192.0.0.0/24")  # Older Pythons call most global.


@lru_cache(4096)
def is_public(address: str) -> bool:
    """Whether an IP address lies on the open internet. An IPv4 address inside IPv6 is unwrapped."""
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        inner = ip.ipv4_mapped or ip.sixtofour
        if ip in _NAT64:
            inner = ipaddress.IPv4Address(ip.packed[-4:])
        if inner is None:
            return ip in _GLOBAL_UNICAST and ip.is_global
        ip = inner
    return ip.is_global and not ip.is_multicast and ip not in _PROTOCOL_ASSIGNMENTS


@lru_cache(4096)
def known_addresses(hostname: str) -> tuple[str, ...]:
    """The addresses of a host that needs no look-up: a literal, or localhost (RFC 6761)."""
    if f".{hostname.rstrip('.')}".endswith(".localhost"):
        return ("127.0.0.1", "::1")
    try:
        return (str(ipaddress.ip_address(hostname.strip("[]"))),)
    except ValueError:
        return ()


class Resolver:
    """Looks names up and remembers them. `trio.socket.set_custom_hostname_resolver` is honoured."""

    def __init__(self) -> None:
        self._answers: OrderedDict[str, tuple[float, tuple[str, ...]]] = OrderedDict()
        # A look-up that hangs keeps its thread, and must not take those that commits need.
        self._threads = trio.CapacityLimiter(_DNS_THREADS)

    async def resolve(self, hostname: str) -> tuple[str, ...]:
        if known := known_addresses(hostname):
            return known
        expires, addresses = self._answers.get(hostname, (0.0, ()))
        if not addresses or expires <= trio.current_time():
            try:
                addresses = await self._look_up(hostname)
            except (OSError, UnicodeError) as error:
                if getattr(error, "errno", socket.EAI_NONAME) not in _NO_SUCH_NAME:
                    raise FetchError(f"cannot look up {hostname}: {describe(error)}") from None
                addresses = ()
            if not addresses:
                raise FetchError(f"no such host: {hostname}")
            self._answers[hostname] = (trio.current_time() + DNS_SECONDS, addresses)
            if len(self._answers) > _CACHED_NAMES:
                self._answers.popitem(last=False)
        return addresses

    async def _look_up(self, hostname: str) -> tuple[str, ...]:
        custom = trio.socket.set_custom_hostname_resolver(None)  # trio has no getter.
        trio.socket.set_custom_hostname_resolver(custom)
        if custom:
            found = await trio.socket.getaddrinfo(hostname, 0, type=socket.SOCK_STREAM)
        else:
            found = await trio.to_thread.run_sync(
                lambda: socket.getaddrinfo(hostname, 0, type=socket.SOCK_STREAM),
                abandon_on_cancel=True,
                limiter=self._threads,
            )
        return tuple(dict.fromkeys(str(entry[4][0]) for entry in found))
