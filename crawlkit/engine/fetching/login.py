"""Runs the spider's `authenticate`: at the start, and once each time that its login expires.

A request is *caught* when `is_logged_out` says yes to its answer. A login has *helped* once a
request that was caught gets through. The log records when each login began and ended, and the
headers that it set, so that one worker's login can serve a whole cluster.
"""

from collections.abc import Awaitable, Callable
from functools import partial

import attrs
import trio
from msgspec.structs import replace
from structlog.typing import FilteringBoundLogger

from crawlkit.engine.control import RunControl
from crawlkit.engine.fetching.request_headers import RequestHeaders
from crawlkit.engine.messages import CommitQueue
from crawlkit.engine.user_code.caller import Caller, calling_as, current_caller
from crawlkit.engine.user_code.hooks import Hooks
from crawlkit.model.errors import CrawlkitError
from crawlkit.model.events import LoginFinished, LoginStarted
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.request import RequestSpec
from crawlkit.model.results import PermanentFailure, Postponed
from crawlkit.rules.fetching.logins import (
    MAX_UNHELPFUL_LOGINS,
    LoginAttempts,
    LoginStep,
    LogoutSuspects,
)
from crawlkit.rules.runs import PauseReason
from crawlkit.rules.tables import Tables
from crawlkit.rules.transaction import Transaction
from crawlkit.spider.request import spec_of
from crawlkit.spider.response import Response
from crawlkit.store.interfaces import JobWriter
from crawlkit.web.urls import Url

LOGGED_OUT = "logged out, says is_logged_out"
_STILL_LOGGED_OUT = f"{LOGGED_OUT}, and {MAX_UNHELPFUL_LOGINS} logins did not help"
_LEADER_LOCK = "authenticate"


