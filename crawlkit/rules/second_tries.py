"""Fetches doubtful pages once more when a run has nothing else to do.

So a short maintenance window heals within the run. If the whole site is down for the night, a
second pass would only double the load: a few pages of each group go first, and the rest follow
only if one of those heals.
"""

from crawlkit.model import schema
from crawlkit.model.settings import Settings
from crawlkit.model.verdicts import SecondTries
from crawlkit.rules.audit import doubts
from crawlkit.rules.tables import BATCH_ROWS
from crawlkit.rules.transaction import Transaction

SAMPLE_SIZE = 5


def allowance(group: SecondTries) -> int:
    """How many of a group's waiting pages may be tried now."""
    if group.healed:
        return group.waiting
    return min(group.waiting, max(SAMPLE_SIZE - group.tried, 0))


def queue(txn: Transaction, settings: Settings) -> None:
    """Queue the second tries that are due."""
    for name, group in sorted(txn.state.second_tries.items()):
        limit = min(allowance(group), BATCH_ROWS)
        if not limit:
            continue
        for _, page_id in txn.scan(schema.SECOND_TRIES, schema.name_prefix(name), limit=limit):
            doubt = txn.get(schema.DOUBTS, page_id)
            if doubt:
                # Never later than a retry would be, even if the clock was wrong at the time.
                due = min(doubt.at, txn.now) + settings.retry_delay
                doubts.reopen(txn, doubt.queued, doubtful=True, due=due)
