"""References to large `meta` and `cb_kwargs` values, which the log stores once.

Thousands of links can inherit one value. Their queued requests hold a reference in its place:
a marker byte, the value's hash, and the sequence number of its ValueStored event.
"""

from functools import lru_cache
from hashlib import blake2b

from crawlkit.model.request import RequestSpec

# The fields of a RequestSpec that hold a packed value.
FIELDS = ("meta", "cb_kwargs")
MAX_INLINE_SIZE = 4096

_MARKER = b"\xc1"  # No msgpack value begins with this byte.
_SEQ_SIZE = 8


def reference(packed: bytes, seq: int) -> bytes:
    """The reference to a large value that is stored in the event `seq`."""
    return identity(packed) + seq.to_bytes(_SEQ_SIZE)


def stored_at(packed: bytes) -> int:
    """The event that a reference points to, or 0 if this is a value and not a reference."""
    return int.from_bytes(packed[-_SEQ_SIZE:]) if packed.startswith(_MARKER) else 0


def references(spec: RequestSpec) -> list[int]:
    """The ValueStored events that a request needs."""
    found = (stored_at(getattr(spec, name)) for name in FIELDS)
    return [seq for seq in found if seq]


def identity(packed: bytes) -> bytes:
    """Short bytes that are the same for a value and for any reference to it."""
    if packed.startswith(_MARKER):
        return packed[:-_SEQ_SIZE]
    return _marked_hash(packed) if len(packed) > MAX_INLINE_SIZE else packed


@lru_cache(maxsize=len(FIELDS))
def _marked_hash(packed: bytes) -> bytes:
    """Cached, so that the value that a page's links share is hashed once."""
    return _MARKER + blake2b(packed, digest_size=16).digest()
