"""The base of databases that hold a row for each identity.

An upsert can be repeated, so a crash doubles no row.
"""

import datetime
from abc import abstractmethod
from collections.abc import AsyncGenerator, Callable, Collection, Mapping, Sequence
from contextlib import aclosing, suppress
from typing import TypeVar, cast

from crawlkit.model.errors import StorageError
from crawlkit.model.events import ItemEmitted, ItemEvent, ItemRemoved
from crawlkit.outputs.output import Output
from crawlkit.outputs.runs import last_full_delivery, last_retraction, retractions_since
from crawlkit.outputs.waiting import Unreachable, cannot_write, retry_until_reachable, until_paused
from crawlkit.spider.context import Context
from crawlkit.text.formatting import plural
from crawlkit.text.redaction import redact

T = TypeVar("T")
E = TypeVar("E", bound=ItemEvent)

ID, FIRST_SEEN, CHANGED_AT, REMOVED_AT = "_id", "_first_seen", "_changed_at", "_removed_at"
# The columns that crawlkit adds to an item's own.
OWN_COLUMNS = (ID, FIRST_SEEN, CHANGED_AT, REMOVED_AT)

# The list is saved with the cursor every second, so it must stay small.
_MAX_LISTED_REFUSALS = 10_000
_EXAMPLES = 3
_MAX_WARNINGS = 10
_CAUSE_LENGTH = 200
_DELETIONS_PER_BATCH = 1000
# Each group of retracted identities is held in memory, and costs one pass over the log.
_RETRACTIONS_PER_PASS = 200_000


def utc(seconds: float) -> datetime.datetime:
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC)


def times_of(event: ItemEmitted) -> tuple[datetime.datetime, datetime.datetime]:
    """Return `_first_seen` and `_changed_at` for an item's row.

    A row that exists already may be older than the job remembers, as after `compact --drop-items`.
    So it keeps its own `_first_seen` if that is earlier, and without a key its `_changed_at` too:
    there the identity is the content, which cannot have changed.
    """
    return utc(event.first_seen or event.at), utc(event.changed_at or event.at)


class RowRefused(StorageError):
    """The database refused a write because of one of its rows. The others are tried without it."""


