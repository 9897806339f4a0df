"""Which proxy a request goes through, and which proxies are cooling down after a failure."""

import ipaddress
import math
import os
import re
from collections import deque
from contextlib import suppress
from functools import lru_cache
from itertools import count
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

import attrs

from crawlkit.model.errors import UsageError
from crawlkit.model.settings import Proxies
from crawlkit.web.cache import BoundedCache
from crawlkit.web.urls import Url, parse_url

FIRST_COOLDOWN = 5.0
LONGEST_COOLDOWN = 600.0
_REMEMBERED_COOLDOWNS = 50_000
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
    """A proxy's URL, in parts."""

    scheme: str
    hostname: str
    port: int
    user: bytes = attrs.field(repr=False)
    password: bytes = attrs.field(repr=False)

    def __str__(self) -> str:
        """Without credentials, so fit for messages."""
        return f"{self.scheme}://{self.hostname}:{self.port}"

    @property
    def url(self) -> str:
        """With any credentials, percent-encoded."""
        if not self.user and not self.password:
            return str(self)
        userinfo = f"{quote(self.user, safe='')}:{quote(self.password, safe='')}"
        return str(self).replace("://", f"://{userinfo}@")


@lru_cache(1024)
def parse_proxy(text: str) -> Proxy:
    """Reads a proxy's URL. A ValueError quotes no part of it, since any may be the password."""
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
    quoted_user, _, quoted_password = (match["userinfo"] or "").partition(":")
    user, password = unquote_to_bytes(quoted_user), unquote_to_bytes(quoted_password)
    if scheme == "socks5" and max(len(user), len(password)) > 255:
        raise ValueError("a SOCKS5 user name or password can have at most 255 bytes")
    return Proxy(scheme, url.hostname, port, user, password)


def check_proxy(text: str) -> str:
    """One proxy's URL, normalised. Raises ValueError, whose message never holds the password."""
    return parse_proxy(text).url


def _environment_variable(name: str) -> str:
    """The lower-case spelling wins, as it does for curl."""
    return os.environ.get(name, os.environ.get(name.upper(), "")).strip()


def _environment_proxy(scheme: str) -> tuple[str, ...]:
    """The environment's proxy for URLs of this scheme, as a list of one or none."""
    for name in (f"{scheme}_proxy", "all_proxy"):
        if value := _environment_variable(name):
            try:
                return (check_proxy(value),)
            except ValueError as error:
                raise UsageError(
                    f"The environment variable {name} (or {name.upper()}) is wrong: {error}. "
                    "Fix it, unset it, or set `proxies`."
                ) from None
    return ()


class _Cooldown(NamedTuple):
    until: float
    seconds: float


class ProxyPool:
    """Rotates through each domain's proxies. A request meant for a proxy never goes direct."""

    def __init__(self, proxies: Proxies | None) -> None:
        """With None, the proxies are the environment's."""
        self._direct_networks: list[ipaddress.IPv4Network | ipaddress.IPv6Network] = []
        # By the URL's scheme, and then by domain.
        self._rotations: dict[str, dict[str, deque[str]]]
        if proxies is None:
            direct = self._read_no_proxy()
            self._rotations = {
                scheme: _rotations({"": _environment_proxy(scheme), **direct})
                for scheme in ("http", "https")
            }
        else:
            self._rotations = dict.fromkeys(("http", "https"), _rotations(proxies))
        self._has_proxies = any(any(table.values()) for table in self._rotations.values())
        # By proxy and host. The host is None if the proxy is dead for every host.
        self._cooldowns: BoundedCache[tuple[str, str | None], _Cooldown] = BoundedCache(
            _REMEMBERED_COOLDOWNS
        )
        self._dead_in_a_row = 0
        self._answer_numbers = count(1)
        self._last_answer: dict[str, int] = {}

    def pick(self, url: Url, now: float, *, prefer_proven: bool = False) -> str:
        """The next proxy that is not cooling down, else the first to recover. "" means direct.

        With `prefer_proven` it is the one that answered last, unless that has failed since. Retries
        and probes ask for that, so that their failure is the site's and not a proxy's.
        """
        rotation = self._rotation_for(url)
        if not rotation:
            return ""
        if prefer_proven:
            proven = [proxy for proxy in rotation if self._is_proven(proxy, url.host)]
            if proven:
                return max(proven, key=self._last_answer.__getitem__)
        for _ in range(len(rotation)):
            proxy = rotation[0]
            rotation.rotate(-1)
            if self._ready_at(proxy, url.host) <= now:
                return proxy
        return min(rotation, key=lambda proxy: self._ready_at(proxy, url.host))

    def has_spare(self, url: Url, now: float) -> bool:
        """Whether any of this URL's proxies is not cooling down, and worth a try."""
        if self._dead_in_a_row >= MAX_DEAD_IN_A_ROW:
            return False
        rotation = self._rotation_for(url) or ()
        return any(self._ready_at(proxy, url.host) <= now for proxy in rotation)

    def cool_down(self, proxy: str, now: float, host: str | None = None) -> None:
        """Sets aside a proxy that is dead, or is banned by one `Url.host`. The time doubles."""
        previous = self._cooldowns.get((proxy, host))
        if previous and previous.until > now:
            return  # Requests that were in flight together report one fault.
        if host is None:
            self._dead_in_a_row += 1
        seconds = min(2 * previous.seconds, LONGEST_COOLDOWN) if previous else FIRST_COOLDOWN
        self._cooldowns.put((proxy, host), _Cooldown(now + seconds, seconds))

    def worked(self, proxy: str, host: str) -> None:
        """Notes that the host answered through this proxy, which clears its failures."""
        self._cooldowns.pop((proxy, None))
        self._cooldowns.pop((proxy, host))
        self._dead_in_a_row = 0
        self._last_answer[proxy] = next(self._answer_numbers)

    def _is_proven(self, proxy: str, host: str) -> bool:
        return proxy in self._last_answer and not self._cooldowns_of(proxy, host)

    def _ready_at(self, proxy: str, host: str) -> float:
        cooldowns = self._cooldowns_of(proxy, host)
        return max((cooldown.until for cooldown in cooldowns), default=-math.inf)

    def _cooldowns_of(self, proxy: str, host: str) -> list[_Cooldown]:
        """The proxy's cooldowns since it last worked, whether or not they have ended."""
        found = (self._cooldowns.get((proxy, None)), self._cooldowns.get((proxy, host)))
        return [cooldown for cooldown in found if cooldown]

    def _rotation_for(self, url: Url) -> deque[str] | None:
        """The proxies of the longest domain that covers the URL."""
        if not self._has_proxies or self._in_direct_network(url.hostname):
            return None
        table = self._rotations[url.scheme]
        name = url.hostname.rstrip(".")
        while name:
            for key in (f"{name}:{url.port}", name):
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
        """Notes the networks in `no_proxy`, and returns its names as domains with no proxy."""
        names: dict[str, tuple[str, ...]] = {}
        for entry in _environment_variable("no_proxy").replace(",", " ").split():
            try:
                self._direct_networks.append(ipaddress.ip_network(entry, strict=False))
            except ValueError:
                if entry == "*" or entry.strip("*."):
                    names[entry] = ()
        return names


def _rotations(proxies: Proxies) -> dict[str, deque[str]]:
    """Each domain's proxies. "*.example.com" is the same as "example.com", and "*" as ""."""
    return {domain.lower().strip("*."): deque(urls) for domain, urls in proxies.items()}
