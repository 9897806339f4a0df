"""One run of the user's code for a page, which can be told that its time is up."""

from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple, TypeVar

import trio

from crawlkit.engine.user_code.blame import timeout_cause
from crawlkit.engine.user_code.errors import original_error
from crawlkit.engine.user_code.loops import UserLoop
from crawlkit.engine.user_code.steps import Slot, current_slot
from crawlkit.engine.user_code.watchdog import CallbackInterrupted, Watchdog
from crawlkit.model.queued import QueuedRequest
from crawlkit.spider.tracebacks import CallbackAborted, user_stack

T = TypeVar("T")


class PageId(NamedTuple):
    """Names a page in the activity file. The key is the same after a restart, in the same run."""

    key: bytes
    url: str

    @classmethod
    def of(cls, queued: QueuedRequest) -> "PageId":
        return cls(queued.id.to_bytes(8) + queued.fingerprint, queued.spec.url)


class WatchedCall:
    """Runs a function on the user's loop, with its steps noted in the activity file."""

    __slots__ = ("_error", "_loop", "_page", "_scope", "_slot", "_watchdog")

    def __init__(self, page: PageId, watchdog: Watchdog, loop: UserLoop) -> None:
        self._page = page
        self._watchdog = watchdog
        self._loop = loop
        self._scope = trio.CancelScope()
        self._slot: Slot | None = None
        self._error: BaseException | None = None

    def expire(self) -> None:
        """Cancel the call, because it has used up `callback_timeout`."""
        self._scope.cancel()
        if self._slot is not None:
            self._slot.mark_expired()

    async def run(self, function: Callable[..., Coroutine[Any, Any, T]], *arguments: Any) -> T:
        """Raises what the function raises, or CallbackAborted if it ran out of time."""
        try:
            with self._scope:
                return await self._loop.call(self._run_in_slot, function, arguments)
        except BaseException as error:
            if not isinstance(original_error(error), CallbackInterrupted):
                raise
        finally:
            # Held any longer, the traceback would keep the page alive in a reference cycle.
            last_error, self._error = self._error, None
        stack = user_stack(original_error(last_error)) if last_error else ""
        raise CallbackAborted(timeout_cause(self._watchdog.activity.timeout), stack)

    async def _run_in_slot(
        self, function: Callable[..., Coroutine[Any, Any, T]], arguments: tuple[Any, ...]
    ) -> T:
        slot = self._slot = Slot(self._watchdog, self._page.key, self._page.url)
        token = current_slot.set(slot)
        try:
            return await slot.note_steps(function(*arguments))
        except BaseException as error:
            self._error = error  # A cancellation's traceback shows where the callback was waiting.
            raise
        finally:
            current_slot.reset(token)
            slot.release()
