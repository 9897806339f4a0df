"""Requests that are not in the frontier: robots.txt, probes and `self.fetch`."""

import math
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, nullcontext, suppress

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
from crawlkit.core.outcomes import Answered, RobotsText, RobotsUnavailable, Trouble
from crawlkit.core.pacing import fresh_rules
from crawlkit.core.redirects import MAX_HOPS, REDIRECTS, next_hop
from crawlkit.core.retries import PROOF_SECONDS, set_health
from crawlkit.core.robots import decode_robots, rules_for
from crawlkit.core.settle import keep_cookies
from crawlkit.core.statuses import BANS, trouble_with
from crawlkit.core.tasks import Ask, fingerprint, header
from crawlkit.core.urls import Url, split_url
from crawlkit.spider.request import Request
from crawlkit.spider.response import Response

# How soon an errand that waits for its turn notices that its host has asked for a long pause.
_RECHECK_SECONDS = 30.0
_WHILE_WAITING = 1e6


class EndlessRedirects(FetchError):
    pass


@contextmanager
def _off_the_clock() -> Iterator[None]:
    """Time spent waiting for a host does not count against the callback's limit."""
    parent, began = working.get(), trio.current_time()
    limit = parent.time_limit if parent and parent.time_limit else trio.CancelScope()
    limit.deadline += _WHILE_WAITING
    try:
        yield
    finally:
        limit.deadline += trio.current_time() - began - _WHILE_WAITING


def _is_queued(name: str) -> bool:
    """Whether the work at hand can go back to this host's queue, and wait out an outage there."""
    parent = working.get()
    return parent is not None and (parent.holds_place or parent.task.url.host == name)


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
        if 200 <= status < 300:
            await crawl.note_working(response.request._ask)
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
    retrying: bool = False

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
                exchange = await crawl.client.send(
                    sent, public=public, robots=robots, probe=probe, retry=self.retrying
                )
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

    @asynccontextmanager
    async def _turn(self, ask: Ask) -> AsyncIterator[None]:
        if self.has_turn:
            self.has_turn = False
            yield
            return
        crawl, url = self.crawl, split_url(ask.url)
        while True:
            await self._refuse_a_long_pause(url)
            with trio.move_on_after(_RECHECK_SECONDS) as waiting, ExitStack() as clock:
                clock.enter_context(_off_the_clock())
                async with crawl.store.turn(url, crawl.settings, nested=self.holds_place):
                    clock.close()
                    waiting.deadline = math.inf
                    if not waiting.cancel_called:
                        yield
                        return

    async def _refuse_a_long_pause(self, url: Url) -> None:
        crawl = self.crawl
        until = await crawl.store.read(lambda ledger: ledger.host(url.host).health.paused_until)
        if until > crawl.store.now() + crawl.settings.outage_wait:
            kind = FetchFailed if _is_queued(url.host) else HostDown
            raise kind(f"{url.host} has asked us to wait for longer than outage_wait")

    async def probe(self, ask: Ask) -> Trouble | Answered:
        crawl = self.crawl
        exchange = await self.follow(ask, probe=True)
        response = response_to(crawl, crawl.steps.request(ask), exchange)
        return await trouble_in(crawl, exchange, response) or Answered()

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

    async def fetch(self, request: Request) -> Response:
        """`self.fetch`. Any answer but an error or a ban comes back, a 404 too."""
        try:
            response = await self._insist(request._ask)
        except Exception:
            if self.cookies:
                await self.crawl.write(Entry(lambda ledger: keep_cookies(ledger, self.cookies)))
            raise
        await self._record(request._ask, response)
        try:
            return await self.crawl.steps.on_response(response)
        except Drop as drop:
            raise FetchError(f"{request.url} was dropped: {drop}", retryable=False) from None

    async def _insist(self, ask: Ask) -> Response:
        """An outage that the work at hand cannot be requeued for is waited out here."""
        crawl, settings, failures, reprieved = self.crawl, self.crawl.settings, 0, False
        name, began = split_url(ask.url).host, crawl.store.now()
        while True:
            status, answered_by = 0, name
            try:
                exchange = await self.follow(ask, gated=True)
            except Drop as drop:
                raise FetchError(f"{ask.url} was not fetched: {drop}", retryable=False) from None
            except FetchFailed:
                raise
            except FetchError as error:
                trouble = crawl.client.trouble_from(ask, error)
            else:
                response = response_to(crawl, crawl.steps.request(ask), exchange)
                if (met := await trouble_in(crawl, exchange, response)) is None:
                    crawl.down_since.pop(name, None)
                    return response
                trouble, status = met, response.status
                answered_by = split_url(exchange.ask.url).host
            failures += not trouble.blameless
            if trouble.retry_after:
                await self._pause_host(answered_by, trouble.retry_after)
            cause = f"{trouble.cause} for {ask.url}"
            if not trouble.retryable or failures > settings.retries:
                # A hook that is refused loses no page, and may be about to log in.
                waits = not _is_queued(name) and (trouble.retryable or working.get() is not None)
                failed_at = crawl.store.now()
                if waits and await self._is_down(name):
                    self._bear_with(name, began, HostDown(cause, status=status))
                    reprieved = False
                # An outage may have ended just before the probe, which earns one more attempt.
                elif reprieved or not (
                    crawl.store.now() - failed_at > PROOF_SECONDS
                    or (waits and name in crawl.down_since)
                ):
                    raise FetchFailed(cause, status=status)
                else:
                    reprieved = True
            ask, self.retrying = trouble.ask or ask, True
            with _off_the_clock():
                await trio.sleep(0 if trouble.blameless else health.probe_delay(settings, failures))

    def _bear_with(self, name: str, since: float, error: HostDown) -> None:
        crawl = self.crawl
        if name not in crawl.down_since:
            crawl.down_since[name] = since
            crawl.log.warning("host is down, so self.fetch waits", host=name, cause=str(error))
        waited = crawl.store.now() - crawl.down_since[name]
        if waited >= crawl.settings.outage_wait or crawl.hurrying:
            raise error

    async def _is_down(self, name: str) -> bool:
        worked = await self.crawl.store.read(lambda ledger: ledger.host(name).worked)
        errand = attrs.evolve(self, requests=0)
        for ask in worked:
            try:
                if isinstance(await errand.probe(ask), Answered):
                    return False
            except Drop:
                return False
            except FetchError:
                continue
        return bool(worked)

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
