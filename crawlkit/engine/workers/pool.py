"""The pool of worker processes that `callback_workers` asks for."""

from functools import partial

import trio

from crawlkit.engine.backlog import Backlog
from crawlkit.engine.user_code.calls import PageId
from crawlkit.engine.user_code.collector import CallbackInput
from crawlkit.engine.user_code.errors import WorkersUnavailable
from crawlkit.engine.user_code.hooks import Hooks
from crawlkit.engine.workers.handle import WorkerDied, WorkerHandle
from crawlkit.engine.workers.worker import run_worker
from crawlkit.model.results import CallbackResult
from crawlkit.model.settings import Settings
from crawlkit.spider.definition import SpiderDefinition
from crawlkit.spider.tracebacks import describe

# One to run and one in hand, so that a worker never waits for the crawling process.
_BUSY_CALLS_PER_WORKER = 2
# While the workers are the bottleneck, results are passed on in batches this far apart.
_BATCH_SECONDS = 0.1
_MAX_HELD_BYTES = 2**20  # Larger items go on at once, so that the backlog counts them.
# Deaths that no page explains, as one page sees them in a row.
_MAX_UNEXPLAINED_DEATHS = 5


class WorkerPool:
    """Forks workers as they are needed, so each has all that `on_start` put on the spider."""

    def __init__(
        self,
        spider: SpiderDefinition,
        hooks: Hooks,
        settings: Settings,
        backlog: Backlog,
        nursery: trio.Nursery,
    ) -> None:
        """The workers end when the nursery is cancelled."""
        self._spider = spider
        self._hooks = hooks
        self._monitor = hooks.monitor
        self._size = settings.callback_workers
        self._backlog = backlog
        self._nursery = nursery
        self._main = partial(
            run_worker, spider=spider, settings=settings, has_item_steps=hooks.has_item_steps
        )
        self._workers: list[WorkerHandle] = []
        self._logins = hooks.logins
        # The pages that wait for a worker, in order. One is woken for each place that comes free.
        self._queue = trio.lowlevel.ParkingLot()
        self._batch = trio.lowlevel.ParkingLot()  # The pages whose results are being held.
        self._batch_due = 0.0

    async def run(self, page: PageId, given: CallbackInput) -> CallbackResult:
        """Run a callback in some worker. Raises what it raises."""
        result = await self._run_through_deaths(page, given)
        if sum(len(item.data) for item in result.items) <= _MAX_HELD_BYTES:
            await self._wait_for_batch()
        return result

    async def _wait_for_batch(self) -> None:
        """Hold a result while other pages keep the workers busy.

        A commit for each page would cost the crawling process twice the CPU that batches do.
        """
        if not self._queue:
            self._batch.unpark_all()
            return
        if not self._batch:
            self._batch_due = trio.current_time() + _BATCH_SECONDS
        with trio.move_on_at(self._batch_due):
            await self._batch.park()

    async def _run_through_deaths(self, page: PageId, given: CallbackInput) -> CallbackResult:
        """If the worker dies, try another. A page that is found to be the cause fails."""
        unexplained_deaths = 0
        while unexplained_deaths < _MAX_UNEXPLAINED_DEATHS:
            await self._monitor.enter(page)
            try:
                worker = await self._free_worker()
                return await worker.run_callback(page, given)
            except WorkerDied as death:
                if not death.blamed:
                    unexplained_deaths += 1
            finally:
                self._monitor.leave()
        raise WorkersUnavailable(
            "The callback workers keep dying, before they begin a callback."
            " Check the machine's memory, or run with -s callback_workers=1."
        )

    async def _free_worker(self) -> WorkerHandle:
        while True:
            await self._backlog.wait_for_room_for_results()
            self._replace_workers()
            worker = min(self._workers, key=lambda worker: worker.load)
            if worker.busy_calls < _BUSY_CALLS_PER_WORKER:
                return worker
            await self._queue.park()

    def _replace_workers(self) -> None:
        """Fork any that are missing. A login replaces all, so that each sees what it has set."""
        if self._logins != self._hooks.logins:
            self._logins = self._hooks.logins
            for worker in self._workers:
                worker.retire()
        self._workers = [worker for worker in self._workers if worker.is_open]
        while len(self._workers) < self._size:
            try:
                worker = WorkerHandle(self._main, self._spider, self._monitor, self._wake_one)
            except Exception as error:
                raise WorkersUnavailable(
                    f"Cannot start a callback worker ({describe(error)}). Lower callback_workers."
                ) from None
            self._workers.append(worker)
            self._nursery.start_soon(worker.serve)

    def _wake_one(self) -> None:
        self._queue.unpark()
