"""The parser: has a page's callback or a request's errback run, and makes an outcome of that."""

import attrs
import trio
from msgspec.structs import asdict

from crawlkit.engine.backlog import Backlog
from crawlkit.engine.control import RunControl
from crawlkit.engine.messages import EnqueueRequests, FetchedPage, put
from crawlkit.engine.signing import Signer
from crawlkit.engine.user_code.caller import Caller, current_caller
from crawlkit.engine.user_code.calls import PageId
from crawlkit.engine.user_code.collector import CallbackInput
from crawlkit.engine.user_code.errors import (
    RaisedErrors,
    WorkersUnavailable,
    original_error,
    rebuild_error,
)
from crawlkit.engine.user_code.hooks import Hooks
from crawlkit.engine.user_code.runner import CallbackRunner
from crawlkit.model.errors import Drop, FetchFailed, HostDown
from crawlkit.model.leases import Lease
from crawlkit.model.pages import StoredPage
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.results import (
    CallbackResult,
    Dropped,
    DropReason,
    LeaseResult,
    Outcome,
    Parsed,
    PermanentFailure,
    Postponed,
    TransientFailure,
)
from crawlkit.model.settings import Settings
from crawlkit.rules.fetching import scope
from crawlkit.rules.items.prepare import IncompleteItem
from crawlkit.rules.pages.arrivals import is_anothers_page
from crawlkit.rules.runs import PauseReason
from crawlkit.spider.definition import RequestFailure, SpiderDefinition
from crawlkit.spider.request import as_answered
from crawlkit.spider.response import Response
from crawlkit.spider.tracebacks import LoopShutDown, is_interruption
from crawlkit.store.bodies import Bodies
from crawlkit.store.interfaces import JobReader
from crawlkit.store.reading import LargeValues, wait_for_event

# A bare lease is one of the kind ERRBACK, for which nothing has been fetched.
ParserInput = FetchedPage | Lease


