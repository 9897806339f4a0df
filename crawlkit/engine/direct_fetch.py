"""Requests that are not in the frontier: robots.txt, probes and `self.fetch`."""

import math
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, nullcontext, suppress

import attrs
import trio
from msgspec.structs import replace

from crawlkit.engine.client import Exchange
from crawlkit.engine.crawl import Crawl, working
from crawlkit.engine.messages import Entry
from crawlkit.frontier.pacing import fresh_rules
from crawlkit.model.errors import Drop, FetchError, FetchFailed, HostDown
from crawlkit.model.events import PageFetched, RobotsRead
from crawlkit.model.request import RequestSpec, fingerprint
from crawlkit.model.results import ProbeSucceeded, RobotsText, RobotsUnavailable, TransientFailure
from crawlkit.rules import health, scope
from crawlkit.rules.outcomes import keep_cookies
from crawlkit.rules.redirects import MAX_HOPS, REDIRECTS, next_hop
from crawlkit.rules.retries import PROOF_SECONDS, set_health
from crawlkit.rules.statuses import BANS, failure_from_status
from crawlkit.rules.transaction import Transaction
from crawlkit.spider.request import Request
from crawlkit.spider.response import Response
from crawlkit.web.headers import header
from crawlkit.web.robots import decode_robots, rules_for
from crawlkit.web.urls import Url, split_url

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
    return parent is not None and (parent.holds_place or parent.queued.url.host == name)


def response_to(crawl: Crawl, request: Request, exchange: Exchange) -> Response:
    reply = exchange.reply
    url = reply.url or exchange.spec.url
    return Response(request, url, reply.status, reply.headers, reply.body, crawl.settings.encoding)


def location_of(crawl: Crawl, exchange: Exchange) -> bytes | None:
    """Where a redirect leads, unless the spider handles that status itself."""
    reply = exchange.reply
    if reply.status in REDIRECTS and reply.status not in crawl.settings.handle_statuses:
        return header(reply.headers, b"location")
    return None


async def trouble_in(
    crawl: Crawl, exchange: Exchange, response: Response
) -> TransientFailure | None:
    """Whether an answer is an error or a ban, by its status or by the spider's own test."""
    status = response.status
    trouble = None
    if status not in crawl.settings.handle_statuses:
        trouble = failure_from_status(status, response.raw_headers, crawl.store.now())
    blocked = await crawl.steps.is_blocked(response)
    if blocked:
        pause = trouble.retry_after if trouble else 0.0
        trouble = TransientFailure(f"blocked, says is_blocked (HTTP {status})", retry_after=pause)
    if trouble is None:
        crawl.client.worked(exchange)
        if 200 <= status < 300:
            await crawl.note_working(response.request._spec)
    elif blocked or status in BANS:
        trouble = crawl.client.banned(exchange, trouble)
        if spec := await crawl.steps.mended(response):
            return attrs.evolve(trouble, retryable=True, spec=spec)
    return trouble


