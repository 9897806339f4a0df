"""A log consumer's place in the log: what plugin actors and outputs are given."""

import math
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import suppress
from typing import Any, Protocol, TypeVar, cast

import trio
from structlog.typing import FilteringBoundLogger

from crawlkit.model.errors import CrawlkitError
from crawlkit.model.events import Event, ItemData, ItemEmitted, ItemStaged, RequestEvent
from crawlkit.model.rows import JobState
from crawlkit.model.settings import Settings
from crawlkit.model.values import pack, unpack
from crawlkit.spider.log_source import FailureNote, LogSource, RunEnding
from crawlkit.spider.request import Request, request_of
from crawlkit.spider.stats import Stats
from crawlkit.store.interfaces import Kinds
from crawlkit.store.reading import LargeValues, MissingValue, live_events, read_batches

E = TypeVar("E", bound=Event)

# A batch ends with the item that takes it to this size, so that large items bound its length.
MAX_BATCH_BYTES = 8 * 2**20

# Each save is an fsync, so a consumer that has caught up lets events gather for a moment.
_GATHER_SECONDS = 0.25
_SAVE_SECONDS = 1.0
_READS_PER_BATCH, _ENOUGH_EVENTS = 16, 1000
# A larger state is copied only when it is saved, and not after every event.
_SMALL_STATE = 4096
# The key under which a repeatable batch's last event is saved, while that batch is out.
_BATCH_END = "\0batch end"
# The key under which a cursor keeps the number of the run that made it. Older cursors have none.
FIRST_RUN = "\0first run"


class _FromPage(Protocol):
    """An event about an item."""

    @property
    def request(self) -> int:
        """The id of the request whose page gave the item."""


