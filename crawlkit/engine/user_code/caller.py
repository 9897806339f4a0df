"""On whose behalf the user's code is running, which `self.fetch` and `self.seen` must know.

A spider calls those with no such argument, so it is kept in a context variable.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

import attrs

from crawlkit.engine.user_code.deadlines import CallbackDeadline
from crawlkit.model.queued import QueuedRequest


@attrs.define
class CallbackState:
    """What changes while a callback, or `start_requests`, runs."""

    deadline: CallbackDeadline | None = None
    skipped: bool = False  # `seen()` or `too_old()` has said yes to it.


@attrs.frozen
class Caller:
    """The request or hook that the current task is working for."""

    # The request that is being fetched or parsed. None in a hook such as `on_start`.
    queued: QueuedRequest | None = None
    # It descends from a page at a public address, so it may not reach a private one.
    public: bool = False
    # It runs inside a fetcher, which holds one of its host's slots already.
    holds_slot: bool = False
    callback: CallbackState = attrs.Factory(CallbackState)
    # It is `on_start`, `authenticate` or `start_requests`.
    starting: bool = False
    # It is `authenticate` or `is_logged_out`, whose own fetches must not wait for a login.
    in_login: bool = False

    def can_wait_in_queue_of(self, host: str) -> bool:
        """Whether its request can go back to the frontier, to wait out this host's outage there."""
        if self.queued is None:
            return False
        return self.holds_slot or self.queued.url.host == host

    def waiting(self) -> AbstractContextManager[None]:
        """Keep the time spent waiting for a host from counting against the callback's limit."""
        deadline = self.callback.deadline
        return deadline.suspended() if deadline else nullcontext()


current_caller: ContextVar[Caller] = ContextVar("caller", default=Caller())  # noqa: B039


@contextmanager
def calling_as(caller: Caller) -> Iterator[None]:
    """Make this the current caller, inside the block."""
    token = current_caller.set(caller)
    try:
        yield
    finally:
        current_caller.reset(token)
