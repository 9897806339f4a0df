"""Stored responses, and the keys under which their bodies are kept.

A key begins with its group: the run that stored it, or CROSS_RUN in an incremental job.

    a whole body:  group (4 bytes), hash (20)
    a difference:  group (4), the key of its base (24), age (1), then its hash (8) or itself
"""

from hashlib import sha256
from typing import NamedTuple, Protocol, Self

from crawlkit.web.headers import RawHeaders
from crawlkit.web.record import Record

# The run number of bodies that are kept until compaction, whichever run stored them.
CROSS_RUN = 0

_GROUP_BYTES, _WHOLE_KEY_BYTES, _DIFFERENCE_HASH_BYTES = 4, 24, 8
_AGE_AT = _GROUP_BYTES + _WHOLE_KEY_BYTES
_OLDEST = 255


class StoredPage(Record, frozen=True):
    """A response. Its body is kept apart, under the key `body`, which is empty if it was not."""

    url: str
    status: int
    headers: RawHeaders
    body: bytes
    size: int
    truncated: bool = False  # The body is shorter than the server said.
    captured: tuple["StoredPage", ...] = ()  # Answers that the page's scripts fetched.
    # The rest of the exchange, for a WARC record. Format 1 kept none of it.
    method: str = "GET"
    request_headers: RawHeaders = []  # Without credentials and cookies.
    http_version: str = ""
    reason: str = ""
    address: str = ""  # The server's IP address.

    @property
    def body_keys(self) -> list[bytes]:
        """The keys of all the stored bodies that belong to this page, and of their bases."""
        keys = [page.body for page in (self, *self.captured) if page.body]
        return [*keys, *map(base_key, keys)]


class CurrentRun(Protocol):
    """The part of a job's state that decides how long a body is kept."""

    run: int
    incremental: bool


class Difference(NamedTuple):
    """What a key says of its body's difference from the base."""

    age: int  # How many versions have been stored against this base, up to this one.
    inline: bytes  # The difference itself, if the key holds it.

    @classmethod
    def of(cls, key: bytes) -> Self:
        age, rest = key[_AGE_AT : _AGE_AT + 1], key[_AGE_AT + 1 :]
        return cls(int.from_bytes(age), rest if len(rest) > _DIFFERENCE_HASH_BYTES else b"")


def page_key(compressed: bytes, state: CurrentRun) -> bytes:
    """The key for a whole body."""
    return _group_prefix(state) + sha256(compressed).digest()[: _WHOLE_KEY_BYTES - _GROUP_BYTES]


def difference_key(
    earlier: bytes, age: int, difference: bytes, state: CurrentRun, *, inline: bool
) -> bytes:
    """The key for a difference from the base of the `earlier` key."""
    rest = difference if inline else sha256(difference).digest()[:_DIFFERENCE_HASH_BYTES]
    return _group_prefix(state) + base_key(earlier) + bytes([min(age, _OLDEST)]) + rest


def base_key(key: bytes) -> bytes:
    """The key of the whole body that this one is made from. A whole body is its own base."""
    return key[_GROUP_BYTES:_AGE_AT] if len(key) > _WHOLE_KEY_BYTES else key


def group_of(key: bytes) -> int:
    return int.from_bytes(key[:_GROUP_BYTES])


def run_prefix(run: int) -> bytes:
    return run.to_bytes(_GROUP_BYTES)


def _group_prefix(state: CurrentRun) -> bytes:
    return run_prefix(CROSS_RUN if state.incremental else state.run)
