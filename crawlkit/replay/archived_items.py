"""An index of the items that a job holds, by the requests whose pages gave them."""

from collections.abc import Iterator
from functools import lru_cache

from crawlkit.model import events
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.schema import Rows
from crawlkit.replay.scratch_tables import ScratchTable, key_of
from crawlkit.web.record import Record

# In place of an item's `seq`: the item that a page repeated is no longer the job's.
_GONE = 0
# A page's items are stored together, up to this many in a row of the table.
_GROUP_SIZE = 128
_CACHED_GROUPS = 2


class LiveItem(Record, frozen=True):
    """An item that the job has published and not retracted."""

    seq: int  # Of its ItemEmitted.
    run: int  # The run that published it.
    data: bytes
    request: int
    key: bytes
    digest: bytes
    content: bytes
    update: bool

    def as_event(self) -> events.ItemEmitted:
        hashes = (self.key, self.digest, self.content)
        return events.ItemEmitted(self.seq, 0.0, self.data, self.request, *hashes, self.update)


class ArchivedItems:
    """The live items in a stretch of the log. Call `flush` after noting the last event."""

    def __init__(self, rows: Rows, *, incremental: bool) -> None:
        self._incremental = incremental
        self._groups = ScratchTable(rows, "items", list[LiveItem])  # By the last item's seq.
        self._open_group: list[LiveItem] = []
        self._group_with = lru_cache(_CACHED_GROUPS)(self._read_group)
        self._emitted = ScratchTable(rows, "emitted", int)  # Groups, by request and seq.
        # The rest is only for an incremental job, where a page can repeat an earlier run's item.
        self._latest = ScratchTable(rows, "latest item", tuple[int, bytes])  # Seq and digest.
        self._repeated = ScratchTable(rows, "repeated", int)  # Items, by request and seq.
        self._keyless = ScratchTable(rows, "keyless", int)  # Items, by digest and seq.
        self._found_in = ScratchTable(rows, "found in", int)  # The latest run, by an item's seq.
        self._removed = ScratchTable(rows, "removed", bool)  # By an item's seq.
        self._any_removed = False

    def note_emitted(self, event: events.ItemEmitted, run: int) -> None:
        group = self._open_group
        if group and (group[-1].request != event.request or len(group) == _GROUP_SIZE):
            self.flush()
        item = LiveItem(
            seq=event.seq,
            run=run,
            data=event.data,
            request=event.request,
            key=event.key,
            digest=event.digest,
            content=event.content,
            update=event.update,
        )
        group.append(item)
        if self._incremental:
            self._latest[event.key or event.digest] = event.seq, event.digest
            if not event.key:
                self._keyless[key_of(event.digest, event.seq)] = event.seq

    def flush(self) -> None:
        if group := self._open_group:
            last = group[-1]
            self._groups[last.seq] = group
            self._emitted[key_of(last.request, last.seq)] = last.seq
            group.clear()

    def note_unchanged(self, event: events.ItemDropped, run: int) -> None:
        """Note that a page gave an earlier run's item again."""
        latest = self._latest.get(event.key or event.digest) if event.digest else None
        # Since then, `replay --commit` may have put another item in its place.
        if latest is None or latest[1] != event.digest:
            self._repeated[key_of(event.request, _GONE)] = _GONE
            return
        seq = latest[0]
        self._found_in[seq] = run
        self._repeated[key_of(event.request, seq)] = seq

    def note_same_content(self, event: events.ItemDropped, run: int) -> None:
        """An item that is dropped for its text still counts as a sighting of its key."""
        if event.key and (latest := self._latest.get(event.key)):
            self._found_in[latest[0]] = run

    def note_removed(self, event: events.ItemRemoved) -> None:
        if latest := self._latest.get(event.key):
            self._removed[latest[0]] = self._any_removed = True

    def __getitem__(self, seq: int) -> LiveItem:
        group_key = self._groups.first_key(start=key_of(seq))
        if group_key is None:
            raise KeyError(seq)
        return self._group_with(group_key)[seq]

    def _read_group(self, key: bytes) -> dict[int, LiveItem]:
        return {item.seq: item for item in self._groups[key]}

    def __iter__(self) -> Iterator[LiveItem]:
        return (item for group in self._groups.values() for item in group)

    def last_found_in(self, item: LiveItem) -> int:
        """The latest run in which a page gave the item."""
        return self._found_in.get(item.seq) or item.run

    def emitted_by(self, queued: QueuedRequest, run: int) -> list[LiveItem]:
        """The published items that belong to a request's last attempt, which was in that run."""
        groups = (self._groups[seq] for seq in self._emitted.values(queued.id))
        items = [item for group in groups for item in group]
        if queued.callback_retries:
            # Its callback yielded its own request again. The earlier attempts' pages were not
            # stored, so their items cannot be replayed.
            return [item for item in items if item.seq > queued.previous]
        # When `retry` gets the same item again, the one that was published before stands for it.
        return [item for item in items if item.run >= run]

    def repeated_by(self, queued: QueuedRequest) -> list[LiveItem]:
        """The earlier runs' items that a request's page gave again."""
        seqs = self._repeated.values(queued.id) if self._incremental else ()
        return [self[seq] for seq in seqs if seq != _GONE]

    def had_repeats(self, queued: QueuedRequest) -> bool:
        """Whether its page gave any earlier run's item, even one that is no longer live."""
        return self._incremental and self._repeated.first(queued.id) is not None

    def has_removed(self, queued: QueuedRequest, run: int) -> bool:
        """Whether one of the items that a request's page gave has since left the site."""
        if not self._any_removed:
            return False
        items = (*self.emitted_by(queued, run), *self.repeated_by(queued))
        return any(item.seq in self._removed for item in items)

    def take_keyless(self, digest: bytes) -> int | None:
        """The seq of the oldest keyless item with this digest. Each is given out once."""
        return self._keyless.pop_first(digest)
