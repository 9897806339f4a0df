"""An index of the items that a job holds, by the requests whose pages gave them."""

from collections.abc import Iterator

from msgspec.structs import replace

from crawlkit.model import events
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.schema import Rows
from crawlkit.replay.scratch_tables import ScratchTable, key_of
from crawlkit.web.record import Record

# In place of an item's `seq`: the item that a page repeated is no longer the job's.
_GONE = 0


class LiveItem(Record, frozen=True):
    """An item that the job has published and not retracted."""

    seq: int  # Of its ItemEmitted.
    run: int  # The latest run in which a page gave it.
    data: bytes
    request: int
    key: bytes
    digest: bytes
    content: bytes
    update: bool
    first_seen: float
    removed: bool = False  # A later run found that it had left the site.


class ArchivedItems:
    """The live items in a stretch of the log."""

    def __init__(self, rows: Rows, *, incremental: bool) -> None:
        self._incremental = incremental
        self._any_removed = False
        self._items = ScratchTable(rows, "items", LiveItem)  # By seq.
        # These hold the seqs of items.
        self._latest = ScratchTable(rows, "latest item", int)  # By key, or else by digest.
        self._emitted = ScratchTable(rows, "emitted", int)  # By request and seq.
        self._repeated = ScratchTable(rows, "repeated", int)  # By request and seq.
        self._keyless = ScratchTable(rows, "keyless", int)  # By digest and seq.

    def note_emitted(self, event: events.ItemEmitted, run: int) -> None:
        self._items[event.seq] = LiveItem(
            seq=event.seq,
            run=run,
            data=event.data,
            request=event.request,
            key=event.key,
            digest=event.digest,
            content=event.content,
            update=event.update,
            first_seen=event.first_seen,
        )
        self._emitted[key_of(event.request, event.seq)] = event.seq
        # Only in an incremental job does a page repeat an earlier run's item.
        if self._incremental:
            self._latest[event.key or event.digest] = event.seq
            if not event.key:
                self._keyless[key_of(event.digest, event.seq)] = event.seq

    def note_unchanged(self, event: events.ItemDropped, run: int) -> None:
        """Note that a page gave an earlier run's item again."""
        seq = self._latest.get(event.key or event.digest) if event.digest else None
        item = self._items[seq] if seq else None
        # Since then, `replay --commit` may have put another item in its place.
        if item is None or item.digest != event.digest:
            self._repeated[key_of(event.request, _GONE)] = _GONE
            return
        self._items[item.seq] = replace(item, run=run)
        self._repeated[key_of(event.request, item.seq)] = item.seq

    def note_same_content(self, event: events.ItemDropped, run: int) -> None:
        """An item that is dropped for its text still counts as a sighting of its key."""
        if event.key and (seq := self._latest.get(event.key)):
            self._items[seq] = replace(self._items[seq], run=run)

    def note_removed(self, event: events.ItemRemoved) -> None:
        if seq := self._latest.get(event.key):
            self._items[seq] = replace(self._items[seq], removed=True)
            self._any_removed = True

    def __getitem__(self, seq: int) -> LiveItem:
        return self._items[seq]

    def __iter__(self) -> Iterator[LiveItem]:
        return self._items.values()

    def emitted_by(self, queued: QueuedRequest) -> list[LiveItem]:
        """The items that were published for a request's last attempt.

        A callback that yields its own request again may have given items in an earlier attempt.
        That page was not stored, so those cannot be replayed.
        """
        seqs = self._emitted.values(queued.id)
        return [self._items[seq] for seq in seqs if seq > queued.previous]

    def repeated_by(self, queued: QueuedRequest) -> list[LiveItem]:
        """The earlier runs' items that a request's page gave again."""
        seqs = self._repeated.values(queued.id) if self._incremental else ()
        return [self._items[seq] for seq in seqs if seq != _GONE]

    def had_repeats(self, queued: QueuedRequest) -> bool:
        """Whether its page gave any earlier run's item, even one that is no longer live."""
        return self._incremental and self._repeated.first(queued.id) is not None

    def has_removed(self, queued: QueuedRequest) -> bool:
        """Whether one of the items that a request's page gave has since left the site."""
        if not self._any_removed:
            return False
        return any(item.removed for item in (*self.emitted_by(queued), *self.repeated_by(queued)))

    def take_keyless(self, digest: bytes) -> int | None:
        """The seq of the oldest keyless item with this digest. Each is given out once."""
        return self._keyless.pop_first(digest)
