"""Looking up host names, and telling public addresses from private ones."""

import ipaddress
import socket
from collections import deque
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import trio

from crawlkit.model.errors import Drop, FetchError
from crawlkit.net.errors import NetworkDown, describe
from crawlkit.web.cache import BoundedCache

DNS_SECONDS = 60.0
_CACHED_NAMES = 4096
_DNS_THREADS = 32
# After a failed look-up, this many names that have resolved before are looked up again, as a
# control. If they fail too, DNS itself is down.
_CONTROL_NAMES = 2
_CONTROL_SECONDS = 10.0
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


def public_only(hostname: str, addresses: tuple[str, ...]) -> tuple[str, ...]:
    """A host's addresses without the private ones. Raises Drop if it has only those."""
    public = tuple(filter(is_public, addresses))
    if addresses and not public:
        where = hostname if hostname == addresses[0] else f"{hostname} ({addresses[0]})"
        raise Drop("private address", f"{where} is not named in `allowed_domains`")
    return public


class _CachedAddresses(NamedTuple):
    addresses: tuple[str, ...]
    expires: float


class Resolver:
    """Looks names up and remembers them. `trio.socket.set_custom_hostname_resolver` is honoured."""

    def __init__(self) -> None:
        self._cache: BoundedCache[str, _CachedAddresses] = BoundedCache(_CACHED_NAMES)
        # A look-up that hangs keeps its thread, and must not take those that commits need.
        self._threads = trio.CapacityLimiter(_DNS_THREADS)
        # One more than is needed, since the name that has just failed may be among them.
        self._resolved_names: deque[str] = deque(maxlen=_CONTROL_NAMES + 1)
        self._control_lock = trio.Lock()
        self._control_count = 0
        self._control_failed = False

    async def resolve(self, hostname: str) -> tuple[str, ...]:
        """The host's addresses. Raises FetchError, which is NetworkDown if all look-ups fail."""
        if known := known_addresses(hostname):
            return known
        cached = self._cache.get(hostname)
        if cached and cached.expires > trio.current_time():
            return cached.addresses
        try:
            addresses = await self._look_up(hostname)
        except OSError as error:
            raise await self._explain(hostname, error) from None
        except UnicodeError:  # A label is empty or too long.
            addresses = ()
        if not addresses:
            raise FetchError(f"no such host: {hostname}")
        self._cache.put(hostname, _CachedAddresses(addresses, trio.current_time() + DNS_SECONDS))
        if hostname not in self._resolved_names:
            self._resolved_names.appendleft(hostname)
        return addresses

    async def _explain(self, hostname: str, error: OSError) -> FetchError:
        """The error for a failed look-up, which says whether the fault is the host's or ours.

        The code alone cannot tell: one broken domain gives EAI_AGAIN too, and an offline Mac gives
        EAI_NONAME. So the test is whether names that have resolved still do.
        """
        controls = [name for name in self._resolved_names if name != hostname][:_CONTROL_NAMES]
        if controls:
            dns_is_down = await self._all_fail(controls)
        else:
            dns_is_down = error.errno == socket.EAI_AGAIN
        cause = f"cannot look up {hostname}: {describe(error)}"
        if dns_is_down:
            return NetworkDown(cause)
        return FetchError(f"no such host: {hostname}" if error.errno in _NO_SUCH_NAME else cause)

    async def _all_fail(self, names: list[str]) -> bool:
        """Whether none of these names resolves now. Callers that come together share one check."""
        count_on_arrival = self._control_count
        async with self._control_lock:
            if self._control_count == count_on_arrival:
                self._control_failed = not await self._any_resolves(names)
                self._control_count += 1
            return self._control_failed

    async def _any_resolves(self, names: list[str]) -> bool:
        for name in names:
            with trio.move_on_after(_CONTROL_SECONDS), suppress(OSError):
                if await self._look_up(name):
                    return True
        return False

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
