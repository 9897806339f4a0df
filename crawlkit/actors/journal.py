"""The journal: the only writer. It commits whatever has gathered in one transaction."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from crawlkit.actors.crawl import Crawl
from crawlkit.actors.messages import Entry, gathered
from crawlkit.actors.reporter import Reporter
from crawlkit.core.events import Event
from crawlkit.core.leases import Purpose
from crawlkit.core.ledger import Ledger
from crawlkit.core.outcomes import Broken, Missing, Outcome, Parsed
from crawlkit.core.runs import Pause
from crawlkit.core.settings import Settings
from crawlkit.core.settle import settle


async def journal(crawl: Crawl, remember: Callable[[Iterable[bytes]], None]) -> None:
    reporter = Reporter(crawl.log)
    while True:
        batch = await gathered(crawl.journal_inbox)
        pages = dict(message.body for message in batch if message.body)
        leases = [message.lease for message in batch if isinstance(message, Outcome)]
        rule = partial(_settle_all, batch, crawl.settings, crawl.job.run)
        events, settled, run = await crawl.store.commit(rule, pages, leases)
        if run != crawl.job.run:
            crawl.stop(Pause.REPLACED)
        remember(settled)
        reporter.report(events)
        for message in batch:
            if isinstance(message, Outcome):
                _return_credit(crawl, message)
            else:
                message.committed.set()
        crawl.store.changed.fire()


def _settle_all(
    batch: Sequence[Outcome | Entry], settings: Settings, run: int, ledger: Ledger
) -> tuple[list[Event], list[bytes], int]:
    for message in batch:
        if isinstance(message, Entry):
            message.rule(ledger)
        elif ledger.state.run == run:
            settle(ledger, message, settings)
    return ledger.emitted, ledger.settled, ledger.state.run


def _return_credit(crawl: Crawl, outcome: Outcome) -> None:
    traffic = crawl.traffic
    traffic.out -= 1
    if isinstance(result := outcome.result, Parsed):
        traffic.results -= len(result.links) + len(result.items)
    if outcome.lease.purpose is Purpose.PAGE:
        traffic.pages -= 1
        traffic.probing -= outcome.lease.probing
        traffic.ended += isinstance(result, (Parsed, Missing, Broken))
