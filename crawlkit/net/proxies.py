"""Which proxy a request goes through, and which proxies are resting."""

import ipaddress
import os
import re
from collections import OrderedDict, deque
from contextlib import suppress
from functools import lru_cache
from itertools import count
from urllib.parse import quote, unquote_to_bytes

import attrs

from crawlkit.model.errors import UsageError
from crawlkit.model.settings import Proxies
from crawlkit.web.urls import Url, parse_url

FIRST_REST = 5.0
LONGEST_REST = 600.0
_REMEMBERED_RESTS = 50_000
# After so many dead proxies in a row, the fault is likely the provider's or this machine's.
MAX_DEAD_IN_A_ROW = 40

_DEFAULT_PORTS = {"http": 80, "https": 443, "socks5": 1080}
_ALIASES = {"socks": "socks5", "socks5h": "socks5"}  # The proxy always resolves the name.
_PROXY = re.compile(
    r"(?:(?P<scheme>[a-zA-Z0-9]+)://)?(?:(?P<userinfo>.*)@)?"
    r"(?P<hostname>\[[^\]]*\]|[^:/?#\s]+)(?::(?P<port>[0-9]{1,5}))?/?"
)


@attrs.frozen
class Proxy:
    scheme: str
    hostname: str
    port: int
    user: bytes = attrs.field(repr=False)
    password: bytes = attrs.field(repr=False)

    def __str__(self) -> str:
        """Without credentials, so fit for messages."""
        return f"{self.scheme}://{self.hostname}:{self.port}"


@lru_cache(1024)
def parse_proxy(text: str) -> Proxy:
    """Raises ValueError. No part of a bad URL is quoted, since any part may be the password."""
    match = _PROXY.fullmatch(text.strip())
    url = match and parse_url(f"http://{match['hostname']}/")
    if not match or not url:
        raise ValueError("a proxy is written http://HOST:PORT or http://USER:PASSWORD@HOST:PORT")
    scheme = (match["scheme"] or "http").lower()
    scheme = _ALIASES.get(scheme, scheme)
    if scheme not in _DEFAULT_PORTS:
        raise ValueError("a proxy's URL must start with http://, https:// or socks5://")
    port = int(match["port"] or _DEFAULT_PORTS[scheme])
    if not 0 < port < 2**16:
        raise ValueError("a proxy's port must be from 1 to 65535")
    user, password = map(unquote_to_bytes, (match["userinfo"] or "").partition(":")[::2])
    if scheme == "socks5" and max(len(user), len(password)) > 255:
        raise ValueError("a SOCKS5 user name or password can have at most 255 bytes")
    return Proxy(scheme, url.hostname, port, user, password)


def check_proxy(text: str) -> str:
    """One proxy's URL, normalised. Raises ValueError, whose message never holds the password."""
    proxy = parse_proxy(text)
    if not proxy.user and not proxy.password:
        return str(proxy)
    userinfo = f"{quote(proxy.user, safe='')}:{quote(proxy.password, safe='')}"
    return str(proxy).replace("://", f"://{userinfo}@")


def _variable(name: str) -> str:
    return os.environ.get(name, os.environ.get(name.upper(), "")).strip()


def _environment_proxy(scheme: str) -> tuple[str, ...]:
    for name in (f"{scheme}_proxy", "all_proxy"):
        if value := _variable(name):
            try:
                return (check_proxy(value),)
            except ValueError as error:
                raise UsageError(
                    f"The environment variable {name} (or {name.upper()}) is wrong: {error}. "
                    "Mend it, unset it, or set `proxies`."
                ) from None
    return ()


