"""Where a job's parts are in Redis.

A table is a sorted set whose members are a row's key and then its value, so that one structure
serves both look-ups and ordered scans.
"""

from collections.abc import Iterable
from urllib.parse import quote, unquote

from crawlkit.extend import Pair
from crawlkit_redis.link import Argument

# A Redis command: its name, the part of the job that it is about, and its other arguments.
Command = tuple[bytes, str, list[Argument]]

META, FEED, TURNS, LINE, PULSES, LOG = "meta", "feed", "turns", "line", "pulses", "log"
DRAFT = "draft:"  # Before the name of a part that is to replace another.
ANY_JOB = f"crawlkit:{{*}}:{META}"

# Lua can pass only a few thousand arguments to one command.
_ARGUMENTS = 2000
_KEY_END = b"\0\0"


def key_of(job: str, part: str) -> bytes:
    return f"crawlkit:{{{quote(job, safe='')}}}:{part}".encode()


def job_of(key: bytes) -> str:
    return unquote(key.partition(b"{")[2].partition(b"}")[0])


def table_part(table: str) -> str:
    return f"table:{table}"


def pages_part(run: int) -> str:
    return f"pages:{run}"


def run_of(page: bytes) -> int:
    return int.from_bytes(page[:4])


def row_of(member: bytes) -> Pair:
    key, _, value = member.partition(_KEY_END)
    return key.replace(b"\0\1", b"\0"), value


def between(start: bytes, end: bytes) -> list[Argument]:
    """The range of members whose keys are in `start <= key < end`."""
    return [b"[" + _escaped(start), b"(" + _escaped(end)]


def adding(part: str, rows: list[Pair]) -> list[Command]:
    return in_pieces(b"ZADD", part, [x for k, v in rows for x in (0, _escaped(k) + _KEY_END + v)])


def appending(part: str, records: Iterable[tuple[int, bytes]]) -> list[Command]:
    """A record's id in the stream is the number of its last event."""
    return [(b"XADD", part, [f"{last}-0", b"events", record]) for last, record in records]


def storing(pages: Iterable[Pair], prefix: str = "") -> list[Command]:
    return [(b"HSETNX", prefix + pages_part(run_of(key)), [key, body]) for key, body in pages]


def in_pieces(name: bytes, part: str, arguments: list[Argument]) -> list[Command]:
    starts = range(0, len(arguments), _ARGUMENTS)
    return [(name, part, arguments[start : start + _ARGUMENTS]) for start in starts]


def _escaped(key: bytes) -> bytes:
    """It sorts as the key does, and never holds the two zeros that end it."""
    return key.replace(b"\0", b"\0\1")
