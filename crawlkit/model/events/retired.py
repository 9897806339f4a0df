"""Events that only format 2 wrote. store/conversion.py is their only reader."""

from typing import Any

from crawlkit.model.events.base import Event
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.rows import PreparedItem
from crawlkit.model.verdicts import DoubtKind
from crawlkit.web.record import Record


class OldDoubt(Record, frozen=True):
    queued: QueuedRequest
    kind: DoubtKind
    cause: str
    status: int
    run: int
    at: float
    tally: Any
    parsed: bool
    accepted_runs: int
    counted_run: int
    known_since: int
    drop_reason: str
    awaits_second_try: bool
    requeued_run: int


class OldWithheldItem(Record, frozen=True):
    item: PreparedItem
    source: list[Any]  # It begins with the id of the request.
    run: int
    blank: bool
    waiting: bool


class PageDoubted(Event, frozen=True):
    doubt: OldDoubt


class DoubtCleared(Event, frozen=True):
    page_id: bytes


class DoubtConfirmed(Event, frozen=True):
    page_id: bytes


class ItemWithheld(Event, frozen=True):
    slot: bytes
    provisional: OldWithheldItem


class ProvisionalItemSet(Event, frozen=True):
    """The item in that slot no longer waits."""

    slot: bytes
