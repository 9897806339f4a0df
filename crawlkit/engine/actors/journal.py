"""The journal: commits whatever outcomes and commands have gathered, in one transaction."""

from collections.abc import Sequence
from functools import partial

import attrs
import trio

from crawlkit.engine.actors.dedup import Dedup
from crawlkit.engine.actors.scheduler import Scheduler
from crawlkit.engine.control import RunControl
from crawlkit.engine.event_logger import EventLogger
from crawlkit.engine.fetching.recorded_fetch import RecordedWeb
from crawlkit.engine.messages import Command, receive_batch
from crawlkit.model.events import Event, ItemEmitted, ItemStaged
from crawlkit.model.results import Outcome
from crawlkit.model.settings import Settings
from crawlkit.rules.pages.outcomes import record_outcome
from crawlkit.rules.runs import PauseReason
from crawlkit.rules.transaction import Transaction
from crawlkit.store.interfaces import JobWriter


@attrs.frozen(kw_only=True)
class Journal:
    _store: JobWriter
    _settings: Settings
    _run: int
    _control: RunControl
    _scheduler: Scheduler
    _dedup: Dedup
    _logger: EventLogger
    _recorded: RecordedWeb | None = None

    async def run(self, inbox: trio.MemoryReceiveChannel[Outcome | Command]) -> None:
        while True:
            # No name holds the batch, so that an idle journal keeps no page or item alive.
            await self._commit(await receive_batch(inbox))

    async def _commit(self, batch: Sequence[Outcome | Command]) -> None:
        outcomes = [message for message in batch if isinstance(message, Outcome)]
        bodies = {key: stored for message in batch for key, stored in message.bodies if stored}
        leases = [outcome.lease for outcome in outcomes]
        if recorded := self._recorded:
            batch = [recorded.note(each) if isinstance(each, Outcome) else each for each in batch]
        events, settled, run = await self._store.commit(
            partial(self._decide, batch), bodies, leases
        )
        if run != self._run:
            self._control.stop(PauseReason.REPLACED)
        self._dedup.remember(settled)
        self._logger.report(events)
        for message in batch:
            if isinstance(message, Command):
                message.committed.set()
        items = sum(map(_is_new_item, events))
        self._scheduler.committed(outcomes, items)

    def _decide(
        self, batch: Sequence[Outcome | Command], txn: Transaction
    ) -> tuple[list[Event], list[bytes], int]:
        for message in batch:
            if isinstance(message, Command):
                message.rule(txn)
            elif txn.state.run == self._run:  # Otherwise another worker has begun the next run.
                record_outcome(txn, message, self._settings)
        return txn.emitted, txn.settled, txn.state.run


def _is_new_item(event: Event) -> bool:
    """`max_items` counts items as they come, and does not wait for their verdict."""
    return type(event) is ItemEmitted or (type(event) is ItemStaged and event.announced)
