"""Takes plugins through the life of a process: sessions, `open`, a pause and `close`."""

from collections.abc import Sequence
from contextlib import AsyncExitStack

import trio
from structlog.typing import FilteringBoundLogger

from crawlkit.engine.hooks import Hooks
from crawlkit.model.errors import CrawlkitError
from crawlkit.spider.definition import SpiderDefinition
from crawlkit.spider.plugin import Plugin, RunPause
from crawlkit.spider.sessions import SessionManager
from crawlkit.spider.tracebacks import describe, wrap_user_error

CLOSING_SECONDS = 30


def configure_sessions(owners: Sequence[Plugin | SpiderDefinition]) -> SessionManager:
    """Collect the sessions that the plugins and the spider name."""
    manager = SessionManager()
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
