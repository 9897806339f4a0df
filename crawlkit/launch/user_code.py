"""Sets up what the user's code runs under: its event loop, and the watch for poison pages."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from crawlkit.engine.callbacks.monitor import CallbackMonitor
from crawlkit.engine.hooks import Hooks
from crawlkit.engine.user_loop import open_user_loop
from crawlkit.launch.activity_folder import activity_folder
from crawlkit.launch.config import RunConfig
from crawlkit.spider.plugin import Plugin
from crawlkit.store.interfaces import JobWriter
from crawlkit.store.opening import JobLocation
from crawlkit.supervision.supervisor import current_supervision


@asynccontextmanager
async def open_hooks(
    config: RunConfig,
    store: JobWriter,
    location: JobLocation,
    plugins: Sequence[Plugin],
    *,
    code_hash: str,
) -> AsyncIterator[Hooks]:
    """The engine's way to the user's code. `code_hash` is that of the spider's source."""
    settings, supervision = location.settings, current_supervision()
    if supervision is not None and supervision.activity_path:
        supervision = None  # The supervised spider has started this crawl, inside its own.

    if store.local_folder is not None or store.coordinator.shared:
        folder = activity_folder(location, location.name)
    else:  # A replay or a test, whose job is in memory.
        folder = supervision.temporary_folder() if supervision else None

    restarted = supervision is not None and supervision.restarted
    async with open_user_loop(settings, config.asyncio_loop) as loop:
        monitor = CallbackMonitor(
            settings, loop, config.log, folder=folder, code_hash=code_hash, restarted=restarted
        )
        async with monitor.running():
            if supervision is not None:
                supervision.activity_path = monitor.activity.path
            yield Hooks(
                config.spider,
                plugins,
                loop=loop,
                monitor=monitor,
                test_blocking=config.inspects_answers,
            )
    if supervision is not None:
        supervision.activity_path = ""
