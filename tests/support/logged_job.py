"""A job whose log a test writes by hand, and which drives outputs as a crawl does."""

from contextlib import asynccontextmanager
from copy import deepcopy

import attrs
import trio

from crawlkit.concurrency import first_leaf
from crawlkit.model.events import ItemEmitted, ItemRetracted, RunStarted
from crawlkit.model.settings import Settings
from crawlkit.outputs.export import export
from crawlkit.outputs.registry import output_for
from crawlkit.rules.items import prepare_item
from crawlkit.spider.context import Context, LogSource
from crawlkit.store.memory import MemoryStore


def numbered(*numbers):
    return [{"n": n} for n in numbers]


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
            txn.emit(RunStarted, txn.state.run + 1, incremental)
            txn.count("pages" if clean else "failed")

        await self.store.commit(rule)
        return await self.emit(items)

    async def emit(self, items):
        def rule(txn):
            for item in items:
                row = prepare_item(item, None, self.settings)
                txn.emit(ItemEmitted, row.data, 0, row.key, row.digest, row.content)
            return list(txn.emitted)

        return await self.store.commit(rule)

    async def retract(self, *events):
        def rule(txn):
            for e in events:
                txn.emit(ItemRetracted, e.data, 0, e.key, e.digest, e.content, e.seq)

        await self.store.commit(rule)

    def drop_log(self):
        """As `compact --drop-items` does."""
        self.store.job.records.clear()

    @asynccontextmanager
    async def writing(self, target, *, overwrite=False, ending="finished"):
        """Gives `deliver(items)`, which waits for the output. With no `ending`, it is killed."""
        output = output_for(target, overwrite=overwrite)
        feed = LogSource(self.store, self.settings, self.name, deepcopy(self.store.txn.state))
        feed.hurried.set()
        self.notes = feed.notes
        context = Context(feed, f"output:{output.name}", ends_on_pause=True)

        async def deliver(items):
            await self.emit(items)
            while not context.caught_up:
                await self.store.frontier.changed.wait()

        try:
            await context.load()
            await output.open(context)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(output.run, context)
                yield deliver
                feed.end(ending) if ending else nursery.cancel_scope.cancel()
        except BaseExceptionGroup as group:
            raise first_leaf(group) from None
        finally:
            await output.close()

    async def write(self, target, **options):
        async with self.writing(target, **options):
            pass

    async def export(self, target, *, after=0, until=None, overwrite=True):
        output = output_for(target, overwrite=overwrite) if isinstance(target, str) else target
        until = self.store.head if until is None else until
        return await export(self.store, output, self.settings, self.name, after=after, until=until)
