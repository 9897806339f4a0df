"""Sets up what the user's code runs under, and takes plugins through the life of a process."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

import trio
from structlog.typing import FilteringBoundLogger

from crawlkit.engine.user_code.hooks import Hooks
from crawlkit.engine.user_code.monitor import CallbackMonitor
from crawlkit.launch.config import RunConfig
from crawlkit.model.errors import CrawlkitError
from crawlkit.model.settings import Settings
from crawlkit.spider.definition import SpiderDefinition
from crawlkit.spider.plugin import Plugin, RunPause, SessionManager
from crawlkit.spider.tracebacks import describe, wrap_user_error
from crawlkit.store.interfaces import JobWriter
from crawlkit.store.opening import JobLocation
from crawlkit.supervision.activity import activity_folder
from crawlkit.supervision.supervisor import current_supervision

CLOSING_SECONDS = 30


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
        folder = activity_folder(location.location, location.name)
    else:  # A replay or a test, whose job is in memory.
        folder = supervision.temporary_folder() if supervision else None

    restarted = supervision is not None and supervision.restarted
    monitor = CallbackMonitor(
        settings, config.log, folder=folder, code_hash=code_hash, restarted=restarted
    )
    async with monitor.running(config.asyncio_loop):
        if supervision is not None:
            supervision.activity_path = monitor.watchdog.activity.path
        yield Hooks(config.spider, plugins, monitor=monitor, test_blocking=config.inspects_answers)
    if supervision is not None:
        supervision.activity_path = ""


def configure_sessions(
    owners: Sequence[Plugin | SpiderDefinition], settings: Settings
) -> SessionManager:
    """Collect the sessions that the plugins and the spider name."""
    manager = SessionManager()
    if settings.render_in_browser:
        manager.add("default", "browser")
    for owner in owners:
        try:
            owner.configure_sessions(manager)
        except CrawlkitError:
            raise
        except Exception as error:
            raise wrap_user_error(f"{type(owner).__name__}.configure_sessions", error) from error
    return manager


async def open_plugin(plugin: Plugin, hooks: Hooks, stack: AsyncExitStack) -> None:
    """Open a plugin, to be closed with the stack."""
    try:
        await hooks.open_plugin(plugin)
    except CrawlkitError:
        raise
    except Exception as error:
        raise wrap_user_error(f"{plugin.name}.open", error) from error
    stack.push_async_callback(_close_plugin, plugin, hooks)


async def report_pause(
    plugins: Sequence[Plugin], hooks: Hooks, pause: RunPause, log: FilteringBoundLogger
) -> None:
    """Tell the plugins of a pause. One that raises must not hide why the run has stopped."""
    for plugin in plugins:
        with trio.move_on_after(CLOSING_SECONDS, shield=True):
            try:
                await hooks.on_run_paused(plugin, pause)
            except Exception as error:
                log.warning(f"{plugin.name}.on_run_paused raised", cause=describe(error))


async def _close_plugin(plugin: Plugin, hooks: Hooks) -> None:
    with trio.move_on_after(CLOSING_SECONDS, shield=True):
        try:
            await hooks.close_plugin(plugin)
        except Exception as error:
            raise wrap_user_error(f"{plugin.name}.close", error) from error
