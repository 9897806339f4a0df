"""A job whose log a test writes by hand, and which drives outputs as a crawl does."""

from contextlib import AsyncExitStack, asynccontextmanager
from copy import deepcopy

import attrs
import trio

from crawlkit.concurrency import first_leaf
from crawlkit.model.events import ItemRemoved, ItemRetracted, RunAccepted, RunStarted
from crawlkit.model.rows import FORMAT
from crawlkit.model.settings import Settings
from crawlkit.outputs.export import export
from crawlkit.outputs.output import output_context
from crawlkit.outputs.registry import output_for
from crawlkit.outputs.selection import RunOutputs
from crawlkit.rules.items.delivery import Source, publish, record_of
from crawlkit.rules.items.prepare import prepare_item
from crawlkit.spider.log_source import LogSource
from crawlkit.store.memory import MemoryStore

_PAGE = Source(request=0, fingerprint=b"page")


def numbered(*numbers):
    return [{"n": n} for n in numbers]


async def _run(output, context):
    await context.load()
    await output.run(context)


class LoggedJob:
    def __init__(self, name="shop"):
        self.name = name
        self.store = MemoryStore()
        self.settings = Settings()
        self.notes = []

    def set(self, **settings):
        self.settings = attrs.evolve(self.settings, **settings)

    async def start(self, items=(), *, incremental=False, clean=True):
        """Begin a run."""

        def rule(txn):
            txn.emit(RunStarted, txn.state.run + 1, incremental, format=FORMAT)
            txn.count("pages" if clean else "failed")

        await self.store.commit(rule)
        return await self.emit(items)

    async def emit(self, items):
        def rule(txn):
            for item in items:
                prepared = prepare_item(item, None, self.settings)
                publish(txn, prepared, _PAGE, record_of(txn, prepared), update=False)
            return list(txn.emitted)

        return await self.store.commit(rule)

    async def retract(self, *events):
        def rule(txn):
            for e in events:
                txn.emit(ItemRetracted, e.data, 0, e.key, e.digest, e.content, e.seq)

        await self.store.commit(rule)

    async def remove(self, *events):
        def rule(txn):
            for e in events:
                txn.emit(ItemRemoved, e.data, 0, e.key, e.digest, e.content)

        await self.store.commit(rule)

    async def accept(self):
        await self.store.commit(lambda txn: txn.emit(RunAccepted, txn.state.run, 0, 0, 0))

    def drop_log(self):
        """As `compact --drop-items` does."""
        self.store.job.records.clear()

    @asynccontextmanager
    async def writing(self, *targets, overwrite=False, ending="finished"):
        """Gives `deliver(items)`, which waits for the outputs. With no `ending`, they die."""
        source = LogSource(self.store, self.settings, self.name, deepcopy(self.store.txn.state))
        source.hurried.set()
        self.notes, self.failing = source.notes, source.failing
        outputs = RunOutputs(targets=targets, overwritten=targets if overwrite else ())
        contexts = []

        async def deliver(items):
            await self.emit(items)
            while not all(context.caught_up for context in contexts):
                await self.store.frontier.changed.wait()

        try:
            async with AsyncExitStack() as stack, trio.open_nursery() as nursery:
                await outputs.open(source, stack, new_run=False)
                for output in await outputs.for_run(source, stack):
                    contexts.append(output_context(source, output))
                    nursery.start_soon(_run, output, contexts[-1])
                yield deliver
                source.end(ending) if ending else nursery.cancel_scope.cancel()
        except BaseExceptionGroup as group:
            raise first_leaf(group) from None

    async def write(self, *targets, **options):
        async with self.writing(*targets, **options):
            pass

    async def export(self, target, *, after=0, until=None, overwrite=True):
        output = output_for(target, overwrite=overwrite) if isinstance(target, str) else target
        until = self.store.head if until is None else until
        return await export(self.store, output, self.settings, self.name, after=after, until=until)
