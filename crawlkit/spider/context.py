"""A follower's place in the log: what plugin actors and outputs are given."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, Literal, TypeVar, cast

import attrs
import trio
from structlog.typing import FilteringBoundLogger

from crawlkit.model.errors import CrawlkitError
from crawlkit.model.events import Event, ItemEvent, RequestEvent
from crawlkit.model.rows import JobState
from crawlkit.model.settings import Settings
from crawlkit.model.values import pack, unpack
from crawlkit.spider.logs import make_log
from crawlkit.spider.request import Request, request_of
from crawlkit.spider.stats import Stats
from crawlkit.store.interfaces import JobReader, JobWriter, Kinds
from crawlkit.store.reading import live_events, read_batches

E = TypeVar("E", bound=Event)
Ending = Literal["finished", "paused"]

# Each save is an fsync, so a follower that has caught up lets events gather.
_GATHER_SECONDS = 0.25
_SAVE_SECONDS = 1.0
_READS_PER_BATCH, _ENOUGH_EVENTS = 16, 1000
# A larger state is copied only when it is saved.
_SMALL_STATE = 4096
# Saved among the state while a repeatable batch is out: the last event in it.
_BATCH_END = "\0batch end"


class FailureNote(str):
    """A line of the summary that makes the exit code 3."""


def has_failure(notes: Iterable[str]) -> bool:
    return any(isinstance(note, FailureNote) for note in notes)


@attrs.define
class LogSource:
    """What all the followers of one run share."""

    store: JobReader
    settings: Settings
    spider_name: str
    job: JobState  # As it was when this process joined the run.
    submit: Callable[[Sequence[Request]], Awaitable[None]] | None = None
    # Set to read a fixed stretch of the log, as `export` does. No cursor is then kept.
    until: int | None = None
    ending: Ending | None = None
    # Where a worker that pauses stops reading, since others may keep the log growing.
    last: float = math.inf
    hurried: trio.Event = attrs.Factory(trio.Event)
    notes: list[str] = attrs.Factory(list)
    log: FilteringBoundLogger = attrs.Factory(make_log)

    @property
    def writer(self) -> JobWriter | None:
        """The job, unless it was opened only for reading, as `export` does."""
        return self.store if isinstance(self.store, JobWriter) else None

    def end(self, ending: Ending) -> None:
        self.ending = ending
        if ending == "paused" and self.writer and self.writer.coordinator.shared:
            self.last = self.store.head
        self.hurried.set()
        self.store.grew.fire()


class Context:
    """Follows the log from a durable cursor.

    The cursor moves only past events whose loop body has finished, and `state` is saved with it.
    """

    def __init__(self, feed: LogSource, name: str, *, ends_on_pause: bool = False) -> None:
        self._feed = feed
        self.name = name
        self._ends_on_pause = ends_on_pause
        self._saved = self._safe = b""
        self._saved_at = 0.0
        self._unsaved = self._in_body = False
        self._batch_end = 0
        self.state: dict[str, Any] = {}
        self.position = feed.job.first_seq
        self.resting = False

    @property
    def settings(self) -> Settings:
        return self._feed.settings

    @property
    def log(self) -> FilteringBoundLogger:
        return self._feed.log

    @property
    def spider_name(self) -> str:
        return self._feed.spider_name

    @property
    def job(self) -> JobState:
        """The job when this process began: its `run`, `first_seq`, `incremental` and `revision`."""
        return self._feed.job

    @property
    def ending(self) -> Ending | None:
        """Why the loop ended, once it has."""
        return self._feed.ending

    @property
    def caught_up(self) -> bool:
        return self.resting and self.position >= min(self._feed.store.head, self._feed.last)

    async def stats(self) -> Stats:
        return await self._feed.store.read(lambda tables: Stats.of(tables.state))

    def note(self, text: str, *, failure: bool = False) -> None:
        """Add a line to the closing summary. After a `failure`, a finished run exits with 3."""
        self._feed.notes.append(FailureNote(text) if failure else text)

    async def submit(self, *requests: Request) -> None:
        """Add requests to the frontier. They are durable when this returns."""
        if self._feed.submit is None or self.ending == "finished":
            raise CrawlkitError("The run is over. Call submit() inside the loop over events.")
        await self._feed.submit(requests)

    async def request_for(self, event: ItemEvent) -> Request | None:
        """The request whose page gave the item, unless compaction has folded it away."""
        issued = await self._feed.store.event(event.request)
        if not isinstance(issued, RequestEvent):
            return None
        return request_of(issued.queued.spec, issued.queued.fingerprint)

    async def load(self) -> None:
        """Go back to the saved cursor and state, or to the run's start if there are none."""
        cursors = {} if self._feed.until is not None else await self._feed.store.cursors()
        self._saved = self._safe = cursors.get(self.name, b"")
        place: Any = unpack(self._saved) if self._saved else (self.job.first_seq, {})
        self.position, self.state = place
        self._batch_end, self._in_body = self.state.pop(_BATCH_END, 0), False

    async def save(self) -> None:
        """Make `position` and `state` durable now."""
        self._safe, self._unsaved = self._cursor(), False
        await self.save_finished_work()

    async def leave(self) -> None:
        """Save all that the follower did, unless it left its loop in the middle of a body."""
        await (self.save_finished_work() if self._in_body else self.save())

    async def save_finished_work(self) -> None:
        """Save the cursor as it was before the loop body that is running, or that raised."""
        cursor = self._safe
        if cursor != self._saved and self._feed.until is None:
            assert self._feed.writer
            await self._feed.writer.save_cursor(self.name, cursor)
        self._saved, self._saved_at = cursor, trio.current_time()

    async def events(self, *kinds: type[E]) -> AsyncIterator[E]:
        """Each event of those kinds, or of all kinds, until the run ends."""
        async for batch in self.batches(*kinds):
            for event in batch:
                yield event
                await self._passed(event.seq)

    async def batches(
        self, *kinds: type[E], limit: int | None = None, repeatable: bool = False
    ) -> AsyncIterator[list[E]]:
        """The same, in lists of whatever has gathered, up to `limit`.

        A `repeatable` list is recorded before it is given, so one that comes again is the same.
        """
        _check_wanted(kinds, limit)
        while await self._more():
            batches, reached = await self._cut(kinds, limit)
            for batch in batches:
                last = batch[-1].seq
                if repeatable:
                    self._batch_end = last
                    await self.save()
                self._in_body = True
                yield cast(list[E], batch)
                self._in_body = False
                await self._passed(reached if batch is batches[-1] else last)
            if not batches:
                await self._passed(reached)
        self._in_body = False
        await self.save()

    async def history(self, after: int, until: int, *kinds: type[E]) -> AsyncIterator[list[E]]:
        """The events in `after < seq <= until`. Reading them does not move the cursor."""
        async for batch in read_batches(self._feed.store, after, until, kinds):
            yield cast(list[E], batch)

    async def saved_states(self, prefix: str) -> list[dict[str, Any]]:
        """The state of each follower whose name begins so."""
        cursors = await self._feed.store.cursors()
        return [unpack(saved)[1] for name, saved in cursors.items() if name.startswith(prefix)]

    async def _cut(self, kinds: Kinds, limit: int | None) -> tuple[list[list[Event]], int]:
        """The next batches, and how far the log was read for them."""
        if (reached := self._batch_end) > self.position:
            parts = self.history(self.position, reached, *kinds)
            events, limit = [event async for part in parts for event in part], None
        else:
            events, reached = await self._gather(kinds)
        if (until := self._feed.until) is not None:
            events = [event for event in events if event.seq <= until]
        size = limit or len(events) or 1
        return [events[at : at + size] for at in range(0, len(events), size)], reached

    async def _gather(self, kinds: Kinds) -> tuple[list[Event], int]:
        """A follower that is behind gets larger batches, since each may cost it an fsync."""
        store, events, reached = self._feed.store, [], self.position
        for _ in range(_READS_PER_BATCH):
            more, reached = await live_events(store, reached, kinds)
            events += more
            if reached >= store.head or len(events) >= _ENOUGH_EVENTS:
                break
            await trio.lowlevel.checkpoint()
        return events, reached

    def _cursor(self) -> bytes:
        state = self.state
        if self._batch_end > self.position:
            state = {**state, _BATCH_END: self._batch_end}
        try:
            return pack([self.position, state])
        except (TypeError, ValueError):
            pack(state, "context.state")  # Raises the same, naming the part as the user would.
            raise

    async def _passed(self, seq: int) -> None:
        self.position, self._unsaved = seq, True
        if trio.current_time() - self._saved_at >= _SAVE_SECONDS:
            await self.save()
        elif len(self._safe) < _SMALL_STATE:
            self._safe = self._cursor()

    async def _more(self) -> bool:
        feed, store = self._feed, self._feed.store
        await trio.lowlevel.checkpoint()
        if feed.until is not None:
            return self.position < feed.until
        while self.position >= min(store.head, feed.last):
            if feed.ending == "finished" or (feed.ending and self._ends_on_pause):
                return False
            await self._rest()
        return True

    async def _rest(self) -> None:
        feed = self._feed
        self.resting = True
        if feed.writer:
            feed.writer.frontier.changed.fire()
        try:
            with trio.move_on_after(_SAVE_SECONDS if self._unsaved else float("inf")):
                await feed.store.grew.wait()
                with trio.move_on_after(_GATHER_SECONDS):
                    await feed.hurried.wait()
                return
        except trio.Cancelled:
            # A clean pause repeats nothing, however large the state.
            with suppress(TypeError, ValueError):
                self._safe = self._cursor()
            raise
        finally:
            self.resting = False
        await self.save()


def _check_wanted(kinds: Sequence[object], limit: int | None) -> None:
    for kind in kinds:
        if not (isinstance(kind, type) and issubclass(kind, Event)):
            raise CrawlkitError(f"Name events by their classes, like ItemEmitted, not {kind!r}.")
    if limit is not None and not (isinstance(limit, int) and limit > 0):
        raise CrawlkitError(f"A batch's limit must be a whole number from 1 up, not {limit!r}.")
