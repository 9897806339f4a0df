"""An edit of any value gives back the very same bytes."""

import random

import pytest
from msgspec import Raw, msgpack

from crawlkit.store.edits import EditTable, apply_edit, find_edit

# Among them are values that Python holds equal, and numbers at msgpack's limits.
SCALARS = [
    *(None, True, False, 0, 1, -1, 200, 70_000, 2**63 - 1, 2**63, 2**64 - 1, -(2**63)),
    *(0.0, -0.0, 1.0, -1.5, 1.8e9, float("nan"), "", "text", b"", b"short", msgpack.Ext(1, b"x")),
]


def any_value(rng, depth=0):
    match rng.randrange(5) if depth < 3 else 0:
        case 1:
            return [any_value(rng, depth + 1) for _ in range(rng.choice([0, 2, 3, 17]))]
        case 2:
            keys = rng.sample(["a", "b", "c", 1], rng.randrange(5))
            return {key: any_value(rng, depth + 1) for key in keys}
        case 3:
            return b"common" * rng.randrange(20) + rng.randbytes(rng.randrange(40))
    return rng.choice(SCALARS)


def changed(value, rng):
    if rng.random() < 0.2:
        return any_value(rng, 1)
    if isinstance(value, list):
        return [changed(part, rng) for part in value]
    if isinstance(value, dict):
        return {key: changed(part, rng) for key, part in value.items()}
    return value


def through_a_table(pairs):
    """Store the edits of these pairs of old and new msgpack, and apply them."""
    rows_by_shape, results = {}, {}
    for seq, (old, new) in enumerate(pairs, 1):
        row = [seq, seq]
        rows_by_shape.setdefault(find_edit(Raw(old), Raw(new), row), []).append(row)
    tables = [EditTable.of("kind", shape, rows) for shape, rows in rows_by_shape.items()]
    for table in msgpack.decode(msgpack.encode(tables), type=list[EditTable]):
        for seq, base, *values in table.rows_between(0, len(pairs)):
            edited = apply_edit(Raw(pairs[base - 1][0]), table.shape, iter(values))
            results[seq] = msgpack.encode(edited)
    return [results[seq] for seq in sorted(results)]


def test_any_scalar_can_become_any_other():
    encoded = [msgpack.encode([scalar]) for scalar in SCALARS]
    pairs = [(old, new) for old in encoded for new in encoded]
    assert through_a_table(pairs) == [new for _, new in pairs]


@pytest.mark.parametrize("seed", range(3))
def test_any_value_can_become_any_other(seed):
    rng = random.Random(seed)
    values = [any_value(rng) for _ in range(500)]
    pairs = [(msgpack.encode(value), msgpack.encode(changed(value, rng))) for value in values]
    assert through_a_table(pairs) == [new for _, new in pairs]
