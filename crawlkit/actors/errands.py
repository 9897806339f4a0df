"""Requests that are not in the frontier: robots.txt, probes and `self.fetch`."""

from contextlib import AbstractAsyncContextManager, nullcontext, suppress

import attrs
import trio
from msgspec.structs import replace

from crawlkit.actors.client import Exchange
from crawlkit.actors.crawl import Crawl, working
from crawlkit.actors.messages import Entry
from crawlkit.core import health, scope
from crawlkit.core.errors import Drop, FetchError, FetchFailed, HostDown
from crawlkit.core.events import PageFetched, RobotsRead
from crawlkit.core.ledger import Ledger
from crawlkit.core.outcomes import RobotsText, RobotsUnavailable, Trouble
from crawlkit.core.pacing import fresh_rules
from crawlkit.core.redirects import MAX_HOPS, REDIRECTS, next_hop
from crawlkit.core.retries import set_health
from crawlkit.core.robots import decode_robots, rules_for
from crawlkit.core.settle import keep_cookies
from crawlkit.core.statuses import BANS, trouble_with
from crawlkit.core.tasks import Ask, fingerprint, header
from crawlkit.core.urls import split_url
from crawlkit.spider.request import Request
from crawlkit.spider.response import Response


class EndlessRedirects(FetchError):
    pass


def response_to(crawl: Crawl, request: Request, exchange: Exchange) -> Response:
    reply = exchange.reply
    url = reply.url or exchange.ask.url
    return Response(request, url, reply.status, reply.headers, reply.body, crawl.settings.encoding)


def location_of(crawl: Crawl, exchange: Exchange) -> bytes | None:
    """Where a redirect leads, unless the spider handles that status itself."""
    reply = exchange.reply
    if reply.status in REDIRECTS and reply.status not in crawl.settings.handle_statuses:
        return header(reply.headers, b"location")
    return None


async def trouble_in(crawl: Crawl, exchange: Exchange, response: Response) -> Trouble | None:
    """Whether an answer is an error or a ban, by its status or by the spider's own test."""
    status = response.status
    trouble = None
    if status not in crawl.settings.handle_statuses:
        trouble = trouble_with(status, response.raw_headers, crawl.store.now())
    blocked = await crawl.steps.is_blocked(response)
    if blocked:
        pause = trouble.retry_after if trouble else 0.0
        trouble = Trouble(f"blocked, says is_blocked (HTTP {status})", retry_after=pause)
    if trouble is None:
        crawl.client.worked(exchange)
    elif blocked or status in BANS:
        trouble = crawl.client.banned(exchange, trouble)
        if ask := await crawl.steps.mended(response):
            return attrs.evolve(trouble, retryable=True, ask=ask)
    return trouble