@attrs.frozen(kw_only=True)
class Parser:
    """Runs many tasks, each of which takes one page at a time."""

    _spider: SpiderDefinition
    _hooks: Hooks
    _settings: Settings
    _store: JobReader
    _errors: RaisedErrors
    _backlog: Backlog
    _control: RunControl
    _dedup: trio.MemorySendChannel[Outcome | EnqueueRequests]
    _signer: Signer = attrs.field(init=False)

    @_signer.default
    def _make_signer(self) -> Signer:
        return Signer(self._settings)

    async def run(self, inbox: trio.abc.ReceiveChannel[ParserInput], tasks: int) -> None:
        async with trio.open_nursery() as nursery:
            spider, hooks, settings = self._spider, self._hooks, self._settings
            in_worker = None
            if settings.callback_workers > 1:
                from crawlkit.engine.workers.pool import WorkerPool

                in_worker = WorkerPool(spider, hooks, settings, self._backlog, nursery).run
            runner = CallbackRunner(spider, hooks, settings, in_worker)
            for _ in range(tasks):
                nursery.start_soon(self._serve, runner, inbox)

    async def _serve(
        self, runner: CallbackRunner, inbox: trio.abc.ReceiveChannel[ParserInput]
    ) -> None:
        while True:
            # No name holds the page, so that an idle task keeps no tree alive.
            await put(self._dedup, await self._outcome_of(runner, await inbox.receive()))

    async def _outcome_of(self, runner: CallbackRunner, message: ParserInput) -> Outcome:
        await self._backlog.wait_for_room_for_results()
        if isinstance(message, FetchedPage):
            outcome = await self._parse(runner, message)
        else:
            outcome = Outcome(message, await self._run_errback(runner, message.queued))
        # Callbacks that await all begin while there is room. Their results must not all be
        # committed at once, since a commit makes several copies of each.
        await self._backlog.wait_for_room_for_results()
        self._backlog.add_results(outcome)
        return outcome

    async def _parse(self, runner: CallbackRunner, fetched: FetchedPage) -> Outcome:
        queued, packed = fetched.lease.queued, fetched.packed
        caller = Caller(queued, public=queued.public or fetched.public)
        result: LeaseResult
        if queued.redirect_target is not None and await self._is_anothers_page(queued):
            # A callback that skips the ids it has seen would skip them when the page does count.
            result = Dropped(DropReason(scope.DUPLICATE), by_callback=True)
        else:
            result = await self._run(runner, caller, fetched.response, packed.page)
        self._backlog.remove_body(packed.page.size)

        if isinstance(result, CallbackResult):
            parsed = Parsed(
                page=packed.page,
                public=fetched.public,
                unchanged=fetched.unchanged,
                skipped=caller.callback.skipped,
                **asdict(result),
            )
            result = self._signer.sign(queued, fetched.response, parsed)
        is_stored = isinstance(result, Parsed | PermanentFailure)  # No other event names the page.
        return Outcome(
            lease=fetched.lease,
            result=result,
            sent=fetched.sent,
            status=packed.page.status,
            cookies=fetched.cookies,
            bodies=packed.bodies if is_stored else (),
        )

    async def _is_anothers_page(self, queued: QueuedRequest) -> bool:
        return await self._store.read(lambda tables: is_anothers_page(tables, queued))

    async def _run_errback(self, runner: CallbackRunner, queued: QueuedRequest) -> LeaseResult:
        caller = Caller(queued, public=queued.public)
        result = await self._run(runner, caller, await self._failure_of(queued), page=None)
        match result:
            case Dropped():
                return CallbackResult()
            case TransientFailure():  # Its request has ended already, so it cannot be retried.
                return PermanentFailure(result.cause)
        return result

    async def _failure_of(self, queued: QueuedRequest) -> RequestFailure:
        """What the errback is given, from what the job has kept of the request's last attempt."""
        ending, page = queued.ending, queued.error_page
        assert ending is not None
        # A lease can be given out while the commit that stores its last answer is being written.
        await wait_for_event(self._store, queued.previous)
        request = self._hooks.request(await LargeValues(self._store).expand(queued.spec))
        if queued.redirect_target:
            as_answered(request, await LargeValues(self._store).expand(queued.redirect_target))
        response = None
        if page is not None:
            body = await Bodies(self._store).read(page.body) or b""
            encoding = self._settings.encoding
            response = Response(request, page.url, page.status, page.headers, body, encoding)
        return RequestFailure(
            request=request,
            status=ending.status or None,
            error=rebuild_error(PermanentFailure.from_stored(ending), ending.status),
            response=response,
        )

    async def _run(
        self, runner: CallbackRunner, caller: Caller, given: CallbackInput, page: StoredPage | None
    ) -> LeaseResult:
        """Return what the user's code gave, or else what its exception means for the request."""
        queued = caller.queued
        assert queued is not None
        current_caller.set(caller)
        try:
            return await runner.run(PageId.of(queued), given)
        except BaseException as error:
            if is_interruption(error):
                raise
            return self._result_of_error(error, queued, page)

    def _result_of_error(
        self, error: BaseException, queued: QueuedRequest, page: StoredPage | None
    ) -> LeaseResult:
        raised = original_error(error)
        match raised:
            case Drop():
                return Dropped(DropReason(raised.reason, raised.detail), by_callback=True)
            case HostDown():
                self._control.hook_raised("self.fetch", raised)
                return Postponed(f"self.fetch: {raised}")
            case FetchFailed():
                return TransientFailure(f"self.fetch: {raised}", retryable=False)
            case IncompleteItem():
                return PermanentFailure(str(raised), page=page)
            case WorkersUnavailable():
                self._control.stop(PauseReason.ERROR, raised)
                return Postponed("no worker could run its callback")
            case LoopShutDown():
                self._control.stop(PauseReason.ASKED)
                return Postponed(str(raised))
        return self._errors.record(queued.id, error, page)
