"""Opens the store that a `--job` value names."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path

import attrs
import trio

from crawlkit.concurrency import first_leaf
from crawlkit.model.errors import UsageError
from crawlkit.model.settings import Settings
from crawlkit.model.values import digest
from crawlkit.store.interfaces import JobBusy, JobReader, JobWriter
from crawlkit.store.lmdb.job import DiskReader, DiskWriter
from crawlkit.store.migration import MigratedView, migrate, needs_migration

ENTRY_POINTS = "crawlkit.stores"
_URL = re.compile(r"([a-z][a-z0-9+]*)://", re.IGNORECASE)
# A process that has just been killed may hold its lock for a moment longer.
_LOCK_TRIES = 15
_LOCK_PAUSE = 0.1


@attrs.frozen
class JobLocation:
    """Where a job is, and what a store that holds many jobs needs in order to find it."""

    location: str = attrs.field(repr=False)
    name: str = ""  # The spider's name, if it is known.
    arguments: str = ""  # A hash of its arguments.
    settings: Settings = attrs.Factory(Settings)
    # Given by a crawl, which waits for a store that is away. Other commands give up soon.
    warn: Callable[[str], object] | None = attrs.field(default=None, eq=False, repr=False)
    # An earlier process of this command has crashed. A cluster frees its work without waiting.
    restarted: bool = attrs.field(default=False, eq=False)


# What a store registers, under its URL scheme. The arguments are the address, whether it is for
# writing, and a nursery that lasts until the store has been closed.
Opener = Callable[[JobLocation, bool, trio.Nursery], Awaitable[JobReader]]


def arguments_tag(arguments: dict[str, str]) -> str:
    """Return a short hash that tells one spider's jobs apart by their arguments."""
    return digest(arguments).hex()[:12] if arguments else ""


def is_remote(location: str) -> bool:
    return bool(_URL.match(location))


def absolute(address: JobLocation) -> JobLocation:
    """Return an address that finds the same job from any working folder."""
    if is_remote(address.location):
        return address
    return attrs.evolve(address, location=str(Path(address.location).expanduser().absolute()))


def open_reader(address: JobLocation) -> AbstractAsyncContextManager[JobReader]:
    """Open a job for reading. Any number of readers may work beside a crawl."""
    return _open(address, write=False)


@asynccontextmanager
async def open_writer(address: JobLocation) -> AsyncIterator[JobWriter]:
    """Open a job for writing, and create it if there is none."""
    async with _open(address, write=True) as job:
        assert isinstance(job, JobWriter)
        yield job


@asynccontextmanager
async def _open(address: JobLocation, *, write: bool) -> AsyncIterator[JobReader]:
    """Open and close a store. Errors come out as themselves, and not in exception groups."""
    try:
        async with trio.open_nursery() as nursery:
            store = await _opener(address.location)(address, write, nursery)
            try:
                if await needs_migration(store):
                    store = await _migrated(store, address)
                yield store
            finally:
                await store.close()
                nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        error = first_leaf(group)
    else:
        return
    raise error


async def _migrated(store: JobReader, address: JobLocation) -> JobReader:
    if not isinstance(store, JobWriter):
        return MigratedView(store)
    await migrate(store, lease_time=address.settings.lease_time)
    return store


def _opener(location: str) -> Opener:
    """Return the opener for a folder, or the one that is registered for a URL's scheme."""
    match = _URL.match(location)
    if match is None:
        return _open_folder
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINTS, name=match[1].lower()):
        opener: Opener = entry.load()
        return opener
    raise UsageError(f"A job cannot be kept at {match[0]}. Give --job a folder or a redis:// URL.")


async def _open_folder(address: JobLocation, write: bool, nursery: trio.Nursery) -> JobReader:
    path = Path(address.location).expanduser()
    if not write:
        return DiskReader(path)
    for _ in range(_LOCK_TRIES):
        try:
            return DiskWriter(path)
        except JobBusy:
            await trio.sleep(_LOCK_PAUSE)
    return DiskWriter(path)
