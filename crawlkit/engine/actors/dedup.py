"""Dedup: checks new requests against scope and limits, and discards the plain repeats.

The journal has the last word on repeats, against the seen-set. This spares it most look-ups.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import attrs
import trio
from msgspec.structs import replace

from crawlkit.engine.backlog import Backlog
from crawlkit.engine.messages import Command, CommitQueue, EnqueueRequests, receive_batch
from crawlkit.model.request import Fingerprinter
from crawlkit.model.results import CallbackResult, CandidateRequest, Outcome, Parsed
from crawlkit.model.settings import Settings
from crawlkit.model.values import short_hash
from crawlkit.rules.fetching import admission, id_walks, scope
from crawlkit.rules.transaction import Transaction
from crawlkit.spider.ignored_names import MetaKeyWarner
from crawlkit.web.urls import split_url

_RECENT_FINGERPRINTS = 200_000


@attrs.frozen(kw_only=True)
class Dedup:
    _settings: Settings
    _fingerprinter: Fingerprinter
    _now: Callable[[], float]
    _backlog: Backlog
    _journal: CommitQueue
    _meta_keys: MetaKeyWarner
    _recent: set[bytes] = attrs.field(factory=set, init=False)

    def remember(self, fingerprints: Iterable[bytes]) -> None:
        """Treat these as repeats from now on.

        They must have been committed: if a page's outcome is discarded, its links are still new.
        """
        if len(self._recent) > _RECENT_FINGERPRINTS:
            self._recent.clear()
        self._recent.update(fingerprints)

    async def run(self, inbox: trio.MemoryReceiveChannel[Outcome | EnqueueRequests]) -> None:
        while True:
            await self._pass_on(await receive_batch(inbox))

    async def _pass_on(self, batch: Sequence[Outcome | EnqueueRequests]) -> None:
        for message in batch:
            if isinstance(message, Outcome):
                await self._journal.send(self._check_page(message))
            else:
                rule = partial(self._admit, message, self._check(message.requests, depth=0))
                await self._journal.send(Command(rule, committed=message.committed))

    def _check_page(self, outcome: Outcome) -> Outcome:
        parsed = outcome.result
        if not isinstance(parsed, CallbackResult) or not parsed.links:
            return outcome
        links = self._check(parsed.links, outcome.lease.queued.child_depth)
        duplicates = len(parsed.links) - len(links)
        self._backlog.remove_links(duplicates)
        checked = replace(parsed, links=links, duplicates=duplicates)
        if self._settings.incremental and isinstance(checked, Parsed):
            checked = replace(checked, links_hash=self._hash_of(parsed.links))
        return replace(outcome, result=checked)

    def _hash_of(self, links: Sequence[CandidateRequest]) -> int:
        """Hash a page's links, repeats too, so that a spot check can tell whether they changed."""
        apply = self._fingerprinter.apply
        keys = {apply(link.spec, link.fingerprint)[1] + link.spec.version for link in links}
        return short_hash(sorted(keys))

    def _check(self, links: Sequence[CandidateRequest], depth: int) -> list[CandidateRequest]:
        """Return the links that are not known repeats, each with any reason to drop it."""
        recent, now = self._recent, self._now()
        checked = []
        for link in links:
            spec, key = link.spec, link.fingerprint
            # The journal may have a use for a repeat's version.
            may_be_repeat = not (spec.dont_filter or spec.version)
            # A link to `#/route` has its page's key until the fingerprinter has seen it.
            if key in recent and may_be_repeat and "#" not in spec.url:
                continue
            reason = link.drop_reason
            if reason is None:
                spec, key = self._fingerprinter.apply(spec, key)
                # Without its ignored parameters, it may prove to be a repeat after all.
                if key in recent and may_be_repeat:
                    continue
                reason = scope.check_scope(spec, split_url(spec.url), depth, self._settings, now)
            if spec.meta:
                self._meta_keys.check(spec.meta)
            checked.append(CandidateRequest(spec, key, reason))
        return checked

    def _admit(
        self, message: EnqueueRequests, links: Sequence[CandidateRequest], txn: Transaction
    ) -> None:
        if not message.is_current(txn):
            return
        settings, start, run = self._settings, message.start, txn.state.run
        # What a plugin's actor submits was scraped, as a rule, so it counts as public. It may reach
        # a private address only at a host where the spider started.
        origin = admission.root_origin(run, settings, start=start, public=not start)
        at_start_host = admission.root_origin(run, settings, start=start)
        for link in links:
            is_start_host = (
                not link.drop_reason and txn.host(split_url(link.spec.url).host).start_scheme
            )
            admission.admit(txn, [link], at_start_host if is_start_host else origin)
        for plan in message.walks:
            id_walks.begin(txn, plan, origin, settings)
