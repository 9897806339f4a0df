"""Dedup: screens requests by scope and limits, and discards the ones that are plainly repeats.

The journal has the last word, against the seen-set. This spares it most of the look-ups.
"""

from collections.abc import Iterable, Sequence
from functools import partial

import attrs
import trio

from crawlkit.actors.crawl import Crawl
from crawlkit.actors.messages import Entry, Harvest, Submission, gathered, put
from crawlkit.core import admission, scope, walks
from crawlkit.core.ledger import Ledger
from crawlkit.core.outcomes import Link, Outcome, Parsed
from crawlkit.core.scope import Refusal
from crawlkit.core.urls import split_url
from crawlkit.spider.request import Request

_RECENT_FINGERPRINTS = 200_000


class Dedup:
    def __init__(self, crawl: Crawl) -> None:
        self._crawl = crawl
        self._recent: set[bytes] = set()

    def remember(self, fingerprints: Iterable[bytes]) -> None:
        """Only committed ones: a link of a page that is refused must still be new to the next."""
        if len(self._recent) > _RECENT_FINGERPRINTS:
            self._recent.clear()
        self._recent.update(fingerprints)

    async def run(self, inbox: trio.MemoryReceiveChannel[Harvest | Submission]) -> None:
        while True:
            for message in await gathered(inbox):
                screened = (
                    self._page(message) if isinstance(message, Harvest) else self._loose(message)
                )
                await put(self._crawl.to_journal, screened)

    def _page(self, harvest: Harvest) -> Outcome:
        outcome, result = harvest.outcome, harvest.outcome.result
        if not harvest.requests or not isinstance(result, Parsed):
            return outcome
        links = self._screen(harvest.requests, outcome.lease.task.child_depth)
        duplicates = len(harvest.requests) - len(links)
        self._crawl.traffic.results -= duplicates
        return attrs.evolve(
            outcome, result=attrs.evolve(result, links=links, duplicates=duplicates)
        )

    def _loose(self, submission: Submission) -> Entry:
        links = self._screen(submission.requests, depth=0)
        return Entry(partial(self._admit, submission, links), committed=submission.committed)

    def _admit(self, submission: Submission, links: Sequence[Link], ledger: Ledger) -> None:
        if not submission.stands(ledger):
            return
        settings, start = self._crawl.settings, submission.start
        # What an actor submits was scraped, as a rule. It may reach a private address only if the
        # spider started at that host.
        pattern = admission.orphan(ledger.state.run, settings, start=start, public=not start)
        local = admission.orphan(ledger.state.run, settings, start=start)
        for link in links:
            named = not link.refusal and ledger.host(split_url(link.ask.url).host).start_scheme
            admission.admit(ledger, [link], local if named else pattern)
        for plan in submission.walks:
            walks.begin(ledger, plan, pattern, settings)

    def _screen(self, requests: Sequence[Request], depth: int) -> list[Link]:
        recent, settings, now = self._recent, self._crawl.settings, self._crawl.store.now()
        links = []
        for request in requests:
            key, ask = request._fingerprint, request._ask
            if key in recent and not ask.dont_filter:
                continue
            if key:
                links.append(
                    Link(ask, key, scope.screen(ask, split_url(ask.url), depth, settings, now))
                )
            else:
                links.append(Link(ask, request.fingerprint, Refusal(scope.UNFETCHABLE)))
        return links
