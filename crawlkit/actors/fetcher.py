"""The fetcher: makes one lease's exchange, and tells a page from everything else."""

import attrs
import trio
from msgspec.structs import replace

from crawlkit.actors.client import Exchange
from crawlkit.actors.crawl import Crawl, Working, working
from crawlkit.actors.errands import Errand, location_of, response_to, trouble_in
from crawlkit.actors.messages import Fetched, put
from crawlkit.actors.revalidation import conditions, stored_copy
from crawlkit.core import outcomes, scope
from crawlkit.core.errors import CrawlkitError, Drop, FetchError, SpiderError
from crawlkit.core.leases import Lease, Purpose
from crawlkit.core.outcomes import Broken, Outcome, Refused, Result, Trouble
from crawlkit.core.redirects import location_text, next_hop
from crawlkit.core.scope import Refusal
from crawlkit.core.statuses import MISSING
from crawlkit.core.tasks import NO_CALLBACK
from crawlkit.core.urls import split_url


async def fetcher(
    crawl: Crawl, leases: trio.MemoryReceiveChannel[Lease], pages: trio.MemorySendChannel[Fetched]
) -> None:
    async for lease in leases:
        await _serve(crawl, lease, pages)


async def _serve(crawl: Crawl, lease: Lease, pages: trio.MemorySendChannel[Fetched]) -> None:
    """A function of its own, so that an idle fetcher keeps no page, and no tree, alive."""
    if lease.sends:
        working.set(Working(lease.task, lease.task.public, holds_place=True))
        sent = crawl.store.now()
        message = await _attempt(crawl, lease, sent)
        troubled = isinstance(message, Outcome) and isinstance(message.result, Trouble)
        crawl.store.release(lease, crawl.store.now() - sent, troubled=troubled)
    elif lease.purpose is Purpose.FORBIDDEN:
        message = Outcome(lease, Refused(Refusal(scope.ROBOTS, lease.detail)))
    else:
        message = Outcome(lease, Broken(f"its host has been down for days ({lease.detail})"))
    crawl.traffic.fetching -= 1
    if isinstance(message, Fetched):
        await put(pages, message)
    else:
        await put(crawl.to_journal, message)


async def _attempt(crawl: Crawl, lease: Lease, sent: float) -> Fetched | Outcome:
    task, is_probe = lease.task, lease.purpose is Purpose.PROBE
    cookies: list[tuple[str, bytes]] = []  # Kept whatever becomes of the request.
    result: Result
    try:
        if lease.purpose is Purpose.PAGE:
            return await _fetch_page(crawl, lease, sent, cookies)
        errand = Errand(crawl, task.public, holds_place=True, has_turn=True, cookies=cookies)
        result = await (errand.probe(task.ask) if is_probe else errand.read_robots(task.current))
        return Outcome(lease, result, sent, cookies=cookies)
    except FetchError as error:
        return Outcome(lease, crawl.client.trouble_from(task.current, error), sent, 0, cookies)
    except Drop as drop:
        result = Refused(Refusal(drop.reason, drop.detail))
    except Exception as error:
        # Such as a browser that is not installed: no request will fare better.
        if isinstance(error, CrawlkitError) and not isinstance(error, SpiderError):
            raise
        result = crawl.broken(task, error)
    result = Trouble("the probe could not be sent") if is_probe else result
    return Outcome(lease, result, cookies=cookies)


async def _fetch_page(
    crawl: Crawl, lease: Lease, sent: float, cookies: list[tuple[str, bytes]]
) -> Fetched | Outcome:
    task = lease.task
    if task.ask.callback == NO_CALLBACK and not crawl.client.has_session(task.ask.sid):
        # Its session does all the work, so a plain fetch would mark it done with nothing saved.
        cause = f"its session {task.ask.sid!r} is gone: put back the plugin that added it"
        return Outcome(lease, Broken(cause))
    ask = await crawl.steps.on_request(task.current)
    copy = await stored_copy(crawl, task.current) if crawl.job.incremental else None
    extra = conditions(copy) if copy else None
    exchange = await crawl.client.send(ask, public=task.public, extra=extra, retry=task.tries > 0)
    cookies += exchange.cookies
    unchanged = copy is not None and exchange.reply.status == 304
    if copy and unchanged:
        exchange = attrs.evolve(exchange, reply=copy.as_reply(crawl, exchange.reply))

    status = exchange.reply.status
    response = response_to(crawl, crawl.steps.request(task.ask, task.id), exchange)
    result: Result
    if (location := location_of(crawl, exchange)) is not None:
        result = _redirected(crawl, lease, exchange, location)
    elif trouble := await trouble_in(crawl, exchange, response):
        result = trouble
    elif 200 <= status < 300 or status in crawl.settings.handle_statuses:
        if task.hop and status < 300:
            await crawl.note_working(task.hop)
        return Fetched(lease, response, sent, cookies, exchange.reply.public, unchanged)
    elif status in MISSING:
        result = outcomes.Missing()
    else:
        result = Broken(f"HTTP {status}")
    return Outcome(lease, result, sent, status, cookies)


def _redirected(crawl: Crawl, lease: Lease, exchange: Exchange, location: bytes) -> Result:
    asked = replace(lease.task.current, url=exchange.ask.url)
    hop = next_hop(asked, exchange.reply.status, location)
    if hop is None:
        return Refused(Refusal(scope.UNFETCHABLE, f"redirected to {location_text(location)[:200]}"))
    if refusal := scope.screen_url(split_url(hop.url), crawl.settings):
        return Refused(Refusal(refusal.reason, f"redirected to {hop.url[:200]}: {refusal.detail}"))
    return outcomes.Redirected(hop, exchange.reply.public)
