"""A step that gives each item its files' paths, and an actor that asks for those files."""

import os
from pathlib import Path
from typing import Any

import trio

from crawlkit import (
    Context,
    CrawlkitError,
    Event,
    ItemEmitted,
    LinkDropped,
    Plugin,
    Request,
    Response,
    SessionManager,
)
from crawlkit.extend import NO_CALLBACK, UsageError, parse_url
from crawlkit_files.names import path_for
from crawlkit_files.session import SOURCE, FileSession

_ANYTHING = {"Accept": "*/*"}
_MAX_WARNINGS = 10


class Files(Plugin):
    """Downloads the URLs in each item's `field`, and lists them with their paths under `into`.

    The downloads have the cookies of the session `cookies_of`.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str] = "files",
        *,
        field: str = "file_urls",
        into: str = "files",
        max_size: int = 64 * 2**30,
        cookies_of: str = "",
    ) -> None:
        if not isinstance(max_size, int) or max_size <= 0:
            raise UsageError(f"Files' max_size must be a number of bytes, not {max_size!r}.")
        self.name = f"Files({field})"
        self._folder = Path(folder).expanduser()
        self._field = field
        self._into = into
        self._max_size = max_size
        self._cookies_of = cookies_of
        self._sid = f"files:{field}"
        self._refused_hosts: set[str] = set()

    def configure_sessions(self, manager: SessionManager) -> None:
        if self._sid in manager.sessions:
            raise UsageError(f"Two Files plugins read the field {self._field!r}. Keep one.")
        manager.add(self._sid, FileSession(self._folder, self._max_size, self._cookies_of))

    async def on_item(self, item: dict[str, Any]) -> dict[str, Any]:
        if self._field not in item:
            return item
        if self._into in item and self._into != self._field:
            raise CrawlkitError(
                f"The item has a field {self._into!r} already. Name another with Files(into=...)."
            )
        links = item[self._field] or []
        links = [links] if isinstance(links, str) else links
        if not isinstance(links, list | tuple) or not all(isinstance(x, str | None) for x in links):
            raise CrawlkitError(f"The field {self._field!r} must hold a URL, or a list of URLs.")
        page = self.current_response()
        urls = [page.urljoin(link) for link in links if link and link.strip()]
        return {**item, self._into: [{"url": url, "path": path_for(url)} for url in urls]}

    async def run(self, context: Context) -> None:
        kinds: tuple[type[Event], ...] = (ItemEmitted, LinkDropped)
        async for batch in context.batches(*kinds):
            requests: list[Request] = []
            for event in batch:
                if isinstance(event, ItemEmitted):
                    requests += await self._requests_for(context, event)
                elif isinstance(event, LinkDropped):
                    self._warn_if_ours(context, event)
            if missing := await trio.to_thread.run_sync(self._missing, requests):
                await context.submit(*missing)

    async def _requests_for(self, context: Context, event: ItemEmitted) -> list[Request]:
        urls = [url for url in self._urls_in(event.item) if parse_url(url)]
        source = await context.request_for(event) if urls else None
        # Following from the page sets the Referer, without which many hosts refuse an image.
        make = Response(Request(source.url), source.url, 200, [], b"").follow if source else Request
        return [
            make(url, callback=NO_CALLBACK, sid=self._sid, headers=_ANYTHING, meta={SOURCE: url})
            for url in urls
        ]

    def _urls_in(self, item: dict[str, Any]) -> list[str]:
        # An item from before this plugin was added has only its own field.
        listed = item.get(self._into, item.get(self._field))
        entries = listed if isinstance(listed, list) else [listed]
        if self._into in item:
            entries = [e.get("url") for e in entries if isinstance(e, dict) and "path" in e]
        return [url for url in entries if isinstance(url, str)]

    def _missing(self, requests: list[Request]) -> list[Request]:
        return [r for r in requests if not os.path.exists(self._folder / str(path_for(r.url)))]

    def _warn_if_ours(self, context: Context, event: LinkDropped) -> None:
        url, hosts = parse_url(event.url), self._refused_hosts
        if event.parent or not url or url.host in hosts or len(hosts) >= _MAX_WARNINGS:
            return
        if event.fingerprint == Request(event.url, sid=self._sid).fingerprint:
            hosts.add(url.host)
            context.log.warning(f"{self.name} skips a file on {url.host}: {event.detail}")
