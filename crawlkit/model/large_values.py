"""Large parts of `meta` and `cb_kwargs`, which are held in memory once and stored in the log once.

Thousands of links can inherit one large entry, and each add a small one of its own. So large
entries are packed apart. A queued request holds a reference in place of each large value: a marker
byte, the value's hash, and the sequence number of its ValueStored event.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from hashlib import blake2b
from typing import Any

from msgspec import Raw, msgpack
from msgspec.structs import replace

from crawlkit.model.request import RequestSpec
from crawlkit.model.values import pack, unpack

MAX_INLINE_SIZE = 4096

_MARKER = b"\xc1"  # No msgpack value begins with this byte.
_SEQ_SIZE = 8
_RECENT_VALUES = 8  # Enough for the values that the links of one page share.

_split_entries = msgpack.Decoder(dict[Any, Raw]).decode


def pack_entries(values: Mapping[Any, Any], name: str) -> tuple[bytes, tuple[bytes, ...]]:
    """Return a dict packed with None in place of each large entry, and those entries."""
    if not values:
        return b"", ()
    packed = pack(values, name)
    if len(packed) <= MAX_INLINE_SIZE:
        return packed, ()
    entries = _split_entries(packed)
    large = {key: value for key, value in entries.items() if len(value) > MAX_INLINE_SIZE}
    rest = _encode_shared(entries | dict.fromkeys(large))
    return rest, tuple(_encode_shared({key: value}) for key, value in large.items())


def meta_of(spec: RequestSpec) -> dict[str, Any]:
    return _unpack_entries(spec.meta, spec.large_meta)


def cb_kwargs_of(spec: RequestSpec) -> dict[str, Any]:
    return _unpack_entries(spec.cb_kwargs, spec.large_cb_kwargs)


def packed_values(spec: RequestSpec) -> list[bytes]:
    """Every part of a request that may be a large value, or a reference to one."""
    return [spec.meta, spec.cb_kwargs, *spec.large_meta, *spec.large_cb_kwargs]


def with_packed_values(spec: RequestSpec, values: Sequence[bytes]) -> RequestSpec:
    """The spec with these in place of its `packed_values`."""
    meta, cb_kwargs, *entries = values
    count = len(spec.large_meta)
    return replace(
        spec,
        meta=meta,
        cb_kwargs=cb_kwargs,
        large_meta=tuple(entries[:count]),
        large_cb_kwargs=tuple(entries[count:]),
    )


def reference(packed: bytes, seq: int) -> bytes:
    """The reference to a large value that is stored in the event `seq`."""
    return identity(packed) + seq.to_bytes(_SEQ_SIZE)


def stored_at(packed: bytes) -> int:
    """The event that a reference points to, or 0 if this is a value and not a reference."""
    return int.from_bytes(packed[-_SEQ_SIZE:]) if packed.startswith(_MARKER) else 0


def references(spec: RequestSpec) -> list[int]:
    """The ValueStored events that a request needs."""
    if not (spec.meta or spec.cb_kwargs):
        return []
    return [seq for seq in map(stored_at, packed_values(spec)) if seq]


def expand(spec: RequestSpec, values: Mapping[int, bytes]) -> RequestSpec:
    """The spec with values in place of its references. `values` has one for each `references`."""
    if not values:
        return spec
    parts = [values.get(stored_at(packed), packed) for packed in packed_values(spec)]
    return with_packed_values(spec, parts)


def identity(packed: bytes) -> bytes:
    """Short bytes that are the same for a value and for any reference to it."""
    if packed.startswith(_MARKER):
        return packed[:-_SEQ_SIZE]
    return _marked_hash(packed) if len(packed) > MAX_INLINE_SIZE else packed


def identities(spec: RequestSpec) -> list[bytes]:
    """The `identity` of each part of a request's `meta` and `cb_kwargs`."""
    return [identity(packed) for packed in packed_values(spec)]


def _unpack_entries(packed: bytes, large_entries: Sequence[bytes]) -> dict[str, Any]:
    values: dict[str, Any] = unpack(packed) if packed else {}
    for entry in large_entries:
        values.update(unpack(entry))
    return values


def _encode_shared(entries: dict[Any, Any]) -> bytes:
    packed = msgpack.encode(entries)
    return _first_copy(packed) if len(packed) > MAX_INLINE_SIZE else packed


@lru_cache(_RECENT_VALUES)
def _first_copy(packed: bytes) -> bytes:
    """The cache answers with the equal object that it saw first."""
    return packed


@lru_cache(_RECENT_VALUES)
def _marked_hash(packed: bytes) -> bytes:
    """Cached, so that the value that a page's links share is hashed once."""
    return _MARKER + blake2b(packed, digest_size=16).digest()
