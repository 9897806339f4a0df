"""The times that every database row has: `_first_seen`, `_changed_at` and `_removed_at`."""

import datetime
import sqlite3
from collections.abc import AsyncIterator
from contextlib import closing
from decimal import Decimal
from typing import NamedTuple

from crawlkit.model.events import ItemEmitted
from crawlkit.model.values import pack, unpack
from crawlkit.spider.context import Context

ID, FIRST_SEEN, CHANGED_AT, REMOVED_AT = "_id", "_first_seen", "_changed_at", "_removed_at"
# The columns that crawlkit adds to an item's own.
OWN_COLUMNS = (ID, FIRST_SEEN, CHANGED_AT, REMOVED_AT)

_ROWS_PER_BATCH = 1000


class RowTimes(NamedTuple):
    """When the job first published an identity, and when its values last differed."""

    first_seen: datetime.datetime
    changed_at: datetime.datetime


class OldRow(NamedTuple):
    """What the log shows of a row that was written in format 1, which had no times."""

    identity: str
    times: RowTimes
    decimals: dict[str, Decimal]  # The fields of its latest version that were Decimals.


def utc(seconds: float) -> datetime.datetime:
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC)


def times_of(event: ItemEmitted) -> RowTimes:
    """Return the times for an item's row.

    A row that exists already may be older than the job remembers, as after `compact --drop-items`.
    So it keeps its own `_first_seen` if that is earlier, and without a key its `_changed_at` too:
    there the identity is the content, which cannot have changed.
    """
    return RowTimes(utc(event.first_seen or event.at), utc(event.changed_at or event.at))


async def old_rows(context: Context, until: int) -> AsyncIterator[list[OldRow]]:
    """Work out each identity's times from the log up to `until`, and yield them in batches."""
    # A database with no name is a temporary file, so any number of identities fit.
    with closing(sqlite3.connect("")) as scratch:
        scratch.execute(
            "CREATE TABLE seen (identity PRIMARY KEY, first, changed, digest, decimals)"
        )
        async for batch in context.history(0, until, ItemEmitted):
            scratch.executemany(
                "INSERT INTO seen VALUES (?, ?, ?, ?, ?) ON CONFLICT (identity) DO UPDATE SET"
                " changed = iif(digest = excluded.digest, changed, excluded.changed),"
                " digest = excluded.digest, decimals = excluded.decimals",
                [(e.identity, e.at, e.at, e.digest, _packed_decimals(e)) for e in batch],
            )
        found = scratch.execute("SELECT identity, first, changed, decimals FROM seen")
        while rows := found.fetchmany(_ROWS_PER_BATCH):
            yield [
                OldRow(identity, RowTimes(utc(first), utc(changed)), unpack(decimals))
                for identity, first, changed, decimals in rows
            ]


def _packed_decimals(event: ItemEmitted) -> bytes:
    fields = event.item.items()
    return pack({str(field): value for field, value in fields if isinstance(value, Decimal)})
