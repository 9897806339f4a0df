"""The interface of a session, which is a way of fetching: one `Call` in, one `Reply` out."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import Any

import attrs

from crawlkit.model.large_values import meta_of
from crawlkit.model.request import RequestSpec
from crawlkit.model.settings import Settings
from crawlkit.web.cookies import Jar
from crawlkit.web.headers import RawHeaders
from crawlkit.web.record import Record
from crawlkit.web.urls import Url

# Takes the next page's request, and whether the page that leads to it was public.
Admit = Callable[[RequestSpec, bool], Awaitable[None]]
# Takes a response's status and headers.
HeaderCheck = Callable[[int, RawHeaders], None]
# Takes a number of bytes.
ByteCounter = Callable[[int], Awaitable[None]]


async def admit_all(spec: RequestSpec, public: bool) -> None:
    """Allows every page at once."""


@attrs.frozen
class Call:
    """One request, ready to send."""

    spec: RequestSpec = attrs.field(repr=False)
    url: Url = attrs.field(repr=False)
    # Complete with User-Agent, Referer, Cookie and Authorization, each name in the letter case in
    # which it is to be sent. The session adds what belongs to the connection: Host,
    # Content-Length, Accept-Encoding and the proxy's password.
    headers: RawHeaders = attrs.field(repr=False)
    proxy: str = attrs.field(repr=False)
    # Whether a host may be reached at a private address. If not, raise Drop("private address").
    may_be_private: Callable[[str], bool]
    # For sessions that keep cookies or local storage of their own, as a browser does. The caller
    # reads a reply's Set-Cookie headers itself.
    jar: Jar
    # The call repeats a GET that once worked, with no meta, only to see whether the host is up.
    probe: bool = False
    # For sessions that reach other URLs by themselves: the proxy that the settings give a URL.
    proxy_for: Callable[[Url], str] = lambda url: ""
    # Await this before going on to another page. It raises Drop if scope or robots.txt forbid the
    # page, and waits until its host's pace allows a request.
    admit: Admit = admit_all
    # Call this when the final headers have come, before reading the body. It raises Drop if the
    # body is not wanted, as when a link turns out to be a video.
    check_headers: HeaderCheck | None = None
    # Await this with the size of each decompressed piece of the body that is kept in memory. It
    # waits while the crawl holds too many bytes.
    count_bytes: ByteCounter | None = None

    @property
    def meta(self) -> dict[str, Any]:
        """A copy of the request's meta."""
        return meta_of(self.spec)

    def header(self, name: bytes) -> bytes | None:
        """The value of the header with this lower-case name, however the request spells it."""
        for key, value in self.headers:
            if key.lower() == name:
                return value
        return None


class CapturedResponse(Record, frozen=True):
    """The answer to one XHR or fetch request of a page's script."""

    url: str
    method: str
    status: int
    headers: RawHeaders  # Names in lower case, and no Set-Cookie.
    body: bytes  # Decompressed.


@attrs.frozen
class Reply:
    """One response, as a session received it."""

    status: int
    headers: RawHeaders  # Names in lower case.
    body: bytes  # Decompressed, and whole unless `truncated`.
    public: bool  # It came from a public address, or through a proxy.
    url: str = ""  # Where the session ended up, if it navigated by itself.
    # The body ended early, which only the `allow_truncated` setting permits.
    truncated: bool = False
    # The responses to a page's own scripts, if the session was asked to capture them.
    captured: tuple[CapturedResponse, ...] = ()
    # These three are for archives, and are empty where the session does not know them.
    http_version: str = ""  # Such as "HTTP/1.1" or "HTTP/2".
    reason: str = ""  # The status line's phrase, such as "OK".
    peer_address: str = ""  # The server's IP address. Empty through a proxy.
    # The body as it was sent, if that was exactly one whole gzip stream. A job can store this,
    # rather than compress `body` again.
    gzipped_body: bytes = attrs.field(default=b"", repr=False)
    # Why the session could not use this response, as when a web page comes in place of a file. The
    # request fails with this cause, unless `is_logged_out` recognises the response.
    rejection: str = ""


class Session(ABC):
    """Subclass this to fetch another way. Redirects, retries and the deadline are the caller's."""

    # Seconds for a whole exchange, in place of the `timeout` setting.
    timeout: float | None = None
    # The name of the session whose cookies this one shares; "" is the default session.
    shares_cookies_with: str | None = None
    # If not, robots.txt is fetched for it by plain HTTP.
    fetches_robots = True
    # Whether it runs scripts, so that `#/route` and `#!/route` name different pages.
    has_fragment_routes = False

    async def open(self, settings: Settings) -> None:  # noqa: B027
        """Called before the first exchange."""

    @abstractmethod
    async def exchange(self, call: Call) -> Reply:
        """Sends the request and returns its response. Raises FetchError if there is none."""

    async def close(self) -> None:  # noqa: B027
        """Called once the crawl has stopped."""
