"""The journal: the only writer. It commits whatever has gathered in one transaction."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from crawlkit.engine.crawl import Crawl
from crawlkit.engine.event_logger import EventLogger
from crawlkit.engine.messages import Entry, receive_batch
from crawlkit.model.events import Event
from crawlkit.model.leases import LeaseKind
from crawlkit.model.results import Missing, Outcome, Parsed, PermanentFailure
from crawlkit.model.settings import Settings
from crawlkit.rules.outcomes import record_outcome
from crawlkit.rules.runs import PauseReason
from crawlkit.rules.transaction import Transaction


async def journal(crawl: Crawl, remember: Callable[[Iterable[bytes]], None]) -> None:
    reporter = EventLogger(crawl.log)
    while True:
        batch = await receive_batch(crawl.journal_inbox)
        pages = dict(message.body for message in batch if message.body)
        leases = [message.lease for message in batch if isinstance(message, Outcome)]
        rule = partial(_settle_all, batch, crawl.settings, crawl.job.run)
        events, settled, run = await crawl.store.commit(rule, pages, leases)
        if run != crawl.job.run:
            crawl.stop(PauseReason.REPLACED)
        remember(settled)
        reporter.report(events)
        for message in batch:
            if isinstance(message, Outcome):
                _return_credit(crawl, message)
            else:
                message.committed.set()
        crawl.store.frontier.changed.fire()


def _settle_all(
    batch: Sequence[Outcome | Entry], settings: Settings, run: int, txn: Transaction
) -> tuple[list[Event], list[bytes], int]:
    for message in batch:
        if isinstance(message, Entry):
            message.rule(txn)
        elif txn.state.run == run:
            record_outcome(txn, message, settings)
    return txn.emitted, txn.settled, txn.state.run


def _return_credit(crawl: Crawl, outcome: Outcome) -> None:
    traffic = crawl.traffic
    traffic.out -= 1
    if isinstance(result := outcome.result, Parsed):
        traffic.results -= len(result.links) + len(result.items)
    if outcome.lease.kind is LeaseKind.PAGE:
        traffic.pages -= 1
        traffic.probing -= outcome.lease.probing
        traffic.ended += isinstance(result, (Parsed, Missing, PermanentFailure))