class ProxyPool:
    """Hands out each domain's proxies in turn. A request meant for a proxy never goes direct."""

    def __init__(self, proxies: Proxies | None) -> None:
        self._direct_networks: list[ipaddress.IPv4Network | ipaddress.IPv6Network] = []
        if proxies is None:
            direct = self._read_no_proxy()
            tables = {s: {"": _environment_proxy(s), **direct} for s in ("http", "https")}
            self._turns = {scheme: _rotations(table) for scheme, table in tables.items()}
        else:
            self._turns = dict.fromkeys(("http", "https"), _rotations(proxies))
        self._unused = not any(any(table.values()) for table in self._turns.values())
        # (proxy, host or None) -> (when its rest ends, how long that rest is)
        self._rests: OrderedDict[tuple[str, str | None], tuple[float, float]] = OrderedDict()
        self._dead_in_a_row = 0
        self._answers = count(1)
        self._last_answer: dict[str, int] = {}

    def pick(self, url: Url, now: float, *, surest: bool = False) -> str:
        """The next proxy that is not resting, else the first to recover. "" means direct.

        A retry or a probe takes the `surest` of them, so that its failure is not a proxy's.
        """
        turns = self._turns_for(url)
        if not turns:
            return ""
        if surest and (proven := [p for p in turns if self._is_proven(p, url.host)]):
            return max(proven, key=self._last_answer.__getitem__)
        for _ in range(len(turns)):
            turns.rotate(-1)
            if self._ready_at(turns[-1], url.host) <= now:
                return turns[-1]
        return min(turns, key=lambda proxy: self._ready_at(proxy, url.host))

    def has_spare(self, url: Url, now: float) -> bool:
        """Whether any of this URL's proxies is not resting, and worth a try."""
        if self._dead_in_a_row >= MAX_DEAD_IN_A_ROW:
            return False
        return any(self._ready_at(proxy, url.host) <= now for proxy in self._turns_for(url) or ())

    def rest(self, proxy: str, now: float, host: str | None = None) -> None:
        """The proxy is dead, or is banned by one `Url.host`."""
        until, length = self._rests.get((proxy, host), (now, FIRST_REST / 2))
        if until > now:  # Requests that were in flight together report one fault.
            return
        self._dead_in_a_row += host is None
        length = min(2 * length, LONGEST_REST)
        self._rests[proxy, host] = (now + length, length)
        self._rests.move_to_end((proxy, host))
        if len(self._rests) > _REMEMBERED_RESTS:
            self._rests.popitem(last=False)

    def worked(self, proxy: str, host: str) -> None:
        self._rests.pop((proxy, None), None)
        self._rests.pop((proxy, host), None)
        self._dead_in_a_row, self._last_answer[proxy] = 0, next(self._answers)

    def _is_proven(self, proxy: str, host: str) -> bool:
        return proxy in self._last_answer and self._ready_at(proxy, host) == float("-inf")

    def _ready_at(self, proxy: str, host: str) -> float:
        never_rested = (float("-inf"), 0.0)
        return max(self._rests.get((proxy, whom), never_rested)[0] for whom in (None, host))

    def _turns_for(self, url: Url) -> deque[str] | None:
        if self._unused or self._in_direct_network(url.hostname):
            return None
        table = self._turns[url.scheme]
        name = url.hostname.rstrip(".")
        port = url.host[len(url.hostname) :] or f":{_DEFAULT_PORTS[url.scheme]}"
        while name:
            for key in (name + port, name):
                if key in table:
                    return table[key]
            name = name.partition(".")[2]
        return table.get("")

    def _in_direct_network(self, hostname: str) -> bool:
        if self._direct_networks:
            with suppress(ValueError):
                address = ipaddress.ip_address(hostname.strip("[]"))
                return any(address in network for network in self._direct_networks)
        return False

    def _read_no_proxy(self) -> dict[str, tuple[str, ...]]:
        names: dict[str, tuple[str, ...]] = {}
        for entry in _variable("no_proxy").replace(",", " ").split():
            try:
                self._direct_networks.append(ipaddress.ip_network(entry, strict=False))
            except ValueError:
                if entry == "*" or entry.strip("*."):
                    names[entry] = ()
        return names


def _rotations(proxies: Proxies) -> dict[str, deque[str]]:
    return {domain.lower().strip("*."): deque(urls) for domain, urls in proxies.items()}
