"""Items a second into each output, from a job on disk, for small items and for large ones.

Each output follows the log as it does in a crawl, fsyncs and cursor included. Without --output,
every file format is measured. A database that is named there gets the tables `small` and `large`.
"""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, chdir
from copy import deepcopy
from functools import partial
from typing import Any

import trio

from crawlkit.model.events import ItemEmitted, RunAccepted, RunStarted
from crawlkit.model.rows import FORMAT
from crawlkit.model.settings import Settings
from crawlkit.outputs.output import output_context
from crawlkit.outputs.selection import RunOutputs
from crawlkit.rules.items.prepare import prepare_item
from crawlkit.rules.transaction import Transaction
from crawlkit.spider.log_source import LogSource
from crawlkit.store.interfaces import JobWriter
from crawlkit.store.opening import JobLocation, open_writer
from tools.benchmarks.harness import Options, Row, Table, anonymous_mib

SMALL_ITEMS, LARGE_ITEMS = 200_000, 100
SUFFIXES = ["jsonl", "jsonl.gz", "jsonl.zst", "json", "csv", "sqlite", "parquet", "xlsx"]
SETTINGS = Settings(item_key=("url",))

MakeItem = Callable[[int], dict[str, Any]]


def small_item(n: int) -> dict[str, Any]:
    return {
        "url": f"https://shop.example/books/{n}",
        "title": f"The book numbered {n}",
        "price": n / 100,
        "tags": ["new", "paperback"],
        "summary": "A few words on what happens in it. " * 4,
    }


def large_item(n: int) -> dict[str, Any]:
    return {"url": f"https://shop.example/books/{n}", "text": f"Line {n:03}.\n" * 1_000_000}


def emit(make_item: MakeItem, numbers: range, txn: Transaction) -> None:
    for n in numbers:
        row = prepare_item(make_item(n), None, SETTINGS)
        txn.emit(ItemEmitted, row.data, 0, row.key, row.digest, row.content)


async def measure(store: JobWriter, name: str, target: str, items: int) -> Row:
    job = await store.read(lambda tables: deepcopy(tables.state))
    job.seq = job.first_seq  # As for a process that has been there since the run began.
    source = LogSource(store, SETTINGS, name, job, ending="finished")
    outputs = RunOutputs(targets=[target])
    peak = before = anonymous_mib(os.getpid())

    async def watch_memory() -> None:
        nonlocal peak
        while True:
            peak = max(peak, anonymous_mib(os.getpid()))
            await trio.sleep(0.05)

    async with AsyncExitStack() as stack, trio.open_nursery() as nursery:
        nursery.start_soon(watch_memory)
        [output] = await outputs.for_run(source, stack)
        began, cpu = time.perf_counter(), time.process_time()
        await output.run(output_context(source, output))
        nursery.cancel_scope.cancel()
    return {
        "output": output.name
        if "://" in target
        else os.path.basename(target),  # A name has no password.
        "items": name,
        "items/s": round(items / (time.perf_counter() - began)),
        "CPU µs an item": 1e6 * (time.process_time() - cpu) / items,
        "MiB more": peak - before,
    }


async def measure_all(
    name: str, make_item: MakeItem, items: int, per_commit: int, targets: Sequence[str]
) -> list[Row]:
    async with open_writer(JobLocation(f"{name}-job")) as store:
        await store.commit(lambda txn: txn.emit(RunStarted, 1, False, format=FORMAT))
        for first in range(0, items, per_commit):
            numbers = range(first, min(first + per_commit, items))
            await store.commit(partial(emit, make_item, numbers))
        await store.commit(lambda txn: txn.emit(RunAccepted, 1, 0, 0, 0))
        return [await measure(store, name, target, items) for target in targets]


def run(options: Options) -> Table:
    small, large = options.scaled(SMALL_ITEMS), options.scaled(LARGE_ITEMS)
    targets = [
        target if "://" in target else f"{{name}}/{target}"
        for target in options.outputs or [f"out.{suffix}" for suffix in SUFFIXES]
    ]
    with chdir(options.folder):
        rows = trio.run(measure_all, "small", small_item, small, 100, targets)
        rows += trio.run(measure_all, "large", large_item, large, 1, targets)
    return Table(f"{small:,} small items of five fields, and {large:,} large ones of 10 MB", rows)
