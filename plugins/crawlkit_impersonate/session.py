"""The session: checks the address, and lends each exchange a curl handle and a thread."""

import math
from typing import TYPE_CHECKING

import trio

from crawlkit.extend import Call, Connector, Reply, Session, Settings, require

if TYPE_CHECKING:
    from crawlkit_impersonate.transfer import Handle

# A handle keeps its connections, so it is used again only where those would be opened anyway.
_Route = tuple[str, str, tuple[str, ...]]


class ImpersonatingSession(Session):
    """`browser` is one of curl_cffi's targets: "chrome", "firefox", "safari", "chrome131".

    It has the cookies of the session `cookies_of`, or with None its own.
    """

    def __init__(self, browser: str = "chrome", *, cookies_of: str | None = "") -> None:
        require("curl_cffi", extra="impersonate", purpose="ImpersonatingSession")
        from crawlkit_impersonate.transfer import target_for

        self.shares_cookies_with = cookies_of
        self._target = target_for(browser)
        self._idle: list[tuple[_Route, Handle]] = []

    async def open(self, settings: Settings) -> None:
        self._settings = settings
        self._connector = Connector(settings)
        # The crawl limits the exchanges, and one that it gave up on must not hold up the next.
        self._threads = trio.CapacityLimiter(math.inf)

    async def exchange(self, call: Call) -> Reply:
        from crawlkit_impersonate.transfer import Handle, Transfer

        hostname = call.url.hostname
        addresses = await self._connector.addresses(
            hostname, call.may_be_private(hostname), proxied=bool(call.proxy)
        )
        route = (call.url.origin, call.proxy, addresses)
        found = next((entry for entry in reversed(self._idle) if entry[0] == route), None)
        if found:
            self._idle.remove(found)
        handle = found[1] if found else Handle()
        transfer = Transfer(handle, self._target, self._settings, call, addresses)
        try:
            reply = await trio.to_thread.run_sync(
                transfer.perform, abandon_on_cancel=True, limiter=self._threads
            )
        finally:
            transfer.abandoned = True
        self._idle.append((route, handle))
        if len(self._idle) > 2 * self._settings.concurrent_requests:
            self._idle.pop(0)[1].close()
        return reply

    async def close(self) -> None:
        while self._idle:
            self._idle.pop()[1].close()