@attrs.define(kw_only=True)
class Login:
    _store: JobWriter
    _hooks: Hooks
    _headers: RequestHeaders
    _journal: CommitQueue
    _control: RunControl
    _log: FilteringBoundLogger
    # Present while this process logs in, and set when that ends.
    _under_way: trio.Event | None = attrs.field(default=None, init=False)
    _attempts: LoginAttempts = attrs.field(factory=LoginAttempts, init=False)
    _suspects: LogoutSuspects = attrs.field(factory=LogoutSuspects, init=False)
    _started: bool = attrs.field(default=False, init=False)
    _failed: bool = attrs.field(default=False, init=False)  # It has paused the run.
    # The headers of the latest login that this process has made or adopted, and when it adopted.
    _login_headers: dict[str, str] = attrs.field(factory=dict, init=False)
    _adopted_at: float = attrs.field(default=0.0, init=False)

    @property
    def applies(self) -> bool:
        """Whether the current request is subject to logins. A login's own requests are not."""
        return self._started and not current_caller.get().in_login

    @property
    def has_failed(self) -> bool:
        return self._failed

    async def start(self) -> None:
        """Log in for the first time in this process."""
        await self._exclusively(self._authenticate)
        self._started = True

    async def wait(self) -> bool:
        """Wait for a login that is under way, and return whether there was one."""
        is_anywhere = await self._store.read(_is_logging_in)
        if self._under_way is not None:
            await self._under_way.wait()
        elif is_anywhere:
            await self._exclusively(self._take_over)
        else:
            return False
        return True

    async def has_changed_since(self, time: float) -> bool:
        """Whether a login has been under way at any moment after that time."""
        return self._adopted_at > time or await self._store.read(partial(_has_changed_since, time))

    async def check(
        self, response: Response, began: float, *, is_known_good: bool = False
    ) -> Postponed | PermanentFailure | None:
        """Return None if an answer is no sign of a lost login, or else what becomes of its request.

        `began` is when the request was sent, before any of its redirects.
        """
        if response.status >= 500 or response.status == 429:
            return None  # Such an error says nothing of the login, and is retried.
        with calling_as(replace(current_caller.get(), in_login=True)):
            is_caught = not is_known_good and await self._hooks.is_logged_out(response)
        key, spec = response.request.fingerprint, spec_of(response.request)
        if is_caught:
            return await self._recover(key, spec, began)
        worked = response.status < 400
        if worked:
            self._attempts.note_worked(spec.callback, began)
            if spec.method == "GET":
                self._suspects.note_worked(spec.url)
        if self._attempts.in_question:
            proves_login = worked and not await self.has_changed_since(began)
            self._attempts.got_through(key, proves_login=proves_login)
        return None

    async def check_diversion(
        self, queued: QueuedRequest, to: Url, began: float
    ) -> Postponed | None:
        """Log in again if a temporary redirect to a page that may not be fetched calls for that.

        Returns None if the request is to be dropped, as it would be with no login.
        """
        if not self.applies:
            return None
        key, spec = queued.fingerprint, queued.spec
        is_newer = await self.has_changed_since(began) or self._under_way is not None
        if not self._attempts.may_be_sign_on(key, spec.callback, to, login_is_newer=is_newer):
            return None
        result = await self._recover(key, spec, began)
        return result if isinstance(result, Postponed) else None

    def give_up(self) -> None:
        """Pause the run, because no request is left that could show whether the login works."""
        self._failed = True
        message = f"The site still treats us as logged out after {MAX_UNHELPFUL_LOGINS} logins."
        advice = "the credentials, authenticate() and is_logged_out(), then run the same command."
        if suspects := self._suspects.likeliest():
            urls = "".join(f"\n  {url}" for url in suspects)
            message += (
                f" The login worked at first, so one of these may be a link that logs out:{urls}\n"
                f"If so, leave it out with exclude_url_regex. If not, check {advice}"
            )
        else:
            message += f" Check {advice}"
        self._control.stop(PauseReason.ERROR, CrawlkitError(message))

    async def _recover(
        self, key: bytes, spec: RequestSpec, began: float
    ) -> Postponed | PermanentFailure:
        with current_caller.get().waiting():
            # Look again after each wait: another task may have begun a login meanwhile.
            while True:
                await self.wait()
                await self._adopt_headers()
                login_is_newer = await self.has_changed_since(began)
                run_has_pages = await self._store.read(_has_pages)
                if self._under_way is None:
                    break
            if self._failed:
                return Postponed(LOGGED_OUT, restart=True)
            step = self._attempts.caught(
                key,
                spec.callback,
                began,
                login_is_newer=login_is_newer,
                run_has_pages=run_has_pages,
            )
            if step in (LoginStep.LOG_IN, LoginStep.RESTART):
                self._suspects.note_caught(spec.url, begins_login=step is LoginStep.LOG_IN)
            if step is LoginStep.LOG_IN:
                self._log.info("The login has expired, so authenticate() runs again")
                await self._exclusively(partial(self._authenticate_unless_done, began))
        if step is LoginStep.FAIL:
            return PermanentFailure(_STILL_LOGGED_OUT)
        if step is LoginStep.HOLD:
            return Postponed(_STILL_LOGGED_OUT, restart=True, park=True)
        if step is LoginStep.PAUSE:
            self.give_up()
        return Postponed(LOGGED_OUT, restart=True)

    async def _adopt_headers(self) -> None:
        """Try the headers of another worker's login, before making one more.

        Where a new token cancels the one before, each worker's login would log the others out.
        """
        shared = await self._store.read(lambda tables: tables.state.login_headers)
        if shared and shared != self._login_headers:
            self._headers.update_spider_headers(shared)
            self._login_headers, self._adopted_at = shared, self._store.now()

    async def _exclusively(self, work: Callable[[], Awaitable[None]]) -> None:
        """Do the work while this process's requests wait, and no other worker logs in."""
        self._under_way = ended = trio.Event()
        try:
            await self._store.coordinator.run_as_leader(_LEADER_LOCK, work)
        finally:
            self._under_way = None
            ended.set()

    async def _authenticate_unless_done(self, since: float) -> None:
        """Log in, unless another worker did so while this one waited for the leader lock."""
        if await self._store.read(lambda tables: tables.state.login_finished_at <= since):
            await self._authenticate()

    async def _take_over(self) -> None:
        """Log in if the worker that began to has died."""
        if await self._store.read(_is_logging_in):
            await self._authenticate()

    async def _authenticate(self) -> None:
        await self._journal.commit(lambda txn: txn.emit(LoginStarted))
        before = self._headers.spider_headers()
        # The requests that wait for it may hold all of the host's slots, so it waits for none.
        with calling_as(Caller(holds_slot=True, starting=True, in_login=True)):
            try:
                await self._hooks.authenticate()
            except Exception as error:
                self._failed = True
                self._control.hook_raised("authenticate", error)
        self._login_headers = dict(self._headers.spider_headers().items() - before.items())
        await self._journal.commit(partial(_finish_login, self._login_headers))


def _finish_login(headers: dict[str, str], txn: Transaction) -> None:
    # The headers are secrets, so they are stored only if another worker can use them.
    txn.emit(LoginFinished, headers if txn.other_workers else {})


def _is_logging_in(tables: Tables) -> bool:
    return tables.state.login_started_at > tables.state.login_finished_at


def _has_changed_since(time: float, tables: Tables) -> bool:
    return _is_logging_in(tables) or tables.state.login_finished_at > time


def _has_pages(tables: Tables) -> bool:
    return bool(tables.state.counts.get("pages"))
