"""Reads the large `meta` and `cb_kwargs` values that queued requests refer to."""

from crawlkit.model import large_values
from crawlkit.model.errors import StorageError
from crawlkit.model.events import ValueStored
from crawlkit.model.request import RequestSpec
from crawlkit.store.interfaces import JobReader
from crawlkit.store.reading import wait_for_event
from crawlkit.web.cache import BoundedCache

_CACHE_BYTES = 32 * 2**20


class MissingValue(StorageError):
    """The log no longer holds a value that a request refers to."""


class LargeValues:
    """Keeps recent values, so that all the requests that inherit one share one copy of it."""

    def __init__(self, store: JobReader) -> None:
        self._store = store
        self._recent = BoundedCache[int, bytes](_CACHE_BYTES)

    async def expand(self, spec: RequestSpec) -> RequestSpec:
        """The spec, with its values in place of any references to them."""
        values = {}
        for seq in large_values.references(spec):
            values[seq] = await self._value(seq)
        return large_values.expand(spec, values)

    async def _value(self, seq: int) -> bytes:
        store = self._store
        await wait_for_event(store, seq)
        if value := self._recent.get(seq):
            return value
        event = await store.event(seq)
        if not isinstance(event, ValueStored):
            raise MissingValue(
                f"The job's log lacks event {seq}, which holds a request's meta."
                " Restore the job from a backup, or begin a new run with --fresh."
            )
        # Another task may have read it meanwhile, and its copy is the one to share.
        value = self._recent.get(seq) or event.data
        self._recent.put(seq, value, weight=min(len(value), _CACHE_BYTES))
        return value
