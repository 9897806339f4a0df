"""Dedup: screens requests by scope and limits, and discards the ones that are plainly repeats.

The journal has the last word, against the seen-set. This spares it most of the look-ups.
"""

from collections.abc import Iterable, Sequence
from functools import partial

import attrs
import trio

from crawlkit.engine.crawl import Crawl
from crawlkit.engine.messages import Entry, Harvest, Submission, put, receive_batch
from crawlkit.model.results import CandidateRequest, DropReason, Outcome, Parsed
from crawlkit.rules import admission, id_walks, scope
from crawlkit.rules.transaction import Transaction
from crawlkit.spider.request import Request
from crawlkit.web.urls import split_url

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
            for message in await receive_batch(inbox):
                screened = (
                    self._page(message) if isinstance(message, Harvest) else self._loose(message)
                )
                await put(self._crawl.to_journal, screened)

    def _page(self, harvest: Harvest) -> Outcome:
        outcome, result = harvest.outcome, harvest.outcome.result
        if not harvest.requests or not isinstance(result, Parsed):
            return outcome
        links = self._screen(harvest.requests, outcome.lease.queued.child_depth)
        duplicates = len(harvest.requests) - len(links)
        self._crawl.traffic.results -= duplicates
        return attrs.evolve(
            outcome, result=attrs.evolve(result, links=links, duplicates=duplicates)
        )

    def _loose(self, submission: Submission) -> Entry:
        links = self._screen(submission.requests, depth=0)
        return Entry(partial(self._admit, submission, links), committed=submission.committed)

    def _admit(
        self, submission: Submission, links: Sequence[CandidateRequest], txn: Transaction
    ) -> None:
        if not submission.stands(txn):
            return
        settings, start = self._crawl.settings, submission.start
        # What an actor submits was scraped, as a rule. It may reach a private address only if the
        # spider started at that host.
        origin = admission.root_origin(txn.state.run, settings, start=start, public=not start)
        local = admission.root_origin(txn.state.run, settings, start=start)
        for link in links:
            named = not link.drop_reason and txn.host(split_url(link.spec.url).host).start_scheme
            admission.admit(txn, [link], local if named else origin)
        for plan in submission.walks:
            id_walks.begin(txn, plan, origin, settings)

    def _screen(self, requests: Sequence[Request], depth: int) -> list[CandidateRequest]:
        recent, settings, now = self._recent, self._crawl.settings, self._crawl.store.now()
        links = []
        for request in requests:
            key, spec = request._fingerprint, request._spec
            if key in recent and not spec.dont_filter:
                continue
            if key:
                links.append(
                    CandidateRequest(
                        spec,
                        key,
                        scope.check_scope(spec, split_url(spec.url), depth, settings, now),
                    )
                )
            else:
                links.append(
                    CandidateRequest(spec, request.fingerprint, DropReason(scope.UNFETCHABLE))
                )
        return links
