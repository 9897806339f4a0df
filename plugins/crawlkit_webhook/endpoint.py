"""The receiving end of a webhook, and one attempt to post to it."""

import time
from collections.abc import Mapping
from urllib.parse import unquote_to_bytes

import trio

from crawlkit import CrawlkitError, FetchError
from crawlkit.extend import Unreachable
from crawlkit.extend.sessions import (
    Call,
    HttpSession,
    Jar,
    ProxyPool,
    RawHeaders,
    Reply,
    RequestSpec,
    Settings,
    Url,
    basic_authorization,
    retry_after,
)

# Beside 5xx: a timeout, a repeat of a post that is still being handled, and a rate limit.
_TRY_AGAIN = (408, 409, 429)


class Endpoint:
    """Posts with the crawl's `ca_file` and `timeout`, and through the environment's proxies.

    The spider's own proxies, headers, cookies and logins are for the sites that it crawls, so none
    of them is used here.
    """

    def __init__(self, url: Url, headers: Mapping[str, str]) -> None:
        self.name = url.origin  # For messages. A webhook's path is often its password.
        self.not_before = float("-inf")  # On trio's clock: when the latest Retry-After ends.
        self._url = url
        self._session = HttpSession()
        fields = {"User-Agent": Settings().user_agent, "Content-Type": "application/json"}
        if url.userinfo:
            fields["Authorization"] = basic_authorization(unquote_to_bytes(url.userinfo)).decode()
        by_name = {name.lower(): (name, value) for name, value in {**fields, **headers}.items()}
        self._headers = [(name.encode(), value.encode()) for name, value in by_name.values()]

    async def open(self, crawl: Settings) -> None:
        self._timeout = crawl.timeout
        self._proxies = ProxyPool(None)
        await self._session.open(Settings(ca_file=crawl.ca_file, timeout=crawl.timeout))

    async def close(self) -> None:
        await self._session.close()

    async def post(self, body: bytes, idempotency_key: str) -> None:
        """Raises Unreachable if a later attempt may work, and otherwise CrawlkitError."""
        headers = [*self._headers, (b"Idempotency-Key", idempotency_key.encode())]
        try:
            reply = await self._exchange(body, headers)
        except FetchError as error:
            if error.retryable:
                raise Unreachable(str(error)) from None
            raise CrawlkitError(f"Cannot post to {self.name}: {error}. No item is lost.") from None
        if reply.status >= 500 or reply.status in _TRY_AGAIN:
            seconds = retry_after(reply.headers, time.time())
            self.not_before = trio.current_time() + seconds
            raise Unreachable(f"it answered {reply.status}", retry_after=seconds)
        if reply.status >= 300:
            raise CrawlkitError(
                f"{self.name} answered {reply.status}. Check the URL, headers and batch_size,"
                " and run the command again. No item is lost."
            )

    async def _exchange(self, body: bytes, headers: RawHeaders) -> Reply:
        call = Call(
            spec=RequestSpec(self._url.text, method="POST", body=body),
            url=self._url,
            headers=headers,
            proxy=self._proxies.pick(self._url, time.time()),
            may_be_private=lambda hostname: True,  # The user chose this URL.
            jar=Jar(),
        )
        with trio.move_on_after(self._timeout):
            return await self._session.exchange(call)
        raise FetchError(f"no answer within {self._timeout:g} s")
