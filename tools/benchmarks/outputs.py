"""Items a second into each output, from a job on disk.

Each output follows the log as it does in a crawl, fsyncs and cursor included. Without --output,
every file format is measured. A database that is named there gets the name `bench`.
"""

import os
import time
from collections.abc import Sequence
from contextlib import chdir
from copy import deepcopy
from functools import partial

import trio

from crawlkit.model.events import ItemEmitted, RunStarted
from crawlkit.model.settings import Settings
from crawlkit.outputs.registry import output_for
from crawlkit.rules.items import prepare_item
from crawlkit.rules.transaction import Transaction
from crawlkit.spider.context import Context, LogSource
from crawlkit.store.interfaces import JobWriter
from crawlkit.store.opening import JobLocation, open_writer
from tools.benchmarks.harness import Options, Row, Table, anonymous_mib

ITEMS = 200_000
FILES = ["out.jsonl", "out.json", "out.csv", "out.sqlite", "out.parquet", "out.xlsx"]
SETTINGS = Settings(item_key=("url",))


def emit(numbers: range, txn: Transaction) -> None:
    if not txn.state.run:
        txn.emit(RunStarted, 1, False)
    for n in numbers:
        item = {
            "url": f"https://shop.example/books/{n}",
            "title": f"The book numbered {n}",
            "price": n / 100,
            "tags": ["new", "paperback"],
            "summary": "A few words on what happens in it. " * 4,
        }
        row = prepare_item(item, None, SETTINGS)
        txn.emit(ItemEmitted, row.data, 0, row.key, row.digest, row.content)


async def measure(store: JobWriter, target: str, items: int) -> Row:
    output = output_for(target, overwrite=False)
    job = await store.read(lambda tables: deepcopy(tables.state))
    feed = LogSource(store, SETTINGS, "bench", job, ending="finished")
    job.seq = job.first_seq  # As for a process that has been there since the run began.
    context = Context(feed, f"output:{output.name}", ends_on_pause=True)
    peak = before = anonymous_mib(os.getpid())

    async def watch_memory() -> None:
        nonlocal peak
        while True:
            peak = max(peak, anonymous_mib(os.getpid()))
            await trio.sleep(0.05)

    began, cpu = time.perf_counter(), time.process_time()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(watch_memory)
        await context.load()
        await output.open(context)
        await output.run(context)
        await output.close()
        nursery.cancel_scope.cancel()
    return {
        "output": output.name if "://" in target else target,  # The name holds no password.
        "items/s": round(items / (time.perf_counter() - began)),
        "CPU µs an item": 1e6 * (time.process_time() - cpu) / items,
        "MiB more": peak - before,
    }


async def measure_all(targets: Sequence[str], items: int) -> list[Row]:
    async with open_writer(JobLocation("job")) as store:
        for first in range(0, items, 100):
            await store.commit(partial(emit, range(first, min(first + 100, items))))
        return [await measure(store, target, items) for target in targets]


def run(options: Options) -> Table:
    items = options.scaled(ITEMS)
    with chdir(options.folder):
        rows = trio.run(measure_all, options.outputs or FILES, items)
    return Table(f"{items:,} items of five fields", rows)
