"""Where a job's parts are in Redis, and the commands that write them.

A table is a sorted set whose members are a row's key and then its value, so that one structure
serves both look-ups and ordered scans.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple
from urllib.parse import quote, unquote

from crawlkit.extend.stores import Pair, group_of
from crawlkit_redis.client import Argument

# The parts of a job, by the names that they are stored under. docs/cluster.md says what each holds.
META = "meta"
LOG = "log"
PACKED_LOG = "packed"  # The events before those in LOG. A stream can only grow at its end.
FEED = "feed"
HEARTBEATS = "pulses"
TURNS = "turns"
TURN_QUEUE = "line"
STAGED = "draft:"  # Goes before the name of a part that is to replace another.
ANY_JOB = f"crawlkit:{{*}}:{META}"  # A pattern that matches one key of each job.

# Lua can pass only a few thousand arguments to one command.
_ROWS_PER_COMMAND = 1000
_KEY_END = b"\0\0"


class RedisCommand(NamedTuple):
    """A Redis command about one part of the job."""

    name: bytes
    part: str
    arguments: Sequence[Argument] = ()


def key_of(job: str, part: str) -> bytes:
    return f"crawlkit:{{{quote(job, safe='')}}}:{part}".encode()


def job_of(key: bytes) -> str:
    return unquote(key.partition(b"{")[2].partition(b"}")[0])


def table_part(table: str) -> str:
    return f"table:{table}"


def pages_part(group: int) -> str:
    return f"pages:{group}"


def row_of(member: bytes) -> Pair:
    """Split a member of a table's sorted set into the row's key and value."""
    key, _, value = member.partition(_KEY_END)
    return key.replace(b"\0\1", b"\0"), value


def between(start: bytes, end: bytes) -> list[Argument]:
    """Return the range of members whose keys are in `start <= key < end`."""
    return [b"[" + _escape(start), b"(" + _escape(end)]


def add_rows(part: str, rows: Sequence[Pair]) -> list[RedisCommand]:
    """Return the commands that add rows to a table. It must have no row with those keys."""
    commands = []
    for start in range(0, len(rows), _ROWS_PER_COMMAND):
        arguments: list[Argument] = []
        for key, value in rows[start : start + _ROWS_PER_COMMAND]:
            # With every score 0, Redis orders the members by their bytes.
            arguments += (0, _escape(key) + _KEY_END + value)
        commands.append(RedisCommand(b"ZADD", part, arguments))
    return commands


def delete_row(part: str, key: bytes) -> RedisCommand:
    return RedisCommand(b"ZREMRANGEBYLEX", part, between(key, key + b"\0"))


def append_records(part: str, records: Iterable[tuple[int, bytes]]) -> list[RedisCommand]:
    """Return the commands that extend a log. A record's id is the number of its last event."""
    return [
        RedisCommand(b"XADD", part, [f"{last}-0", b"events", record]) for last, record in records
    ]


def number_of(entry_id: bytes) -> int:
    """Return the number that an entry of a stream was added under."""
    return int(entry_id.partition(b"-")[0])


def store_pages(pages: Iterable[Pair], prefix: str = "") -> list[RedisCommand]:
    return [
        RedisCommand(b"HSETNX", prefix + pages_part(group_of(key)), [key, body])
        for key, body in pages
    ]


def _escape(key: bytes) -> bytes:
    """Spell a key so that it sorts as before, and never holds the two zeros that end it."""
    return key.replace(b"\0", b"\0\1")
