"""The derived tables: ordered rows of bytes, and what each table's rows mean."""

from collections.abc import Iterator
from typing import Any, Generic, Protocol, TypeVar

import msgspec

from crawlkit.model import history, page_results, rows, signatures, verdicts
from crawlkit.model.queued import QueuedRequest

T = TypeVar("T")
Pair = tuple[bytes, bytes]

_SCAN_STEP = 512


class ReadableRows(Protocol):
    """Named tables of bytes, each sorted by key."""

    def get(self, table: str, key: bytes) -> bytes | None: ...

    def scan(self, table: str, prefix: bytes, start: bytes, limit: int) -> list[Pair]:
        """The first rows with that prefix whose keys are at least `start`, in order."""


class Rows(ReadableRows, Protocol):
    """Tables that can be changed."""

    def put(self, table: str, key: bytes, value: bytes) -> None: ...

    def delete(self, table: str, key: bytes) -> bool:
        """Delete a row, and return whether it existed."""

    def clear(self, table: str) -> None: ...


class Table(Generic[T]):
    """A table's name and number, which are both stored, and the codec of its rows."""

    def __init__(self, number: int, name: str, kind: type[T]) -> None:
        self.number = number
        self.name = name
        self.decode = msgspec.msgpack.Decoder(kind).decode
        self.encode = msgspec.msgpack.Encoder().encode


STATE = Table(1, "state", rows.JobState)  # One row.
RUNS = Table(2, "runs", rows.Run)  # By run number.
FRONTIER = Table(3, "frontier", QueuedRequest)  # By `frontier_key`.
SEEN = Table(4, "seen", rows.SeenEntry)  # By fingerprint.
FAILED = Table(5, "failed", rows.Failure)  # By fingerprint, and id if `dont_filter`.
HOSTS = Table(6, "hosts", rows.Host)  # By host.
WAITING_HOSTS = Table(7, "troubled", str)  # Hosts' names, so that `status` need not scan HOSTS.
ROBOTS = Table(8, "robots", rows.Robots)  # By origin.
COOKIES = Table(9, "cookies", bytes)  # By session and site.
ITEMS = Table(10, "items", history.ItemRecord)  # By key, or by digest where there is none.
CONTENT = Table(11, "content", history.ItemVersion)  # By content hash.
RETRACTED = Table(12, "retracted", bool)  # By the sequence number of the ItemEmitted.
LANDINGS = Table(13, "landings", rows.RedirectTarget)  # By the fingerprint of the target.
SEEDS = Table(14, "seeds", rows.SeedCounts)  # By fingerprint.
WALKS = Table(15, "walks", rows.Walk)  # By a hash of the walk.
# Blocks of raw bits, by number: the pages done in this run, and the `once` pages done in any.
RUN_FILTER = Table(16, "run filter", bytes)
CROSS_RUN_FILTER = Table(17, "lasting filter", bytes)

BASELINES = Table(18, "baselines", verdicts.Baseline)  # The current run's, and the next one's.
DOUBTS = Table(19, "doubts", verdicts.Doubt)  # By `page_id`.
RESULTS = Table(20, "results", page_results.PageResult)  # The current run's, by request id.
PAGES = Table(21, "pages", page_results.PageRecord)  # By `page_id`, and by fingerprint.
# The staged items that have been given out as they came, by key, digest or content hash.
ANNOUNCED = Table(22, "announced", history.ItemVersion)
CHANGES = Table(26, "changes", history.Change)  # By the event that made the change.
LARGE_VALUES = Table(28, "large values", int)  # This run's ValueStored events, by value hash.

VISITS = Table(60, "visits", signatures.Visit)  # By fingerprint.
PASSAGES = Table(61, "passages", bool)  # This run's, by hash.
FAMILIES = Table(62, "families", signatures.Family)  # This run's, by name.
SHAPES = Table(63, "shapes", signatures.Shape)  # By name.
TRAPS = Table(64, "traps", signatures.Trap)  # This run's, by the family's name.
PAGE_TEXTS = Table(65, "page texts", signatures.PageText)  # By the page's identity.
ORIGINALS = Table(66, "originals", signatures.Original)  # By the hash of a text.
SHARERS = Table(67, "sharers", signatures.Sharers)  # By the hash of a text.

TABLES: tuple[Table[Any], ...] = (
    *(STATE, RUNS, FRONTIER, SEEN, FAILED, HOSTS, WAITING_HOSTS, ROBOTS, COOKIES, ITEMS, CONTENT),
    *(RETRACTED, LANDINGS, SEEDS, WALKS, RUN_FILTER, CROSS_RUN_FILTER, BASELINES, DOUBTS),
    *(RESULTS, PAGES, ANNOUNCED, CHANGES, LARGE_VALUES),
    *(VISITS, PASSAGES, FAMILIES, SHAPES, TRAPS, PAGE_TEXTS, ORIGINALS, SHARERS),
)
TABLE_NAMES = tuple(table.name for table in TABLES)

# Key prefixes in WAITING_HOSTS: unhealthy hosts by name, and paused hosts by the end of the pause.
UNHEALTHY, PAUSED = b"a", b"p"


def number_key(number: int) -> bytes:
    """A key that sorts as its number does."""
    return number.to_bytes(8, "big")


def name_prefix(name: str) -> bytes:
    """A key prefix for a name, such that no name's prefix begins with another's."""
    return name.encode() + b"\0"


def all_rows(
    rows: ReadableRows,
    table: str,
    prefix: bytes = b"",
    start: bytes = b"",
    *,
    step: int = _SCAN_STEP,
) -> Iterator[Pair]:
    """Every row whose key has the prefix, from `start` on, read `step` at a time."""
    start = max(start, prefix)
    while batch := rows.scan(table, prefix, start, step):
        yield from batch
        start = batch[-1][0] + b"\0"
