"""The parser: runs a page's callback, and collects all that it yields into one outcome."""

from collections.abc import AsyncGenerator
from types import TracebackType
from typing import Any

import attrs
import trio

from crawlkit.engine.crawl import Crawl, Working, working
from crawlkit.engine.messages import Fetched, Harvest, put
from crawlkit.model.errors import CrawlkitError, Drop, FetchFailed, HostDown
from crawlkit.model.pages import StoredPage
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.request import NO_CALLBACK, RequestSpec
from crawlkit.model.results import (
    Dropped,
    DropReason,
    LeaseResult,
    Outcome,
    Parsed,
    PermanentFailure,
    PreparedItem,
    TransientFailure,
    WalkPlan,
)
from crawlkit.model.values import fields_of, is_record, pack, unpack
from crawlkit.rules.items import IncompleteItem, prepare_item
from crawlkit.spider.callbacks import check_generator
from crawlkit.spider.idwalk import IdWalk
from crawlkit.spider.request import Request, check_owner
from crawlkit.spider.response import Response

CALLBACK_SECONDS = 600
MAX_OUTPUTS = 500_000
MAX_ITEM_BYTES = 512 * 2**20
# Credits count pages, and a page can give thousands of results. This bounds a commit's memory.
_UNCOMMITTED_RESULTS = 10_000


@attrs.define
class _Yield:
    requests: list[Request] = attrs.Factory(list)
    walks: list[WalkPlan] = attrs.Factory(list)
    # Packed at once, since a callback may change and yield one dict again and again.
    items: list[bytes | dict[str, Any]] = attrs.Factory(list)
    item_bytes: int = 0
    again: RequestSpec | None = None


async def parser(
    crawl: Crawl,
    pages: trio.MemoryReceiveChannel[Fetched],
    harvests: trio.MemorySendChannel[Harvest],
) -> None:
    while True:
        # No name holds the page, so that an idle parser keeps no tree alive.
        await put(harvests, await _parse(crawl, await pages.receive()))


async def _parse(crawl: Crawl, fetched: Fetched) -> Harvest:
    while crawl.traffic.results > _UNCOMMITTED_RESULTS:
        await crawl.store.frontier.changed.wait()
    queued, found = fetched.lease.queued, _Yield()
    time_limit = trio.CancelScope(deadline=trio.current_time() + CALLBACK_SECONDS)
    working.set(Working(queued, queued.public or fetched.public, False, time_limit))
    page, body = crawl.to_store(fetched.response)
    result: LeaseResult | None = None
    try:
        with time_limit:
            response = await crawl.steps.on_response(fetched.response)
            if queued.spec.callback != NO_CALLBACK:
                await _drain(crawl, _call(crawl, queued, response), queued, found)
                _complete_relative_urls(found.requests, response)
            result = await _parsed(crawl, fetched, page, found)
    except Drop as drop:
        result, body = Dropped(DropReason(drop.reason, drop.detail)), None
    except HostDown as error:
        crawl.hook_raised("self.fetch", error)
        result, body = TransientFailure(f"self.fetch: {error}", proxy_fault=True), None
    except FetchFailed as error:
        result, body = TransientFailure(f"self.fetch: {error}", retryable=False), None
    except IncompleteItem as error:
        result = PermanentFailure(str(error), page=page)
    except Exception as error:
        result = crawl.broken(queued, error, page)
    result = result or PermanentFailure(
        f"the callback ran past {CALLBACK_SECONDS // 60} minutes", page=page
    )
    outcome = Outcome(fetched.lease, result, fetched.sent, page.status, fetched.cookies, body)
    if not isinstance(result, Parsed):
        return Harvest(outcome, ())
    crawl.traffic.results += len(found.requests) + len(result.items)
    return Harvest(outcome, found.requests)


def _call(crawl: Crawl, queued: QueuedRequest, response: Response) -> AsyncGenerator[Any, None]:
    name = queued.spec.callback
    callback = getattr(crawl.spider, name, None)
    if callback is None:
        raise CrawlkitError(f"The spider has no method {name!r}, which is this request's callback.")
    check_generator(name, callback)
    generator: AsyncGenerator[Any, None] = callback(response)
    return generator


async def _drain(
    crawl: Crawl, generator: AsyncGenerator[Any, None], queued: QueuedRequest, found: _Yield
) -> None:
    """It awaits nothing between yields, where the callback may have a cancel scope open."""
    requests, spider, room = found.requests, crawl.spider, MAX_OUTPUTS
    try:
        async for value in generator:
            room -= 1
            if type(value) is Request and value._owner is spider and not value._task and room >= 0:
                requests.append(value)
                continue
            try:
                if room < 0:
                    raise ValueError(f"The callback yielded more than {MAX_OUTPUTS:,} results.")
                _take(crawl, value, queued, found)
            except (TypeError, ValueError) as error:
                raise error.with_traceback(at_the_yield(generator)) from None
    finally:
        await generator.aclose()


def _complete_relative_urls(requests: list[Request], response: Response) -> None:
    """`Request(href)` can only mean a link on this page, and dropping it would lose pages."""
    for n, request in enumerate(requests):
        if not request._fingerprint and request.url not in ("", str(None)):
            requests[n] = request.replace(url=response.urljoin(request.url))


def at_the_yield(generator: Any) -> TracebackType | None:
    """A traceback that points at the line on which the generator has stopped."""
    frame = getattr(generator, "ag_frame", None)
    return TracebackType(None, frame, frame.f_lasti, frame.f_lineno) if frame else None


def _take(crawl: Crawl, value: object, queued: QueuedRequest, found: _Yield) -> None:
    if isinstance(value, Request):
        check_owner(value, crawl.spider)
        if (
            value._task == queued.id
            and value._fingerprint == crawl.steps.request(queued.spec).fingerprint
        ):
            found.again = value._spec
        else:
            found.requests.append(value)
    elif isinstance(value, IdWalk):
        found.walks.append(value.plan)
    elif is_record(value):
        try:
            packed = pack(value, "item")
        except TypeError:
            if not crawl.steps.for_items:
                raise
            found.items.append(fields_of(value))  # A step may yet make it storable.
            return
        found.items.append(packed)
        found.item_bytes += len(packed)
        if found.item_bytes > MAX_ITEM_BYTES:
            raise ValueError(f"One page's items came to more than {MAX_ITEM_BYTES >> 20} MiB.")
    elif value is not None:
        hint = " Yield its members one by one." if isinstance(value, list | tuple) else ""
        raise TypeError(
            f"A callback yields dicts and requests, not a {type(value).__name__}.{hint}"
        )


async def _parsed(crawl: Crawl, fetched: Fetched, page: StoredPage, found: _Yield) -> Parsed:
    items: list[PreparedItem] = []
    dropped: list[str] = []
    for yielded in found.items:
        item, data = (unpack(yielded), yielded) if isinstance(yielded, bytes) else (yielded, None)
        if crawl.steps.for_items:
            try:
                item, data = await crawl.steps.on_item(item, fetched.response), None
            except Drop as drop:
                dropped.append(drop.reason)
                continue
        items.append(prepare_item(item, data, crawl.settings))
    return Parsed(
        page, fetched.public, fetched.unchanged, items, dropped, (), found.walks, 0, found.again
    )
