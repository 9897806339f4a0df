"""A Bloom filter kept in a table's rows, for seen-sets that are too large to keep exactly.

All of a fingerprint's bits are in one block, so asking about it reads one row.
"""

import math
import struct
from hashlib import blake2b

from crawlkit.model.rows import Bloom
from crawlkit.model.schema import Rows

_BLOCK_BYTES = 512
_BLOCK_BITS = 8 * _BLOCK_BYTES
_MOST_HASHES = 28
_DIGEST = struct.Struct(f">Q{_MOST_HASHES}H")
# `_error_rate` assumes the average share of set bits for each load, which is a little optimistic.
_MARGIN = 0.85


def sized_for(capacity: int, error_rate: float) -> Bloom:
    """The smallest filter that keeps the error rate with that many fingerprints in it."""
    hashes = min(max(round(-math.log2(error_rate)), 1), _MOST_HASHES)
    load = _BLOCK_BITS * math.log(2) / -math.log2(error_rate)
    while _error_rate(load, hashes) > _MARGIN * error_rate:
        load *= 0.99
    return Bloom(math.ceil(capacity / load), hashes, room=capacity)


def _error_rate(load: float, hashes: int) -> float:
    """The rate of false positives with `load` fingerprints in the average block.

    Blocks are not equally full, so this sums over a Poisson distribution of their loads.
    """
    return sum(
        math.exp(n * math.log(load) - load - math.lgamma(n + 1))
        * (1 - math.exp(-hashes * n / _BLOCK_BITS)) ** hashes
        for n in range(int(load / 2), int(2 * load))
    )


def has(rows: Rows, table: str, bloom: Bloom, fingerprint: bytes) -> bool:
    """Whether the fingerprint was probably added. False is certain."""
    key, bits = _place(bloom, fingerprint)
    block = rows.get(table, key)
    return block is not None and all(block[bit >> 3] >> (bit & 7) & 1 for bit in bits)


def add(rows: Rows, table: str, bloom: Bloom, fingerprint: bytes) -> None:
    """Add a fingerprint, which uses up one of the filter's `room`."""
    key, bits = _place(bloom, fingerprint)
    block = bytearray(rows.get(table, key) or _BLOCK_BYTES)
    for bit in bits:
        block[bit >> 3] |= 1 << (bit & 7)
    rows.put(table, key, bytes(block))
    bloom.room -= 1


def _place(bloom: Bloom, fingerprint: bytes) -> tuple[bytes, list[int]]:
    """The key of a fingerprint's block, and its bits within that."""
    block, *numbers = _DIGEST.unpack(blake2b(fingerprint).digest())
    return (block % bloom.blocks).to_bytes(5), [n % _BLOCK_BITS for n in numbers[: bloom.hashes]]
