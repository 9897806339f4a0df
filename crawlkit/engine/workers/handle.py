"""One worker process, as the crawling process sees it."""

import contextvars
import itertools
import os
import signal
import socket
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

import attrs
import trio

from crawlkit.engine.user_code.caller import current_caller
from crawlkit.engine.user_code.calls import PageId
from crawlkit.engine.user_code.collector import CallbackInput
from crawlkit.engine.user_code.monitor import CallbackMonitor
from crawlkit.engine.workers import messages
from crawlkit.engine.workers.forking import flush_output, fork_worker
from crawlkit.engine.workers.messages import PoolChannel, SentError, dump_for_worker
from crawlkit.model.errors import CrawlkitError
from crawlkit.model.results import CallbackResult
from crawlkit.spider.definition import SpiderDefinition
from crawlkit.spider.request import request_of
from crawlkit.supervision.activity import ActivityFile, Death
from crawlkit.supervision.hangs import HangDetector, check_interval

_EXIT_SECONDS = 2.0


class WorkerDied(Exception):
    """The worker died before it gave the callback's result."""

    def __init__(self, *, blamed: bool) -> None:
        self.blamed = blamed  # Some page in flight is now a suspect or a culprit.


@attrs.define
class _Call:
    """A callback that has been sent to the worker."""

    context: contextvars.Context  # Says on whose behalf its fetches are made.
    ended: trio.Event = attrs.Factory(trio.Event)
    reply: messages.CallbackEnded | None = None
    is_waiting: bool = False
    queries: list[int] = attrs.Factory(list)


