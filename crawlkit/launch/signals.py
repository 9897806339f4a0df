"""The first Ctrl-C pauses a crawl. The second stops it at once, which is as safe as any crash."""

import os
import signal
import threading
from types import FrameType

import trio

from crawlkit.launch.config import RunningCrawl
from crawlkit.rules.runs import PauseReason

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Signals:
    """A plain handler, not trio's receiver, so that it also reaches a callback that is blocking."""

    def __init__(self, *, owns_process: bool) -> None:
        self._owns_process = owns_process
        self.received: int | None = None

    async def watch(self, crawl: RunningCrawl) -> None:
        if threading.current_thread() is not threading.main_thread():
            return
        token = trio.lowlevel.current_trio_token()

        def pause() -> None:
            crawl.log.info("Pausing when the requests in flight are done. Ctrl-C again stops now.")
            crawl.control.stop(PauseReason.SIGNAL)

        def handle(number: int, frame: FrameType | None) -> None:
            if self.received is None:
                self.received = number
                token.run_sync_soon(pause)
            elif self._owns_process:
                os._exit(128 + number)
            elif trio.lowlevel.currently_ki_protected():
                token.run_sync_soon(nursery.start_soon, _interrupt)
            else:
                raise KeyboardInterrupt

        # A shell starts background jobs with SIGINT ignored, and means it.
        wanted = [number for number in _SIGNALS if signal.getsignal(number) is not signal.SIG_IGN]
        async with trio.open_nursery() as nursery:
            before = {number: signal.signal(number, handle) for number in wanted}
            try:
                await trio.sleep_forever()
            finally:
                for number, handler in before.items():
                    signal.signal(number, handler or signal.SIG_DFL)


async def _interrupt() -> None:
    raise KeyboardInterrupt
