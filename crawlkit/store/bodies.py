"""Stores a body whole or as a difference from an earlier version, and deletes old runs' bodies.

`model/pages.py` describes the keys. A difference is always from a whole body, called its base,
so reading any version takes at most two look-ups.
"""

from crawlkit.model.pages import (
    CROSS_RUN,
    Difference,
    base_key,
    difference_key,
    group_of,
    page_key,
)
from crawlkit.model.results import StoredBody
from crawlkit.model.rows import JobState
from crawlkit.rules.runs import runs_with_pages
from crawlkit.store.compression import Compressor, compress_against, decompress_against
from crawlkit.store.interfaces import JobReader, JobWriter
from crawlkit.store.scratch import open_scratch

# A gzip stream's header may hold the time, so a body's key leaves it out.
_GZIP_HEADER_BYTES = 10
# Larger bodies are only tested for equality, since comparing them would stall the crawl.
_LARGEST_COMPARED = 16 * 2**20
# A difference this small costs less than the row that would hold it.
_SMALL_DIFFERENCE = 200
_SAME_AS_BASE = b"="  # Stored in place of a difference.
_BASES = "bases"  # A scratch table.


class Bodies:
    """Reads a job's bodies, and makes new ones ready for a commit."""

    def __init__(self, store: JobReader) -> None:
        self._store = store
        self._compressor = Compressor()

    async def read(self, key: bytes) -> bytes | None:
        """Return the body with this key, or None if it was not kept or has been deleted."""
        stored = await self._store.page(base_key(key)) if key else None
        return (
            None
            if stored is None
            else await self._version(key, self._compressor.decompress(stored))
        )

    async def pack(
        self, body: bytes, job: JobState, *, gzipped: bytes = b"", earlier: bytes = b""
    ) -> StoredBody:
        """Return a body's key, and what to store under it. That is empty if the key is enough.

        `gzipped` is the body as it came, if in gzip. `earlier` is the key of its last version.
        """
        is_usable = earlier and _outlasts_new_bodies(group_of(earlier), job)
        if is_usable and (packed := await self._pack_against(earlier, body, job)):
            return packed
        if gzipped:
            return page_key(gzipped[_GZIP_HEADER_BYTES:], job), gzipped
        compressed = self._compressor.compress(body)
        return page_key(compressed, job), compressed

    async def _pack_against(self, earlier: bytes, body: bytes, job: JobState) -> StoredBody | None:
        """Refer to the earlier version or its base. Return None if the body is better whole."""
        stored_base = await self._store.page(base_key(earlier))
        if stored_base is None:
            return None
        base = self._compressor.decompress(stored_base)
        last = await self._version(earlier, base)
        # A plain job's run needs a row of its own, which keeps the base from being deleted.
        if body == last and group_of(earlier) in (CROSS_RUN, job.run):
            return earlier, b""
        if body == base and job.incremental:
            return base_key(earlier), b""

        if body == base:
            difference = _SAME_AS_BASE
        elif max(len(base), len(body)) <= _LARGEST_COMPARED:
            difference = compress_against(base, body, checksum=True)
        else:
            return None
        age = Difference.of(earlier).age + 1
        if len(difference) > _SMALL_DIFFERENCE:
            if len(difference) > len(stored_base) // 2:
                return None
            # An old edit is stored again with each version. Once that has cost as much as a new
            # base would, take one. What differs from the last version too would be no cheaper.
            if age * len(difference) > len(stored_base):
                from_last = compress_against(last or b"", body, checksum=True)
                if age * (len(difference) - len(from_last)) > len(stored_base):
                    return None
        elif job.incremental:
            return difference_key(earlier, age, difference, job, inline=True), b""
        return difference_key(earlier, age, difference, job, inline=False), difference

    async def _version(self, key: bytes, base: bytes) -> bytes | None:
        """Return the body with this key, given its base."""
        if key == base_key(key):
            return base
        difference = Difference.of(key).inline or await self._store.page(key)
        if difference is None:
            return None
        return base if difference == _SAME_AS_BASE else decompress_against(base, difference)


def _outlasts_new_bodies(group: int, job: JobState) -> bool:
    """Return whether a new body may refer to one in this group, which is then sure to be kept."""
    return group == CROSS_RUN or (not job.incremental and group >= job.run - 1)


async def forget_old_pages(store: JobWriter) -> None:
    """Delete the bodies of a plain job's old runs, except the bases that later runs refer to.

    Call it when a run has begun. If it is stopped half way, the next run does the rest.
    """
    state = await store.read(lambda tables: tables.state)
    kept_runs = runs_with_pages(state)
    old_runs = [run for run in range(1, state.run) if run not in kept_runs]
    # A job that has turned incremental still revalidates against its plain runs' pages.
    if state.incremental or not old_runs:
        return
    with open_scratch(store.local_folder) as scratch:
        for run in kept_runs:
            async for keys in store.page_keys(run):
                for key in keys:
                    scratch.put(_BASES, base_key(key))
        for run in old_runs:
            async for keys in store.page_keys(run):
                if unused := [key for key in keys if not scratch.has(_BASES, key)]:
                    await store.delete_pages(unused)