class WorkerHandle:
    """Sends a worker its callbacks, answers its queries, and learns from its death."""

    def __init__(
        self,
        main: Callable[[socket.socket, ActivityFile], None],
        spider: SpiderDefinition,
        monitor: CallbackMonitor,
        on_change: Callable[[], None],
    ) -> None:
        """Fork a process that runs `main`. `on_change` is called when it may have more room."""
        self.is_open = True  # It takes new callbacks.
        self.busy_calls = 0  # Those that are running or queued, and not awaiting something.
        self._spider = spider
        self._monitor = monitor
        self._on_change = on_change
        self._calls: dict[int, _Call] = {}
        self._call_ids = itertools.count(1)
        self._query_scopes: dict[int, trio.CancelScope] = {}
        self._token = trio.lowlevel.current_trio_token()
        self._exited = trio.Event()
        self._exit_code: int | None = None
        self._hung = False
        self._blamed = False

        with ExitStack() as undo:
            self._activity = monitor.create_activity_file()
            undo.callback(self._activity.discard)
            ours, theirs = socket.socketpair()
            undo.callback(ours.close)
            self._channel = PoolChannel(ours)
            flush_output(spider)
            with theirs:
                run = partial(main, theirs, self._activity)
                self._pid = fork_worker(run, keep=theirs.fileno(), on_exit=self._on_exit)
            undo.pop_all()

    @property
    def load(self) -> tuple[int, int]:
        """Lower for the worker that should get the next callback."""
        return self.busy_calls, len(self._calls)

    async def run_callback(self, page: PageId, given: CallbackInput) -> CallbackResult:
        """Raises what the callback raises, or WorkerDied."""
        pickled = dump_for_worker(given, self._spider)
        call_id = next(self._call_ids)
        state = current_caller.get().callback
        state.on_waits = lambda waits: self._channel.send(messages.HostWaits(call_id, waits))
        call = self._calls[call_id] = _Call(contextvars.copy_context())
        self.busy_calls += 1
        try:
            self._channel.send(messages.RunCallback(call_id, page, pickled))
            await call.ended.wait()
        finally:
            state.on_waits = None
            self._forget(call_id)

        if call.reply is None:
            raise WorkerDied(blamed=self._blamed)
        if isinstance(call.reply.result, SentError):
            raise call.reply.result.from_callback()
        if call.reply.skipped:
            state.skipped = True
        return call.reply.result

    def retire(self) -> None:
        """Take no more callbacks, and exit when those in flight have ended."""
        self.is_open = False
        if not self._calls:
            with suppress(OSError):
                self._channel.socket.shutdown(socket.SHUT_WR)

    async def serve(self) -> None:
        """Handle the worker's messages until it exits. Cancelling this ends the worker."""
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._channel.keep_sending)
                nursery.start_soon(self._kill_if_hung)
                async for message in self._channel.messages():
                    self._handle(message, nursery)
                nursery.cancel_scope.cancel()
            self.is_open = False
            await self._wait_for_exit()
            self._note_death()
        finally:
            self.is_open = False
            with trio.CancelScope(shield=True):
                await self._wait_for_exit()
            self._channel.socket.close()
            self._activity.discard()
        for call in self._calls.values():
            call.ended.set()
        self._on_change()

    def _handle(self, message: object, nursery: trio.Nursery) -> None:
        match message:
            case messages.CallbackEnded() if message.call_id in self._calls:
                call = self._calls[message.call_id]
                call.reply = message
                call.ended.set()
            case messages.CallbackWaiting() if message.call_id in self._calls:
                self._calls[message.call_id].is_waiting = True
                self.busy_calls -= 1
                self._on_change()
            case messages.RuntimeCall():
                self._start_query(message, nursery)
            case messages.CancelQuery() if message.query_id in self._query_scopes:
                self._query_scopes[message.query_id].cancel()
            case messages.LogMessage():
                fields = dict(message.fields)
                getattr(self._spider.logger, message.level)(fields.pop("event", ""), **fields)
            case messages.PauseCrawl():
                self._spider.pause()

    def _start_query(self, query: messages.RuntimeCall, nursery: trio.Nursery) -> None:
        call = self._calls.get(query.call_id)
        if call is None:
            error = CrawlkitError(f"In a worker, self.{query.method} works only during a callback.")
            self._channel.send(messages.Answer(query.query_id, error=SentError.of(error)))
            return
        call.queries.append(query.query_id)
        self._query_scopes[query.query_id] = trio.CancelScope()
        call.context.run(nursery.start_soon, self._answer, query)

    async def _answer(self, query: messages.RuntimeCall) -> None:
        request = request_of(query.spec, query.key, self._spider)
        value: bytes | bool
        try:
            with self._query_scopes[query.query_id]:
                if query.method == "fetch":
                    value = dump_for_worker(await self._spider.fetch(request), self._spider)
                else:
                    value = await self._spider.seen(request)
                self._channel.send(messages.Answer(query.query_id, value))
        except Exception as error:
            self._channel.send(messages.Answer(query.query_id, error=SentError.of(error)))
        finally:
            del self._query_scopes[query.query_id]

    def _forget(self, call_id: int) -> None:
        call = self._calls.pop(call_id)
        for query_id in call.queries:
            if query_id in self._query_scopes:
                self._query_scopes[query_id].cancel()
        if not call.is_waiting:
            self.busy_calls -= 1
        if not self.is_open:
            self.retire()
        self._on_change()

    async def _kill_if_hung(self) -> None:
        hangs = HangDetector(self._activity)
        while self._activity.timeout is not None:
            await trio.sleep(check_interval(self._activity.timeout))
            to_send = hangs.signal_to_send()
            if to_send is not None:
                self._hung = to_send is signal.SIGKILL
                self._send_signal(to_send)

    def _on_exit(self, exit_code: int) -> None:
        """Called on the thread that waited for the process."""
        self._exit_code = exit_code
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(self._note_exit)

    def _note_exit(self) -> None:
        self._exited.set()
        # A process that a callback forked may still hold the other end, so end the reading here.
        with suppress(OSError):
            self._channel.socket.shutdown(socket.SHUT_RD)

    async def _wait_for_exit(self) -> None:
        """Let the worker exit by itself, and kill it if it does not."""
        with suppress(OSError):
            self._channel.socket.shutdown(socket.SHUT_WR)
        with trio.move_on_after(_EXIT_SECONDS):
            await self._exited.wait()
        self._send_signal(signal.SIGKILL)
        await self._exited.wait()

    def _send_signal(self, number: int) -> None:
        if self._exit_code is None:
            with suppress(ProcessLookupError):
                os.kill(self._pid, number)

    def _note_death(self) -> None:
        assert self._exit_code is not None
        self._activity.record_death(Death(self._exit_code, hung=self._hung))
        self._blamed = self._monitor.note_death(self._activity)
