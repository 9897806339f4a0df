"""The session that stands in for every other, and answers from the job."""

from contextvars import ContextVar

import trio

from crawlkit.engine.caller import current_caller
from crawlkit.model.errors import Drop
from crawlkit.model.pages import StoredPage
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.request import RequestSpec, fingerprint
from crawlkit.model.schema import Rows
from crawlkit.model.settings import Settings
from crawlkit.net.session import Call, Reply, Session
from crawlkit.replay.archive import Archive, Route
from crawlkit.replay.scratch_tables import ScratchTable
from crawlkit.rules import scope
from crawlkit.rules.statuses import failure_from_status
from crawlkit.spider.plugin import Plugin
from crawlkit.spider.request import Request
from crawlkit.store.codec import Codec
from crawlkit.store.interfaces import JobReader
from crawlkit.web.urls import split_url

NOT_STORED = "not stored"
NEVER_FETCHED = "it was never fetched, or has been forgotten"
UNWANTED = "not replayed"
# A callback that polls a page until it changes would poll its last copy for ever.
MOST_REPEATS = 100

_asked: ContextVar[RequestSpec | None] = ContextVar("asked", default=None)


class AsAsked(Plugin):
    """The first step. Pages are stored under requests as they were before any other step."""

    async def on_request(self, request: Request) -> Request:
        _asked.set(request._spec)
        return request


class StoredPages(Session):
    def __init__(self, store: JobReader, archive: Archive, rows: Rows, settings: Settings) -> None:
        self._store, self._archive, self._settings = store, archive, settings
        self._codec = Codec()
        self._repeats = ScratchTable(rows, "repeats", int)
        self.follows_links = True
        # By the id of the replay's own task: its copy, and a URL that it could not fetch.
        self.served = ScratchTable(rows, "served", int)
        self.lacking = ScratchTable(rows, "lacking", str)

    async def exchange(self, call: Call) -> Reply:
        await trio.lowlevel.checkpoint()
        asked, work = _asked.get(), current_caller.get()
        # If a step fetches something itself, the request that it was given comes after that.
        _asked.set(None)
        if work.queued and work.holds_slot and _is_own(asked, work.queued):
            return await self._page(work.queued)
        return await self._fetch(asked or call.spec, work.queued)

    async def _page(self, queued: QueuedRequest) -> Reply:
        archive = self._archive
        if given := self.served.get(queued.id):
            return await self._reply(archive.copies[given].page)
        route = archive.routes.get(queued.fingerprint)
        if not self.follows_links:
            raise Drop(UNWANTED) if route else Drop(NOT_STORED, NEVER_FETCHED)
        if (
            route
            and route.target
            and not queued.redirect_count
            and route.reason in ("", scope.DUPLICATE)
        ):
            return self._redirect(route)
        if copy := archive.take_copy(queued):
            self._count_repeat(queued, copy.seq)
            reply = await self._reply(copy.page)
            self.served[queued.id] = copy.seq
            return reply
        if route is None:
            raise Drop(UNWANTED) if queued.walk else Drop(NOT_STORED, NEVER_FETCHED)
        if route.missing and route.missing not in self._settings.handle_statuses:
            return Reply(route.missing, [], b"", public=False)
        if route.reason and route.reason != scope.DUPLICATE:
            raise Drop(route.reason, route.detail)
        cause = f"it failed: {route.detail}" if route.detail and not route.reason else NEVER_FETCHED
        # A walk looks further past a failure than past a miss.
        raise LookupError(f"{NOT_STORED}: {cause}") if queued.walk else Drop(NOT_STORED, cause)

    def _redirect(self, route: Route) -> Reply:
        """All its hops in one, so that routes to one page meet as they did."""
        statuses = (302, 307, 303) if route.temporary else (301, 308, 302, 307, 303)
        status = min(statuses, key=self._settings.handle_statuses.__contains__)
        return Reply(status, [(b"location", route.target.encode())], b"", public=False)

    def _count_repeat(self, queued: QueuedRequest, copy: int) -> None:
        if queued.spec.dont_filter:
            self._repeats[copy] = repeats = (self._repeats.get(copy) or 0) + 1
            if repeats > MOST_REPEATS:
                raise Drop(NOT_STORED, f"it was asked for over {MOST_REPEATS} times")

    async def _fetch(self, spec: RequestSpec, queued: QueuedRequest | None) -> Reply:
        page = self._archive.take_fetch(fingerprint(spec))
        if page is None and queued is None:
            # A login may send a time or a nonce, and no item depends on its answer being exact.
            page = self._archive.fetch_like(split_url(spec.url), spec.method)
        try:
            if page is None:
                raise Drop(NOT_STORED, NEVER_FETCHED)
            return await self._reply(page)
        except Drop:
            if queued:
                self.lacking[queued.id] = spec.url
            raise

    async def _reply(self, page: StoredPage) -> Reply:
        if page.status not in self._settings.handle_statuses and failure_from_status(
            page.status, [], 0
        ):
            raise Drop(NOT_STORED, f"only its HTTP {page.status} was")
        compressed = await self._store.page(page.body) if page.body else None
        if compressed is None:
            raise Drop(
                NOT_STORED, "its body has been deleted" if page.body else "keep_pages was off"
            )
        return Reply(page.status, page.headers, self._codec.body(compressed), False, page.url)


def _is_own(asked: RequestSpec | None, queued: QueuedRequest) -> bool:
    return asked is None or asked == queued.current
