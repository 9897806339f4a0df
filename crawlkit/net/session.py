"""A way of fetching: one request in, one response out."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import Any

import attrs

from crawlkit.model.request import RequestSpec
from crawlkit.model.settings import Settings
from crawlkit.model.values import unpack
from crawlkit.web.cookies import Jar
from crawlkit.web.headers import RawHeaders
from crawlkit.web.urls import Url

Admit = Callable[[RequestSpec, bool], Awaitable[None]]


async def admit_all(spec: RequestSpec, public: bool) -> None:
    pass


@attrs.frozen
class Call:
    """One request, ready to send."""

    spec: RequestSpec = attrs.field(repr=False)
    url: Url = attrs.field(repr=False)
    # Complete with User-Agent, Referer, Cookie and Authorization. The session adds what belongs
    # to the connection: Host, Content-Length, Accept-Encoding and the proxy's password.
    headers: RawHeaders = attrs.field(repr=False)
    proxy: str = attrs.field(repr=False)
    # Whether a host may be reached at a private address. If not, raise Drop("private address").
    may_be_private: Callable[[str], bool]
    # The caller reads Set-Cookie itself. This is for sessions that have cookies of their own.
    jar: Jar
    # It repeats a GET that once worked, with no meta, only to see whether the host is up.
    probe: bool = False
    # For sessions that reach other URLs by themselves: the proxy that the settings give one.
    proxy_for: Callable[[Url], str] = lambda url: ""
    # Await this before going on to another page, saying whether the last was public. It raises
    # Drop if scope or robots.txt forbid the page, and waits for its host's turn.
    admit: Admit = admit_all

    @property
    def meta(self) -> dict[str, Any]:
        return dict(unpack(self.spec.meta)) if self.spec.meta else {}


@attrs.frozen
class Reply:
    status: int
    headers: RawHeaders  # Names in lower case.
    body: bytes  # Whole, and decompressed.
    public: bool  # It came from a public address, or through a proxy.
    url: str = ""  # Where the session ended up, if it navigated by itself.


class Session(ABC):
    """Subclass this to fetch another way. Redirects, retries and the deadline are the caller's."""

    # Seconds for a whole exchange, in place of the `timeout` setting.
    timeout: float | None = None
    # The name of the session whose cookies this one shares; "" is the default session.
    shares_cookies_with: str | None = None
    # If not, robots.txt is fetched for it by plain HTTP.
    fetches_robots = True

    async def open(self, settings: Settings) -> None:  # noqa: B027
        """Called before the first exchange."""

    @abstractmethod
    async def exchange(self, call: Call) -> Reply:
        """Raises FetchError if there is no whole answer."""

    async def close(self) -> None:  # noqa: B027
        """Called once the crawl has stopped."""
