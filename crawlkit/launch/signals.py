"""The first Ctrl-C pauses a crawl. The second stops it at once, which is as safe as any crash."""

import os
import signal
import threading
import time
from types import FrameType

import trio

from crawlkit.launch.config import RunningCrawl
from crawlkit.rules.runs import PauseReason
from crawlkit.supervision.supervisor import current_supervision

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# A signal to the process group arrives twice: directly, and again from the supervisor. If the
# user really sends two so quickly, the supervisor stops the crawl itself.
_ECHO_SECONDS = 2.0


class Signals:
    """Handles SIGINT and SIGTERM while `watch` runs.

    It sets a plain handler, not trio's receiver, so as to reach a callback that is blocking.
    """

    def __init__(self, *, owns_process: bool) -> None:
        """With `owns_process` a second signal exits. Otherwise it raises KeyboardInterrupt."""
        self.received: int | None = None
        self._received_at = 0.0
        self._owns_process = owns_process

    async def watch(self, crawl: RunningCrawl) -> None:
        """Run as a background task of the crawl."""
        if threading.current_thread() is not threading.main_thread():
            return
        token = trio.lowlevel.current_trio_token()

        def pause() -> None:
            crawl.log.info("Pausing when the requests in flight are done. Ctrl-C again stops now.")
            crawl.control.stop(PauseReason.SIGNAL)

        def handle(number: int, frame: FrameType | None) -> None:
            if self.received is None:
                self.received, self._received_at = number, time.monotonic()
                token.run_sync_soon(pause)
            elif self._owns_process:
                if not self._is_echo():
                    os._exit(128 + number)
            elif trio.lowlevel.currently_ki_protected():  # Raising inside trio's core is unsafe.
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
                # A command that is stopping keeps ours, since the echo may be still to come.
                if self.received is None or not self._owns_process:
                    for number, handler in before.items():
                        signal.signal(number, handler or signal.SIG_DFL)

    def _is_echo(self) -> bool:
        is_soon = time.monotonic() - self._received_at < _ECHO_SECONDS
        return is_soon and current_supervision() is not None


async def _interrupt() -> None:
    raise KeyboardInterrupt