class DatabaseOutput(Output):
    """A database defines four blocking methods, and may define `mark_removed`.

    Each runs in a thread, and may raise Unreachable. Its writes must be durable when it returns.

    The cursor's state has:

    - `start`: the event after which this output began;
    - `revision`: the latest retraction that it has acted on;
    - `filled`: it has written a row, so an empty table means that the rows were deleted;
    - `unwritten`: for each identity whose row was refused, the events that the row still needs;
    - `unlisted_after`: where the refusals begin that did not fit in that list, if there are any.
    """

    shared = True

    context: Context
    _causes: dict[str, str]  # Why each row in `unwritten` was refused.
    _unlisted = 0  # How many refusals did not fit in it.
    _warnings = 0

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
            await self._apply_retractions()
            await self._follow_and_refill()
            # Items can also be retracted during a run.
            if await self._apply_retractions():
                await self._follow(stop_if_emptied=False)
            self._note_refusals(after=context.job.first_seq)

    async def export(self, context: Context, until: int) -> None:
        self.context = context
        await self.begin()
        await self._follow(stop_if_emptied=False)
        self._note_refusals(after=0)

    async def begin(self) -> None:
        """Prepare for the first write of this invocation."""
        self._causes = {}
        self.context.state.setdefault("unwritten", {})
        await self.call(self.check)

    async def call(self, step: Callable[..., T], *arguments: object) -> T:
        """Run a blocking step in a thread, and again while the database is unreachable."""
        return await retry_until_reachable(
            self.context, self.target, lambda: self.in_thread(step, *arguments)
        )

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
        await self._resend_refused()
        batches = self.context.batches(ItemEmitted, ItemRemoved)
        async with aclosing(cast(AsyncGenerator[list[ItemEvent]], batches)) as closing_batches:
            async for batch in closing_batches:
                if await must_stop():
                    return False
                await self._write(batch)
        return not await must_stop()

    async def _resend_refused(self) -> None:
        """Try the refused rows again, since the table may have been fixed.

        An incremental job delivers an item only once, so nothing else would bring them.
        """
        context, state = self.context, self.context.state
        needed = {seq for seqs in state["unwritten"].values() for seq in seqs}
        # The cursor is not saved before this method ends, so a crash keeps the old list.
        state["unwritten"], self._causes, self._unlisted = {}, {}, 0
        read_to, last = state.get("start", 0), max(needed, default=0)
        for seq in sorted(needed):
            if seq <= read_to:
                continue
            # One stretch of the log at a time, since the events may be months apart.
            history = context.history(seq - 1, last, ItemEmitted, ItemRemoved)
            stretch = await anext(history, None) or []
            await self._write([event for event in stretch if event.seq in needed])
            read_to = stretch[-1].seq if stretch else last
        if "unlisted_after" in state:
            floor = max(state["start"], await last_full_delivery(context))
            context.position = min(context.position, max(state.pop("unlisted_after"), floor))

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
        refused = await self._write_around_refusals(self.upsert, list(emitted.values()))
        if len(refused) < len(emitted):
            self.context.state["filled"] = True
        refused |= await self._write_around_refusals(self.mark_removed, list(removed.values()))

        unwritten = self.context.state["unwritten"]
        for identity in emitted:
            unwritten.pop(identity, None)  # This version replaces one that was refused.
        for event in (*emitted.values(), *removed.values()):
            if event.identity in unwritten:
                unwritten[event.identity].append(event.seq)  # It is to be marked once it is there.
            elif event.seq in refused:
                self._record_refusal(event, refused[event.seq][:_CAUSE_LENGTH])

    async def _write_around_refusals(
        self, write: Callable[[Sequence[E]], Mapping[int, str] | None], events: Sequence[E]
    ) -> dict[int, str]:
        """Write the events, halving any group that is refused. Return the causes, by `seq`."""
        if not events:
            return {}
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
        state["revision"] = revision
        await context.save()
        return True

    async def _rebuild_rows(self, identities: Collection[str]) -> None:
        """Delete rows, and write them again from the events that have not been retracted.

        A row may also stand for another page's equal item, or for its key's earlier version.
        """
        context, doomed = self.context, list(identities)
        for first in range(0, len(doomed), _DELETIONS_PER_BATCH):
            await self._delete(doomed[first : first + _DELETIONS_PER_BATCH])
        start = context.state["start"] if context.job.incremental else context.job.first_seq
        async for batch in context.history(start, context.position, ItemEmitted, ItemRemoved):
            await self._write([event for event in batch if event.identity in identities])
        context.state["filled"] = not await self.call(self.is_empty)

    async def _delete(self, identities: Sequence[str]) -> None:
        """Delete rows, halving any group that is refused, as for taking too long."""
        try:
            await self.call(self.delete, identities)
        except RowRefused as error:
            if len(identities) == 1:
                step = "Let the row of a retracted item be deleted"
                raise cannot_write(self.target, str(error), step) from None
            middle = len(identities) // 2
            await self._delete(identities[:middle])
            await self._delete(identities[middle:])

    def _record_refusal(self, event: ItemEvent, cause: str) -> None:
        context, state = self.context, self.context.state
        is_new = event.seq > context.job.first_seq  # An earlier run has given its own warning.
        if is_new and self._warnings < _MAX_WARNINGS:
            self._warnings += 1
            warning = f"{self.target} cannot hold the item of event {event.seq}: {cause}"
            context.log.warning(redact(warning))
        if len(state["unwritten"]) < _MAX_LISTED_REFUSALS:
            state["unwritten"][event.identity] = [event.seq]
            self._causes[event.identity] = cause
        else:
            state["unlisted_after"] = min(state.get("unlisted_after", event.seq), event.seq - 1)
            self._unlisted += 1

    def _note_refusals(self, *, after: int) -> None:
        """Add the refused items to the summary. Only one that came `after` an event is a failure.

        Otherwise an item that no table can hold would fail every later run.
        """
        unwritten = self.context.state["unwritten"]
        count = len(unwritten) + self._unlisted
        if not count:
            return
        self.context.source.failing.add(self.context.name)  # For as long as any item is missing.
        latest = list(unwritten.items())[-_EXAMPLES:]
        examples = [f"event {seqs[0]} ({self._causes[identity]})" for identity, seqs in latest]
        is_new = self._unlisted > 0 or any(seqs[0] > after for seqs in unwritten.values())
        note = (
            f"{redact(self.target)} could not hold {plural(count, 'item')}:"
            f" {redact(', '.join(examples))}. Fix the table, and run the command again."
            " `crawlkit export -o items.jsonl` has them all."
        )
        self.context.note(note, failure=is_new)