@attrs.define
class DirectFetch:
    """Follows redirects on the spot. Each hop waits for its host's turn."""

    crawl: Crawl
    public: bool
    holds_place: bool
    has_turn: bool = False  # A lease covers the first exchange.
    cookies: list[tuple[str, bytes]] = attrs.Factory(list)
    requests: int = 0
    retrying: bool = False

    async def follow(
        self, spec: RequestSpec, *, robots: bool = False, gated: bool = False, probe: bool = False
    ) -> Exchange:
        crawl, public = self.crawl, self.public
        for _ in range(MAX_HOPS + 1):
            if gated:
                await self._pass_gate(spec)
            sent = spec
            # A plugin that keeps a crawl to some pages does not mean to lift robots.txt.
            with suppress(Drop) if robots else nullcontext():
                sent = await crawl.steps.on_request(spec)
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
            hop = next_hop(replace(spec, url=sent.url), status, location)
            if hop is None:
                return exchange
            spec, public = hop, public or exchange.reply.public
        raise EndlessRedirects(f"more than {MAX_HOPS} redirects", retryable=False)

    @classmethod
    async def admit(cls, crawl: Crawl, spec: RequestSpec, public: bool) -> None:
        """Let a session go on to a page by itself, as a browser does when a script tells it to."""
        parent = working.get()
        errand = cls(crawl, public or bool(parent and parent.public), holds_place=True)
        await errand._pass_gate(spec)
        async with errand._turn(spec):
            pass

    @asynccontextmanager
    async def _turn(self, spec: RequestSpec) -> AsyncIterator[None]:
        if self.has_turn:
            self.has_turn = False
            yield
            return
        crawl, url = self.crawl, split_url(spec.url)
        while True:
            await self._refuse_a_long_pause(url)
            with trio.move_on_after(_RECHECK_SECONDS) as waiting, ExitStack() as clock:
                clock.enter_context(_off_the_clock())
                async with crawl.store.frontier.host_slot(
                    url, crawl.settings, nested=self.holds_place
                ):
                    clock.close()
                    waiting.deadline = math.inf
                    if not waiting.cancel_called:
                        yield
                        return

    async def _refuse_a_long_pause(self, url: Url) -> None:
        crawl = self.crawl
        until = await crawl.store.read(lambda tables: tables.host(url.host).health.paused_until)
        if until > crawl.store.now() + crawl.settings.outage_wait:
            kind = FetchFailed if _is_queued(url.host) else HostDown
            raise kind(f"{url.host} has asked us to wait for longer than outage_wait")

    async def probe(self, spec: RequestSpec) -> TransientFailure | ProbeSucceeded:
        crawl = self.crawl
        exchange = await self.follow(spec, probe=True)
        response = response_to(crawl, crawl.steps.request(spec), exchange)
        return await trouble_in(crawl, exchange, response) or ProbeSucceeded()

    async def read_robots(self, page: RequestSpec) -> RobotsText | RobotsUnavailable:
        """The rules of the page's origin, fetched the way that the page would be."""
        url = split_url(page.url)
        userinfo = f"{url.userinfo}@" if url.userinfo else ""
        address = f"{url.scheme}://{userinfo}{url.host}/robots.txt"
        spec = RequestSpec(
            address, callback=page.callback, meta=page.meta, proxy=page.proxy, sid=page.sid
        )
        try:
            exchange = await self.follow(spec, robots=True)
        except EndlessRedirects:
            return RobotsText("")
        reply = exchange.reply
        trouble = failure_from_status(reply.status, reply.headers, self.crawl.store.now())
        if trouble and reply.status in BANS:
            spared = self.crawl.client.banned(exchange, attrs.evolve(trouble, retryable=False))
            trouble = attrs.evolve(trouble, retryable=trouble.retryable or spared.retryable)
        if trouble and trouble.retryable:
            return RobotsUnavailable(f"HTTP {reply.status} for robots.txt", trouble.retry_after)
        return RobotsText(decode_robots(reply.body) if 200 <= reply.status < 300 else "")

    async def _pass_gate(self, spec: RequestSpec) -> None:
        crawl, settings, url = self.crawl, self.crawl.settings, split_url(spec.url)
        if drop_reason := scope.check_url_scope(url, settings, start=True):
            raise Drop(*drop_reason)
        if not settings.robots_txt_obey:
            return
        now = crawl.store.now()
        rules = await crawl.store.read(lambda tables: fresh_rules(tables, url, settings, now))
        if rules is None:
            robots = await self.read_robots(spec)
            if isinstance(robots, RobotsUnavailable):
                raise FetchError(robots.cause)
            text = robots.text
            await crawl.write(Entry(lambda txn: txn.emit(RobotsRead, url.origin, text)))
            rules = rules_for(text, settings.user_agent)
        if rule := rules.forbids(url.target):
            raise Drop(scope.ROBOTS, f"{rule} (robots_txt_obey = False turns this off)")

    async def fetch(self, request: Request) -> Response:
        """`self.fetch`. Any answer but an error or a ban comes back, a 404 too."""
        try:
            response = await self._insist(request._spec)
        except Exception:
            if self.cookies:
                await self.crawl.write(Entry(lambda txn: keep_cookies(txn, self.cookies)))
            raise
        await self._record(request._spec, response)
        try:
            return await self.crawl.steps.on_response(response)
        except Drop as drop:
            raise FetchError(f"{request.url} was dropped: {drop}", retryable=False) from None

    async def _insist(self, spec: RequestSpec) -> Response:
        """An outage that the work at hand cannot be requeued for is waited out here."""
        crawl, settings, failures, extra_retry_used = self.crawl, self.crawl.settings, 0, False
        name, began = split_url(spec.url).host, crawl.store.now()
        while True:
            status, answered_by = 0, name
            try:
                exchange = await self.follow(spec, gated=True)
            except Drop as drop:
                raise FetchError(f"{spec.url} was not fetched: {drop}", retryable=False) from None
            except FetchFailed:
                raise
            except FetchError as error:
                trouble = crawl.client.trouble_from(spec, error)
            else:
                response = response_to(crawl, crawl.steps.request(spec), exchange)
                if (met := await trouble_in(crawl, exchange, response)) is None:
                    crawl.down_since.pop(name, None)
                    return response
                trouble, status = met, response.status
                answered_by = split_url(exchange.spec.url).host
            failures += not trouble.proxy_fault
            if trouble.retry_after:
                await self._pause_host(answered_by, trouble.retry_after)
            cause = f"{trouble.cause} for {spec.url}"
            if not trouble.retryable or failures > settings.retries:
                # A hook that is refused loses no page, and may be about to log in.
                waits = not _is_queued(name) and (trouble.retryable or working.get() is not None)
                failed_at = crawl.store.now()
                if waits and await self._is_down(name):
                    self._bear_with(name, began, HostDown(cause, status=status))
                    extra_retry_used = False
                # An outage may have ended just before the probe, which earns one more attempt.
                elif extra_retry_used or not (
                    crawl.store.now() - failed_at > PROOF_SECONDS
                    or (waits and name in crawl.down_since)
                ):
                    raise FetchFailed(cause, status=status)
                else:
                    extra_retry_used = True
            spec, self.retrying = trouble.spec or spec, True
            with _off_the_clock():
                await trio.sleep(
                    0 if trouble.proxy_fault else health.probe_delay(settings, failures)
                )

    def _bear_with(self, name: str, since: float, error: HostDown) -> None:
        crawl = self.crawl
        if name not in crawl.down_since:
            crawl.down_since[name] = since
            crawl.log.warning("host is down, so self.fetch waits", host=name, cause=str(error))
        waited = crawl.store.now() - crawl.down_since[name]
        if waited >= crawl.settings.outage_wait or crawl.hurrying:
            raise error

    async def _is_down(self, name: str) -> bool:
        probe_requests = await self.crawl.store.read(
            lambda tables: tables.host(name).probe_requests
        )
        errand = attrs.evolve(self, requests=0)
        for spec in probe_requests:
            try:
                if isinstance(await errand.probe(spec), ProbeSucceeded):
                    return False
            except Drop:
                return False
            except FetchError:
                continue
        return bool(probe_requests)

    async def _pause_host(self, name: str, seconds: float) -> None:
        def pause(txn: Transaction) -> None:
            set_health(txn, name, health.paused(txn.host(name).health, seconds, txn.now))

        await self.crawl.write(Entry(pause))

    async def _record(self, spec: RequestSpec, response: Response) -> None:
        page, body = self.crawl.to_store(response)

        def record(txn: Transaction) -> None:
            keep_cookies(txn, self.cookies)
            # Its fingerprint is enough to find it again, and its body may hold a password.
            key = fingerprint(spec)
            txn.emit(PageFetched, key, spec.method, spec.url, page, self.requests)

        await self.crawl.write(Entry(record, body))
