"""The derived tables: ordered rows of bytes, and what each table's rows mean."""

from collections.abc import Iterator
from typing import Generic, Protocol, TypeVar

import msgspec

from crawlkit.model import rows
from crawlkit.model.queued import QueuedRequest

T = TypeVar("T")
Pair = tuple[bytes, bytes]

_SCAN_STEP = 512


class ReadableRows(Protocol):
    def get(self, table: str, key: bytes) -> bytes | None: ...

    def scan(self, table: str, prefix: bytes, start: bytes, limit: int) -> list[Pair]:
        """The first rows with that prefix whose keys are at least `start`, in order."""


class Rows(ReadableRows, Protocol):
    def put(self, table: str, key: bytes, value: bytes) -> None: ...

    def delete(self, table: str, key: bytes) -> bool:
        """Whether there was such a row."""

    def clear(self, table: str) -> None: ...


class Table(Generic[T]):
    def __init__(self, name: str, kind: type[T]) -> None:
        self.name = name
        self.decode = msgspec.msgpack.Decoder(kind).decode
        self.encode = msgspec.msgpack.Encoder().encode


STATE = Table("state", rows.JobState)  # One row.
RUNS = Table("runs", rows.Run)  # By run number.
FRONTIER = Table("frontier", QueuedRequest)  # By slot.
SEEN = Table("seen", rows.SeenEntry)  # By fingerprint.
FAILED = Table("failed", rows.Failure)  # By fingerprint, and id if `dont_filter`.
HOSTS = Table("hosts", rows.Host)  # By host.
TROUBLED = Table("troubled", str)  # Hosts' names, so that `status` need not scan HOSTS.
ROBOTS = Table("robots", rows.Robots)  # By origin.
COOKIES = Table("cookies", bytes)  # By session and site.
ITEMS = Table("items", rows.ItemVersion)  # By key, or by digest where there is none.
CONTENT = Table("content", rows.ItemVersion)  # By content hash.
RETRACTED = Table("retracted", bool)  # By the sequence number of the ItemEmitted.
LANDINGS = Table("landings", rows.RedirectTarget)  # By the fingerprint of the page.
SEEDS = Table("seeds", rows.SeedCounts)  # By fingerprint.
WALKS = Table("walks", rows.Walk)  # By a hash of the walk.
# Blocks of raw bits, by number: the pages done in this run, and the `once` pages done in any.
RUN_FILTER = Table("run filter", bytes)
CROSS_RUN_FILTER = Table("lasting filter", bytes)

# TROUBLED lists the hosts that are ailing, by name, and those that asked for a pause, by its end.
UNHEALTHY, PAUSED = b"a", b"p"

TABLE_NAMES = tuple(table.name for table in list(globals().values()) if isinstance(table, Table))


def number_key(number: int) -> bytes:
    return number.to_bytes(8, "big")


def all_rows(rows: ReadableRows, table: str, prefix: bytes = b"") -> Iterator[Pair]:
    start = prefix
    while batch := rows.scan(table, prefix, start, _SCAN_STEP):
        yield from batch
        start = batch[-1][0] + b"\0"
