import random

import pytest
from crawlkit_redis import keys
from crawlkit_redis.cache import RowCache

from crawlkit.store.overlay import Overlay


def some_key(rng):
    return bytes(rng.choices(b"\0\1ab\xff", k=rng.randint(1, 4)))


@pytest.mark.parametrize("seed", range(20))
def test_whatever_a_cache_answers_without_a_miss_is_true(seed):
    rng, cache, truth = random.Random(seed), RowCache(), Overlay()
    for _ in range(300):
        changes = {some_key(rng): rng.choice([None, b"x", b"y"]) for _ in range(4)}
        cleared = ["t"] if rng.random() < 0.01 else []
        for table in cleared:
            truth.clear(table)
        for key, value in changes.items():
            truth.put("t", key, value) if value else truth.delete("t", key)
        cache.apply(cleared, {"t": changes})
        if rng.random() < 0.05:
            cache.clear()

        key, prefix, limit = some_key(rng), some_key(rng)[3:], rng.choice([1, 5, 70])
        start = max(some_key(rng), prefix)
        while True:
            cache.missed = {}
            answer = cache.get("t", key), cache.scan("t", prefix, start, limit)
            if not cache.missed:
                break
            for span, count in cache.missed.items():
                rows = truth.scan("t", b"", span.start, count)
                cache.add(span, count, [row for row in rows if row[0] < span.end])
        assert answer == (truth.get("t", key), truth.scan("t", prefix, start, limit))


def test_members_sort_as_their_keys_do_whatever_their_values():
    rng = random.Random(1)
    rows = {some_key(rng): some_key(rng) for _ in range(500)}
    ((_, _, arguments),) = keys.add_rows("t", list(rows.items()))
    assert [keys.row_of(member) for member in sorted(arguments[1::2])] == sorted(rows.items())