class Context:
    """Follows the log from a durable cursor.

    The cursor moves only past events whose loop body has finished, and `state` is saved with it.
    """

    def __init__(self, source: LogSource, name: str, *, ends_on_pause: bool = False) -> None:
        self.source = source
        self.name = name
        # Whether it gets a later run's items as they come, or only once they are published.
        self.takes_items_as_they_come = False
        self.state: dict[str, Any] = {}
        self.position = source.job.first_seq
        self._ends_on_pause = ends_on_pause
        self._saved_cursor = b""
        self._saved_at = 0.0
        # The cursor after the last loop body that finished. It is what a failure may save.
        self._finished_cursor = b""
        self._has_unsaved_progress = False
        self._in_loop_body = False
        self._batch_end = 0  # The last event of the repeatable batch that is out.
        self._first_run = source.job.run
        self._idle = False
        self._waiting_for_end = False

    @property
    def settings(self) -> Settings:
        return self.source.settings

    @property
    def log(self) -> FilteringBoundLogger:
        return self.source.log

    @property
    def spider_name(self) -> str:
        return self.source.spider_name

    @property
    def job(self) -> JobState:
        """The job when this process began: its `run`, `first_seq` and `incremental`."""
        return self.source.job

    @property
    def ending(self) -> RunEnding | None:
        """Why the loop ended, once it has."""
        return self.source.ending

    @property
    def caught_up(self) -> bool:
        """Whether the consumer is waiting, with no event left to handle."""
        return self._idle and (self._waiting_for_end or self.position >= self.source.head)

    async def stats(self) -> Stats:
        return await self.source.store.read(lambda tables: Stats.of(tables.state))

    def note(self, text: str, *, failure: bool = False) -> None:
        """Add a line to the closing summary. After a `failure`, a finished run exits with 3."""
        self.source.notes.append(FailureNote(text) if failure else text)
        if failure:
            self.source.failing.add(self.name)

    async def submit(self, *requests: Request) -> None:
        """Add requests to the frontier. They are durable when this returns."""
        if self.source.submit is None or self.ending == "finished":
            raise CrawlkitError("The run is over. Call submit() inside the loop over events.")
        await self.source.submit(requests)

    async def request_for(self, event: _FromPage) -> Request | None:
        """Return the request whose page gave the item, unless compaction has removed it."""
        issued = await self.source.store.event(event.request)
        if not isinstance(issued, RequestEvent):
            return None
        try:
            spec = await LargeValues(self.source.store).expand(issued.queued.spec)
        except MissingValue:
            return None
        return request_of(spec, issued.queued.fingerprint)

    async def load(self) -> None:
        """Go back to the saved cursor and state, or to the run's start if there are none."""
        cursors = await self.source.store.cursors() if self.source.until is None else {}
        self._saved_cursor = self._finished_cursor = cursors.get(self.name, b"")
        if self._saved_cursor:
            self.position, self.state = unpack(self._saved_cursor)
            self._first_run = self.state.pop(FIRST_RUN, 0)
        else:
            self.position, self.state = self.job.first_seq, {}
        self._batch_end = self.state.pop(_BATCH_END, 0)
        self._in_loop_body = False

    async def save(self) -> None:
        """Make `position` and `state` durable now."""
        self._finished_cursor = self._pack_cursor()
        self._has_unsaved_progress = False
        await self.save_finished_work()

    async def leave(self) -> None:
        """Save all that the consumer did, unless it left its loop in the middle of a body."""
        if self._in_loop_body:
            await self.save_finished_work()
        else:
            await self.save()

    async def save_finished_work(self) -> None:
        """Save the cursor as it was before the loop body that is running, or that raised."""
        cursor = self._finished_cursor
        if cursor != self._saved_cursor and self.source.until is None:
            assert self.source.writer
            await self.source.writer.save_cursor(self.name, cursor)
        self._saved_cursor, self._saved_at = cursor, trio.current_time()

    async def events(self, *kinds: type[E]) -> AsyncIterator[E]:
        """Yield each event of those kinds, or of all kinds, until the run ends."""
        async for batch in self.batches(*kinds):
            for event in batch:
                yield event
                await self._advance(event.seq)

    async def batches(
        self, *kinds: type[E], limit: int | None = None, repeatable: bool = False
    ) -> AsyncIterator[list[E]]:
        """Yield the same events in lists: whatever has gathered, up to `limit` and about 8 MiB.

        A `repeatable` list is recorded before it is given, so one that comes again is the same.
        """
        _check_arguments(kinds, limit)
        while await self._wait_for_events():
            batches, read_to = await self._next_batches(kinds, limit)
            for batch in batches:
                if repeatable:
                    self._batch_end = batch[-1].seq
                    await self.save()
                last = read_to if batch is batches[-1] else batch[-1].seq
                self._in_loop_body = True
                yield cast(list[E], batch)
                self._in_loop_body = False
                await self._advance(last)
            if not batches:
                await self._advance(read_to)
        self._in_loop_body = False
        await self.save()

    async def history(self, after: int, until: int, *kinds: type[E]) -> AsyncIterator[list[E]]:
        """Yield the events in `after < seq <= until`, in lists. It does not move the cursor."""
        async for events in read_batches(self.source.store, after, until, self._to_read(kinds)):
            for batch in _split(self._as_given(events, kinds), limit=None):
                yield cast(list[E], batch)

    async def wait_for_end(self) -> int:
        """Wait until the run ends, and return its last event. It does not move the cursor."""
        self._waiting_for_end = True
        try:
            while not self._has_ended():
                await self._idle_until_log_grows()
        finally:
            self._waiting_for_end = False
        return self.source.head

    def _has_ended(self) -> bool:
        if self._ends_on_pause:
            return self.ending is not None
        return self.ending == "finished" and not self.source.awaits_outputs

    async def _next_batches(self, kinds: Kinds, limit: int | None) -> tuple[list[list[Event]], int]:
        """Return the next batches, and how far the log was read for them."""
        if self._batch_end > self.position:
            # A repeatable batch was out when the last attempt stopped, so it is given again whole.
            parts = self.history(self.position, self._batch_end, *kinds)
            events = [event async for part in parts for event in part]
            return [events] if events else [], self._batch_end
        events, read_to = await self._read_ahead(kinds)
        if self.source.until is not None:
            events = [event for event in events if event.seq <= self.source.until]
        return list(_split(events, limit)), read_to

    async def _read_ahead(self, kinds: Kinds) -> tuple[list[Event], int]:
        """Read several times if the consumer is behind, since each batch may cost it an fsync."""
        store, read_to = self.source.store, self.position
        events: list[Event] = []
        size = 0
        for _ in range(_READS_PER_BATCH):
            more, read_to = await live_events(store, read_to, self._to_read(kinds))
            events += self._as_given(more, kinds)
            size += sum(map(_item_bytes, more))
            if read_to >= store.head or len(events) >= _ENOUGH_EVENTS or size >= MAX_BATCH_BYTES:
                break
            await trio.lowlevel.checkpoint()
        return events, read_to

    def _takes_staged_items(self, kinds: Kinds) -> bool:
        return self.takes_items_as_they_come and issubclass(ItemEmitted, tuple(kinds) or Event)

    def _to_read(self, kinds: Kinds) -> Kinds:
        return (*kinds, ItemStaged) if kinds and self._takes_staged_items(kinds) else kinds

    def _as_given(self, events: list[Event], kinds: Kinds) -> list[Event]:
        """Give each item once: when it is announced, or else when it is published."""
        if not self._takes_staged_items(kinds):
            return events
        given: list[Event] = []
        for event in events:
            if type(event) is ItemStaged:
                given += [event.as_emitted()] if event.announced else []
            elif not (type(event) is ItemEmitted and event.announced):
                given.append(event)
        return given

    def _pack_cursor(self) -> bytes:
        state = {**self.state, FIRST_RUN: self._first_run}
        if self._batch_end > self.position:
            state[_BATCH_END] = self._batch_end
        try:
            return pack([self.position, state])
        except (TypeError, ValueError):
            pack(self.state, "context.state")  # Raises the same, naming the part as the user would.
            raise

    async def _advance(self, seq: int) -> None:
        """Move the cursor past an event that has been handled, and save it about once a second."""
        self.position, self._has_unsaved_progress = seq, True
        if trio.current_time() - self._saved_at >= _SAVE_SECONDS:
            await self.save()
        elif len(self._finished_cursor) < _SMALL_STATE:
            self._finished_cursor = self._pack_cursor()

    async def _wait_for_events(self) -> bool:
        """Wait until there is more to read. Return False if the loop has ended instead."""
        await trio.lowlevel.checkpoint()
        if self.source.until is not None:
            return self.position < self.source.until
        while self.position >= self.source.head:
            if self._has_ended():
                return False
            await self._idle_until_log_grows()
        return True

    async def _idle_until_log_grows(self) -> None:
        """Wait for new events. If none come for a while, save the cursor instead."""
        source = self.source
        self._idle = True
        if source.writer:
            source.writer.frontier.changed.fire()  # The run may be waiting for us to catch up.
        try:
            with trio.move_on_after(_SAVE_SECONDS if self._has_unsaved_progress else math.inf):
                await source.store.grew.wait()
                with trio.move_on_after(_GATHER_SECONDS):
                    await source.hurried.wait()
                return
        except trio.Cancelled:
            # A clean pause repeats nothing, however large the state.
            with suppress(TypeError, ValueError):
                self._finished_cursor = self._pack_cursor()
            raise
        finally:
            self._idle = False
        await self.save()


def _split(events: Sequence[Event], limit: int | None) -> Iterator[list[Event]]:
    """Cut events into batches of at most `limit`, and of about MAX_BATCH_BYTES."""
    batch: list[Event] = []
    size = 0
    for event in events:
        batch.append(event)
        size += _item_bytes(event)
        if len(batch) == limit or size >= MAX_BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _item_bytes(event: Event) -> int:
    return len(event.data) if isinstance(event, ItemData) else 0


def _check_arguments(kinds: Sequence[object], limit: int | None) -> None:
    for kind in kinds:
        if not (isinstance(kind, type) and issubclass(kind, Event)):
            raise CrawlkitError(f"Name events by their classes, like ItemEmitted, not {kind!r}.")
    if limit is not None and not (isinstance(limit, int) and limit > 0):
        raise CrawlkitError(f"A batch's limit must be a whole number from 1 up, not {limit!r}.")