@attrs.define
class Errand:
    """Follows redirects on the spot. Each hop waits for its host's turn."""

    crawl: Crawl
    public: bool
    holds_place: bool
    has_turn: bool = False  # A lease covers the first exchange.
    cookies: list[tuple[str, bytes]] = attrs.Factory(list)
    requests: int = 0

    async def follow(
        self, ask: Ask, *, robots: bool = False, gated: bool = False, probe: bool = False
    ) -> Exchange:
        crawl, public = self.crawl, self.public
        for _ in range(MAX_HOPS + 1):
            if gated:
                await self._pass_gate(ask)
            sent = ask
            # A plugin that keeps a crawl to some pages does not mean to lift robots.txt.
            with suppress(Drop) if robots else nullcontext():
                sent = await crawl.steps.on_request(ask)
            async with self._turn(sent):
                self.requests += not robots
                exchange = await crawl.client.send(sent, public=public, robots=robots, probe=probe)
            self.cookies += exchange.cookies
            status = exchange.reply.status
            location = header(exchange.reply.headers, b"location") if status in REDIRECTS else None
            if location is None or (gated and status in crawl.settings.handle_statuses):
                return exchange
            hop = next_hop(replace(ask, url=sent.url), status, location)
            if hop is None:
                return exchange
            ask, public = hop, public or exchange.reply.public
        raise EndlessRedirects(f"more than {MAX_HOPS} redirects", retryable=False)

    @classmethod
    async def admit(cls, crawl: Crawl, ask: Ask, public: bool) -> None:
        """Let a session go on to a page by itself, as a browser does when a script tells it to."""
        parent = working.get()
        errand = cls(crawl, public or bool(parent and parent.public), holds_place=True)
        await errand._pass_gate(ask)
        async with errand._turn(ask):
            pass

    def _turn(self, ask: Ask) -> AbstractAsyncContextManager[None]:
        if self.has_turn:
            self.has_turn = False
            return nullcontext()
        crawl = self.crawl
        return crawl.store.turn(split_url(ask.url), crawl.settings, nested=self.holds_place)

    async def read_robots(self, page: Ask) -> RobotsText | RobotsUnavailable:
        """The rules of the page's origin, fetched the way that the page would be."""
        url = split_url(page.url)
        userinfo = f"{url.userinfo}@" if url.userinfo else ""
        address = f"{url.scheme}://{userinfo}{url.host}/robots.txt"
        ask = Ask(address, callback=page.callback, meta=page.meta, proxy=page.proxy, sid=page.sid)
        try:
            exchange = await self.follow(ask, robots=True)
        except EndlessRedirects:
            return RobotsText("")
        reply = exchange.reply
        trouble = trouble_with(reply.status, reply.headers, self.crawl.store.now())
        if trouble and reply.status in BANS:
            spared = self.crawl.client.banned(exchange, attrs.evolve(trouble, retryable=False))
            trouble = attrs.evolve(trouble, retryable=trouble.retryable or spared.retryable)
        if trouble and trouble.retryable:
            return RobotsUnavailable(f"HTTP {reply.status} for robots.txt", trouble.retry_after)
        return RobotsText(decode_robots(reply.body) if 200 <= reply.status < 300 else "")

    async def _pass_gate(self, ask: Ask) -> None:
        crawl, settings, url = self.crawl, self.crawl.settings, split_url(ask.url)
        if refusal := scope.screen_url(url, settings, start=True):
            raise Drop(*refusal)
        if not settings.robots_txt_obey:
            return
        now = crawl.store.now()
        rules = await crawl.store.read(lambda ledger: fresh_rules(ledger, url, settings, now))
        if rules is None:
            robots = await self.read_robots(ask)
            if isinstance(robots, RobotsUnavailable):
                raise FetchError(robots.cause)
            text = robots.text
            await crawl.write(
                Entry(lambda ledger: ledger.emit(RobotsRead(*ledger.stamp(), url.origin, text)))
            )
            rules = rules_for(text, settings.user_agent)
        if rule := rules.forbids(url.target):
            raise Drop(scope.ROBOTS, f"{rule} (robots_txt_obey = False turns this off)")

    async def fetch(self, request: Request, *, patient: bool = False) -> Response:
        """`self.fetch`. Any answer but an error or a ban comes back, a 404 too.

        A page can be requeued for an outage. A hook cannot, so its fetch is `patient`.
        """
        crawl, ask, failures = self.crawl, request._ask, 0
        settings, name = crawl.settings, split_url(ask.url).host
        give_up_at = crawl.store.now() + settings.outage_wait
        while True:
            status, host = 0, await crawl.store.read(lambda ledger: ledger.host(name))
            if host.health.paused_until > give_up_at:
                raise HostDown(f"{name} has asked us to wait for longer than outage_wait")
            try:
                exchange = await self.follow(ask, gated=True)
            except Drop as drop:
                raise FetchError(f"{ask.url} was not fetched: {drop}", retryable=False) from None
            except FetchError as error:
                trouble: Trouble | None = crawl.client.trouble_from(ask, error)
            else:
                response = response_to(crawl, crawl.steps.request(ask), exchange)
                trouble, status = await trouble_in(crawl, exchange, response), response.status
            if trouble is None:
                await self._record(request._ask, response)
                try:
                    return await crawl.steps.on_response(response)
                except Drop as drop:
                    raise FetchError(f"{ask.url} was dropped: {drop}", retryable=False) from None
            failures += not trouble.blameless
            if trouble.retry_after:
                await self._pause_host(name, trouble.retry_after)
            cause, spent = f"{trouble.cause} for {ask.url}", failures > settings.retries
            if not trouble.retryable or (spent and not (patient and host.worked)):
                raise FetchFailed(cause, status=status)
            if spent and crawl.store.now() >= give_up_at:
                raise HostDown(cause, status=status)
            if failures == settings.retries + 1:
                crawl.log.warning("host is down, so self.fetch waits", host=name, cause=cause)
            ask = trouble.ask or ask
            delay = health.backoff(settings, failures, health.MAX_PROBE_DELAY)
            await trio.sleep(0 if trouble.blameless else delay)

    async def _pause_host(self, name: str, seconds: float) -> None:
        def pause(ledger: Ledger) -> None:
            set_health(ledger, name, health.paused(ledger.host(name).health, seconds, ledger.now))

        await self.crawl.write(Entry(pause))

    async def _record(self, ask: Ask, response: Response) -> None:
        page, body = self.crawl.to_store(response)

        def record(ledger: Ledger) -> None:
            keep_cookies(ledger, self.cookies)
            # Its fingerprint is enough to find it again, and its body may hold a password.
            key = fingerprint(ask)
            ledger.emit(PageFetched(*ledger.stamp(), key, ask.method, ask.url, page, self.requests))

        await self.crawl.write(Entry(record, body))
