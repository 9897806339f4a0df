"""The base of databases that hold a row for each identity.

An upsert can be repeated, so a crash doubles no row.
"""

from abc import abstractmethod
from collections.abc import AsyncGenerator, Callable, Collection, Mapping, Sequence
from contextlib import aclosing, suppress
from typing import Any, TypeVar, cast

from crawlkit.model.errors import StorageError
from crawlkit.model.events import ItemEmitted, ItemEvent, ItemRemoved
from crawlkit.outputs.databases.times import OldRow, old_rows
from crawlkit.outputs.output import Output
from crawlkit.outputs.runs import last_retraction, retractions_since
from crawlkit.outputs.waiting import Unreachable, retry_until_reachable, until_paused
from crawlkit.spider.context import Context
from crawlkit.text.redaction import redact

T = TypeVar("T")
E = TypeVar("E", bound=ItemEvent)

_EXAMPLES = 3
_CAUSE_LENGTH = 200
_DELETIONS_PER_BATCH = 1000
# Each group of retracted identities is held in memory, and costs one pass over the log.
_RETRACTIONS_PER_PASS = 200_000


class RowRefused(StorageError):
    """The database refused a write because of one of its rows. The others are tried without it."""


class DatabaseOutput(Output):
    """A database defines four blocking methods, and may define three more.

    Each runs in a thread, and may raise Unreachable. Its writes must be durable when it returns.

    The cursor's state has:

    - `start`: the event after which this output began;
    - `revision`: the latest retraction that it has acted on;
    - `filled`: it has written a row, so an empty table means that the rows were deleted;
    - `has_times`: rows from format 1 have been given their times;
    - `refused`: a tally of the current run's refused items.
    """

    shared = True

    context: Context

    @abstractmethod
    def check(self) -> None:
        """Raise CrawlkitError if the target can never be written. Change nothing in it."""

    @abstractmethod
    def is_empty(self) -> bool:
        """Return whether the table is absent or has no rows."""

    @abstractmethod
    def upsert(self, events: Sequence[ItemEmitted]) -> Mapping[int, str]:
        """Write each item under its `identity`. Return the cause, by `seq`, for any refused.

        If the database does not say which row it refused, raise RowRefused.
        """

    @abstractmethod
    def delete(self, identities: Sequence[str]) -> None:
        """Delete the rows of items that were retracted."""

    def mark_removed(self, events: Sequence[ItemRemoved]) -> None:
        """Record that the site no longer has these items. Their rows stay."""

    def has_old_rows(self) -> bool:
        """Return whether any row was written in format 1, and so has no times."""
        return False

    def upgrade(self, rows: Sequence[OldRow]) -> None:
        """Update those of the rows that exist and have no times."""

    async def open(self, context: Context) -> None:
        self.context = context
        # The crawl need not wait for a server that is down.
        with suppress(Unreachable):
            await self.in_thread(self.check)

    async def run(self, context: Context) -> None:
        self.context = context
        await context.load()
        if not context.state:
            context.state.update(start=context.position, revision=0, filled=False)
            await context.save()
        with until_paused(context):
            await self.begin()
            await self._upgrade_old_rows()
            await self._apply_retractions()
            await self._follow_and_refill()
            # Items can also be retracted during a run.
            if await self._apply_retractions():
                await self._follow(stop_if_emptied=False)
        self._note_refusals()

    async def export(self, context: Context, until: int) -> None:
        self.context = context
        await self.begin()
        await self._follow(stop_if_emptied=False)
        self._note_refusals()

    async def begin(self) -> None:
        """Prepare for the first write of this invocation."""
        await self.call(self.check)

    async def call(self, step: Callable[..., T], *arguments: object) -> T:
        """Run a blocking step in a thread, and again while the database is unreachable."""
        return await retry_until_reachable(
            self.context, self.target, lambda: self.in_thread(step, *arguments)
        )

    async def _upgrade_old_rows(self) -> None:
        context = self.context
        if context.state.get("has_times"):
            return
        if await self.call(self.has_old_rows):
            async for rows in old_rows(context, until=context.position):
                await self.call(self.upgrade, rows)
        context.state["has_times"] = True

    async def _follow_and_refill(self) -> None:
        """Write until the run ends. If the table is emptied, fill it from the start of the run."""
        context = self.context
        reached_end = await self._follow(stop_if_emptied=True)
        if not reached_end:
            context.position, context.state["filled"] = context.job.first_seq, False
            await context.save()
            # Only once: a reader that deletes the rows it has used would keep us going round.
            await self._follow(stop_if_emptied=False)

    async def _follow(self, *, stop_if_emptied: bool) -> bool:
        """Write until the run ends, and return True. Return False if it stopped before that."""

        async def must_stop() -> bool:
            is_watched = stop_if_emptied and self.context.state["filled"]
            return is_watched and await self.call(self.is_empty)

        if await must_stop():
            return False
        batches = self.context.batches(ItemEmitted, ItemRemoved)
        async with aclosing(cast(AsyncGenerator[list[ItemEvent]], batches)) as closing_batches:
            async for batch in closing_batches:
                if await must_stop():
                    return False
                await self._write(batch)
        return not await must_stop()

    async def _write(self, events: Sequence[ItemEvent]) -> None:
        """Bring each identity's row to where its events leave it."""
        emitted: dict[str, ItemEmitted] = {}
        removed: dict[str, ItemRemoved] = {}
        for event in events:
            identity = event.identity
            if isinstance(event, ItemRemoved):
                removed[identity] = event
            elif isinstance(event, ItemEmitted):
                emitted[identity] = event
                removed.pop(identity, None)
        refused: dict[int, str] = {}
        if emitted:
            refused |= await self._write_around_refusals(self.upsert, list(emitted.values()))
        if len(refused) < len(emitted):
            self.context.state["filled"] = True
        if removed:
            refused |= await self._write_around_refusals(self.mark_removed, list(removed.values()))
        for seq, cause in sorted(refused.items()):
            self._count_refusal(seq, cause)

    async def _write_around_refusals(
        self, write: Callable[[Sequence[E]], Mapping[int, str] | None], events: Sequence[E]
    ) -> dict[int, str]:
        """Write the events, halving any group that is refused. Return the causes, by `seq`."""
        try:
            causes = await self.call(write, events)
            return dict(causes or {})
        except RowRefused as refusal:
            if len(events) == 1:
                return {events[0].seq: str(refusal)}
        middle = len(events) // 2
        refused = await self._write_around_refusals(write, events[:middle])
        return refused | await self._write_around_refusals(write, events[middle:])

    async def _apply_retractions(self) -> bool:
        """Undo the items that were retracted since the last call. Return whether there were any."""
        context, state = self.context, self.context.state
        revision = await last_retraction(context.source.store)
        if state["revision"] == revision:
            return False
        identities: set[str] = set()
        async for event in retractions_since(context, max(state["revision"], state["start"])):
            identities.add(event.identity)
            if len(identities) == _RETRACTIONS_PER_PASS:
                await self._rebuild_rows(identities)
                identities.clear()
        if identities:
            await self._rebuild_rows(identities)
        if self._tally()["count"]:
            # The refused items may be among the retracted ones, so they are counted again.
            context.position = min(context.position, context.job.first_seq)
            state["refused"] = {}
        state["revision"] = revision
        await context.save()
        return True

    async def _rebuild_rows(self, identities: Collection[str]) -> None:
        """Delete rows, and write them again from the events that have not been retracted.

        A row may also stand for another page's equal item, or for its key's earlier version.
        """
        context, doomed = self.context, list(identities)
        for first in range(0, len(doomed), _DELETIONS_PER_BATCH):
            await self.call(self.delete, doomed[first : first + _DELETIONS_PER_BATCH])
        start = context.state["start"] if context.job.incremental else context.job.first_seq
        async for batch in context.history(start, context.position, ItemEmitted, ItemRemoved):
            await self._write([event for event in batch if event.identity in identities])
        context.state["filled"] = not await self.call(self.is_empty)

    def _count_refusal(self, seq: int, cause: str) -> None:
        cause = cause[:_CAUSE_LENGTH]
        self.context.log.warning(
            redact(f"{self.target} cannot hold the item of event {seq}: {cause}")
        )
        tally = self._tally()
        if seq > tally["last"]:  # After a crash, the same item is refused again.
            examples = [*tally["examples"], f"event {seq} ({cause})"][:_EXAMPLES]
            tally.update(count=tally["count"] + 1, last=seq, examples=examples)
            self.context.state["refused"] = tally

    def _tally(self) -> dict[str, Any]:
        """Return the tally of this run's refused items."""
        tally: dict[str, Any] = self.context.state.get("refused", {})
        run = self.context.job.run
        if tally.get("run") == run:
            return tally
        return {"run": run, "count": 0, "last": 0, "examples": []}

    def _note_refusals(self) -> None:
        tally = self._tally()
        if tally["count"]:
            note = (
                f"{redact(self.target)} could not hold {tally['count']:,} of the items:"
                f" {redact(', '.join(tally['examples']))}."
                " `crawlkit export -o items.jsonl` has them all."
            )
            self.context.note(note, failure=True)
