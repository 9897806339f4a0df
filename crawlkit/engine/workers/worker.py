"""A worker process: runs the callbacks that its pool sends, several at once if they await."""

import itertools
import re
import socket
from collections.abc import AsyncGenerator
from contextvars import ContextVar
from typing import Any, NoReturn, TypeVar

import attrs
import structlog
import trio
from msgspec.structs import replace
from structlog.typing import EventDict, FilteringBoundLogger

from crawlkit.engine.user_code.caller import CallbackState, Caller, UserLoop, current_caller
from crawlkit.engine.user_code.collector import CallbackInput, collect
from crawlkit.engine.user_code.watchdog import Watchdog, open_watchdog
from crawlkit.engine.workers import messages
from crawlkit.engine.workers.forking import flush_output
from crawlkit.engine.workers.messages import SentError, WorkerChannel, load_in_worker
from crawlkit.model.results import CallbackResult
from crawlkit.model.settings import Settings
from crawlkit.spider.arguments import Published
from crawlkit.spider.definition import SpiderDefinition, attach, crawl_of
from crawlkit.spider.logs import add_traceback
from crawlkit.spider.request import Request, key_of, spec_of
from crawlkit.spider.response import Response
from crawlkit.supervision.activity import ActivityFile

T = TypeVar("T")

_PARENTS_CONNECTION = re.compile(
    r"a different (event )?loop|Socket operation on non-socket|SQLite objects created in a thread"
)

_call_id: ContextVar[int] = ContextVar("call_id", default=0)


def run_worker(
    sock: socket.socket,
    activity: ActivityFile,
    spider: SpiderDefinition,
    settings: Settings,
    *,
    has_item_steps: bool,
) -> None:
    """The worker's main function. It returns when the pool closes the socket."""

    async def serve() -> None:
        Watchdog.release_timer()
        channel = WorkerChannel(sock)
        async with open_watchdog(settings, activity) as watchdog:
            runtime = _WorkerRuntime(spider, channel, watchdog.loop)
            server = _Server(spider, settings, channel, watchdog, has_item_steps)
            with attach(spider, runtime):
                await server.run(runtime)

    trio.run(serve)


@attrs.frozen
class _Server:
    """Reads the pool's messages, and runs each callback in a task of its own."""

    _spider: SpiderDefinition
    _settings: Settings
    _channel: WorkerChannel
    _watchdog: Watchdog
    _has_item_steps: bool
    _calls: dict[int, CallbackState] = attrs.field(factory=dict, init=False)

    async def run(self, runtime: "_WorkerRuntime") -> None:
        async with trio.open_nursery() as nursery:
            async for message in self._channel.messages():
                match message:
                    case messages.RunCallback():
                        self._calls[message.call_id] = CallbackState()
                        nursery.start_soon(self._run_callback, message)
                        nursery.start_soon(self._report_if_waiting, message.call_id)
                    case messages.HostWaits() if message.call_id in self._calls:
                        self._calls[message.call_id].waits = message.waits
                    case messages.Answer():
                        runtime.deliver(message)
            nursery.cancel_scope.cancel()

    async def _run_callback(self, message: messages.RunCallback) -> None:
        caller = Caller(callback=self._calls[message.call_id])
        current_caller.set(caller)
        _call_id.set(message.call_id)
        try:
            given = load_in_worker(message.given, self._spider)
            result = await self._watchdog.run(message.page, self._collect, given)
            # Inside the `try`, since an item that is left for a step may not be picklable.
            self._channel.send(
                messages.CallbackEnded(message.call_id, result, caller.callback.skipped)
            )
        except trio.Cancelled:
            raise
        except BaseException as error:
            self._channel.send(
                messages.CallbackEnded(message.call_id, _explained(error), skipped=False)
            )
        finally:
            del self._calls[message.call_id]

    async def _collect(self, given: CallbackInput) -> CallbackResult:
        try:
            return await collect(self._spider, given, self._settings, self._has_item_steps)
        finally:
            flush_output(self._spider)

    async def _report_if_waiting(self, call_id: int) -> None:
        """Once the callback has had its first step, say so if it has not ended."""
        await trio.lowlevel.checkpoint()
        await self._watchdog.loop.call(_do_nothing)
        if call_id in self._calls:
            self._channel.send(messages.CallbackWaiting(call_id))


def _explained(error: BaseException) -> SentError:
    """The error for the pool, with a hint if it came of using a connection of the parent's."""
    sent = SentError.of(error)
    if not _PARENTS_CONNECTION.search(sent.failure.error_message):
        return sent
    cause = (
        f"{sent.failure.cause}. With callback_workers, a connection that on_start opened does not"
        " work in a callback: open it there, when it is first needed"
    )
    return sent._replace(failure=replace(sent.failure, cause=cause))


async def _do_nothing() -> None:
    """Returns once the user's loop has got past what was queued on it earlier."""


class _WorkerRuntime:
    """What a crawl offers its spider, in a worker. Most of it is asked of the crawling process."""

    def __init__(self, spider: SpiderDefinition, channel: WorkerChannel, loop: UserLoop) -> None:
        self._inherited = crawl_of(spider)  # The fork's copy of the crawling process's.
        self._spider = spider
        self._channel = channel
        self._loop = loop
        self._query_ids = itertools.count(1)
        self._waiting: dict[int, trio.MemorySendChannel[messages.Answer]] = {}
        self.log: FilteringBoundLogger = structlog.wrap_logger(
            structlog.ReturnLogger(),
            processors=[add_traceback, self._forward_message],
            wrapper_class=structlog.make_filtering_bound_logger(0),
        ).bind()

    async def fetch(self, request: Request) -> Response:
        pickled = await self._loop.call_in_trio(self._query, "fetch", request)
        response: Response = load_in_worker(pickled, self._spider)
        return response

    async def seen(self, request: Request) -> bool:
        return bool(await self._loop.call_in_trio(self._query, "seen", request))

    def too_old(self, published: Published) -> bool:
        return self._inherited.too_old(published)

    def pause(self) -> None:
        self._channel.send(messages.PauseCrawl())

    def iterate(self, generator: AsyncGenerator[T, None]) -> AsyncGenerator[T, None]:
        return self._loop.iterate(generator)

    def deliver(self, answer: messages.Answer) -> None:
        if answer.query_id in self._waiting:
            self._waiting[answer.query_id].send_nowait(answer)

    async def _query(self, method: str, request: Request) -> Any:
        query_id = next(self._query_ids)
        self._waiting[query_id], answers = trio.open_memory_channel[messages.Answer](1)
        self._channel.send(
            messages.RuntimeCall(
                query_id, _call_id.get(), method, spec_of(request), key_of(request)
            )
        )
        try:
            answer = await answers.receive()
        except trio.Cancelled:
            self._channel.send(messages.CancelQuery(query_id))
            raise
        finally:
            del self._waiting[query_id]
        if answer.error is not None:
            raise answer.error.copy()
        return answer.value

    def _forward_message(self, logger: object, level: str, event: EventDict) -> NoReturn:
        """End the processor chain here: the crawling process masks and renders the message."""
        fields = {
            name: value if type(value) in (int, float, bool, type(None)) else str(value)
            for name, value in event.items()
        }
        self._channel.send(messages.LogMessage(level, fields))
        raise structlog.DropEvent
