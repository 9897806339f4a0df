"""The fetcher: makes one lease's exchange, and tells a page from everything else."""

import attrs
import trio
from msgspec.structs import replace

from crawlkit.engine.client import Exchange
from crawlkit.engine.crawl import Crawl, Working, working
from crawlkit.engine.direct_fetch import DirectFetch, location_of, response_to, trouble_in
from crawlkit.engine.messages import Fetched, put
from crawlkit.engine.revalidation import conditions, stored_copy
from crawlkit.model import results
from crawlkit.model.errors import CrawlkitError, Drop, FetchError, SpiderError
from crawlkit.model.leases import Lease, LeaseKind
from crawlkit.model.request import NO_CALLBACK
from crawlkit.model.results import (
    Dropped,
    DropReason,
    LeaseResult,
    Outcome,
    PermanentFailure,
    TransientFailure,
)
from crawlkit.rules import scope
from crawlkit.rules.redirects import location_text, next_hop
from crawlkit.rules.statuses import MISSING
from crawlkit.web.urls import split_url


async def fetcher(
    crawl: Crawl, leases: trio.MemoryReceiveChannel[Lease], pages: trio.MemorySendChannel[Fetched]
) -> None:
    async for lease in leases:
        await _serve(crawl, lease, pages)


async def _serve(crawl: Crawl, lease: Lease, pages: trio.MemorySendChannel[Fetched]) -> None:
    """A function of its own, so that an idle fetcher keeps no page, and no tree, alive."""
    if lease.sends:
        working.set(Working(lease.queued, lease.queued.public, holds_place=True))
        sent = crawl.store.now()
        message = await _attempt(crawl, lease, sent)
        troubled = isinstance(message, Outcome) and isinstance(message.result, TransientFailure)
        crawl.store.frontier.release(lease, crawl.store.now() - sent, failed=troubled)
    elif lease.kind is LeaseKind.ROBOTS_DISALLOWED:
        message = Outcome(lease, Dropped(DropReason(scope.ROBOTS, lease.detail)))
    else:
        message = Outcome(
            lease, PermanentFailure(f"its host has been down for days ({lease.detail})")
        )
    crawl.traffic.fetching -= 1
    if isinstance(message, Fetched):
        await put(pages, message)
    else:
        await put(crawl.to_journal, message)


async def _attempt(crawl: Crawl, lease: Lease, sent: float) -> Fetched | Outcome:
    queued, is_probe = lease.queued, lease.kind is LeaseKind.PROBE
    cookies: list[tuple[str, bytes]] = []  # Kept whatever becomes of the request.
    result: LeaseResult
    try:
        if lease.kind is LeaseKind.PAGE:
            return await _fetch_page(crawl, lease, sent, cookies)
        errand = DirectFetch(crawl, queued.public, holds_place=True, has_turn=True, cookies=cookies)
        result = await (
            errand.probe(queued.spec) if is_probe else errand.read_robots(queued.current)
        )
        return Outcome(lease, result, sent, cookies=cookies)
    except FetchError as error:
        return Outcome(lease, crawl.client.trouble_from(queued.current, error), sent, 0, cookies)
    except Drop as drop:
        result = Dropped(DropReason(drop.reason, drop.detail))
    except Exception as error:
        # Such as a browser that is not installed: no request will fare better.
        if isinstance(error, CrawlkitError) and not isinstance(error, SpiderError):
            raise
        result = crawl.broken(queued, error)
    result = TransientFailure("the probe could not be sent") if is_probe else result
    return Outcome(lease, result, cookies=cookies)


async def _fetch_page(
    crawl: Crawl, lease: Lease, sent: float, cookies: list[tuple[str, bytes]]
) -> Fetched | Outcome:
    queued = lease.queued
    if queued.spec.callback == NO_CALLBACK and not crawl.client.has_session(queued.spec.sid):
        # Its session does all the work, so a plain fetch would mark it done with nothing saved.
        cause = f"its session {queued.spec.sid!r} is gone: put back the plugin that added it"
        return Outcome(lease, PermanentFailure(cause))
    spec = await crawl.steps.on_request(queued.current)
    copy = await stored_copy(crawl, queued.current) if crawl.job.incremental else None
    extra = conditions(copy) if copy else None
    exchange = await crawl.client.send(
        spec, public=queued.public, extra=extra, retry=queued.total_failures > 0
    )
    cookies += exchange.cookies
    unchanged = copy is not None and exchange.reply.status == 304
    if copy and unchanged:
        exchange = attrs.evolve(exchange, reply=copy.as_reply(crawl, exchange.reply))

    status = exchange.reply.status
    response = response_to(crawl, crawl.steps.request(queued.spec, queued.id), exchange)
    result: LeaseResult
    if (location := location_of(crawl, exchange)) is not None:
        result = _redirected(crawl, lease, exchange, location)
    elif trouble := await trouble_in(crawl, exchange, response):
        result = trouble
    elif 200 <= status < 300 or status in crawl.settings.handle_statuses:
        if queued.redirect_target and status < 300:
            await crawl.note_working(queued.redirect_target)
        return Fetched(lease, response, sent, cookies, exchange.reply.public, unchanged)
    elif status in MISSING:
        result = results.Missing()
    else:
        result = PermanentFailure(f"HTTP {status}")
    return Outcome(lease, result, sent, status, cookies)


def _redirected(crawl: Crawl, lease: Lease, exchange: Exchange, location: bytes) -> LeaseResult:
    asked = replace(lease.queued.current, url=exchange.spec.url)
    hop = next_hop(asked, exchange.reply.status, location)
    if hop is None:
        return Dropped(
            DropReason(scope.UNFETCHABLE, f"redirected to {location_text(location)[:200]}")
        )
    if drop_reason := scope.check_url_scope(split_url(hop.url), crawl.settings):
        return Dropped(
            DropReason(drop_reason.reason, f"redirected to {hop.url[:200]}: {drop_reason.detail}")
        )
    return results.Redirected(hop, exchange.reply.public)
