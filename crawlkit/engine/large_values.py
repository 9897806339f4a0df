"""Reads the large `meta` and `cb_kwargs` values that queued requests refer to."""

from collections import OrderedDict

from msgspec.structs import replace

from crawlkit.model import large_values
from crawlkit.model.errors import StorageError
from crawlkit.model.events import ValueStored
from crawlkit.model.request import RequestSpec
from crawlkit.store.interfaces import JobReader

_CACHE_BYTES = 32 * 2**20


class LargeValues:
    """Keeps recent values, so that all the requests that inherit one share one copy of it."""

    def __init__(self, store: JobReader) -> None:
        self._store = store
        self._recent: OrderedDict[int, bytes] = OrderedDict()
        self._size = 0

    async def expand(self, spec: RequestSpec) -> RequestSpec:
        """The spec, with its values in place of any references to them."""
        for name in large_values.FIELDS:
            seq = large_values.stored_at(getattr(spec, name))
            if seq:
                spec = replace(spec, **{name: await self._value(seq)})
        return spec

    async def _value(self, seq: int) -> bytes:
        if seq not in self._recent:
            event = await self._store.event(seq)
            if not isinstance(event, ValueStored):
                raise StorageError(
                    f"The job's log lacks event {seq}, which holds a request's meta."
                    " Restore the job from a backup, or begin a new run with --fresh."
                )
            self._remember(seq, event.data)
        self._recent.move_to_end(seq)
        return self._recent[seq]

    def _remember(self, seq: int, value: bytes) -> None:
        if seq in self._recent:
            return  # Another task has read it meanwhile.
        while self._recent and self._size + len(value) > _CACHE_BYTES:
            _, oldest = self._recent.popitem(last=False)
            self._size -= len(oldest)
        self._recent[seq] = value
        self._size += len(value)
