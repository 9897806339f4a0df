"""Items a second into each output, from a job on disk.

    python tools/bench_outputs.py [--items N] [TARGET ...]

Each output follows the log as it does in a crawl, fsyncs and cursor included. With no target, every
file format is measured. Give a database's URL to measure that: it gets the name `bench`.
"""

import argparse
import os
import tempfile
import time
from copy import deepcopy
from functools import partial
from pathlib import Path

import trio

from crawlkit.core.events import ItemEmitted, RunStarted
from crawlkit.core.items import prepare_item
from crawlkit.core.ledger import Ledger
from crawlkit.core.settings import Settings
from crawlkit.job.opening import Address, open_store
from crawlkit.job.store import Store
from crawlkit.outputs.registry import output_for
from crawlkit.spider.context import Context, Feed

FILES = ["out.jsonl", "out.json", "out.csv", "out.sqlite", "out.parquet", "out.xlsx"]
SETTINGS = Settings(item_key=("url",))


def emit(numbers: range, ledger: Ledger) -> None:
    if not ledger.state.run:
        ledger.emit(RunStarted(*ledger.stamp(), 1, False))
    for n in numbers:
        item = {
            "url": f"https://shop.example/books/{n}",
            "title": f"The book numbered {n}",
            "price": n / 100,
            "tags": ["new", "paperback"],
            "summary": "A few words on what happens in it. " * 4,
        }
        row = prepare_item(item, None, SETTINGS)
        ledger.emit(ItemEmitted(*ledger.stamp(), row.data, 0, row.key, row.digest, row.content))


def anonymous_mib() -> int:
    status = Path("/proc/self/status").read_text()
    return int(status.partition("RssAnon:")[2].split()[0]) >> 10


async def measure(store: Store, target: str, items: int) -> None:
    output = output_for(target, overwrite=False)
    job = await store.read(lambda ledger: deepcopy(ledger.state))
    feed = Feed(store, SETTINGS, "bench", job, ending="finished")
    job.seq = job.first_seq  # As for a process that has been there since the run began.
    context = Context(feed, f"output:{output.name}", ends_on_pause=True)
    peak = before = anonymous_mib()

    async def watch_memory() -> None:
        nonlocal peak
        while True:
            peak = max(peak, anonymous_mib())
            await trio.sleep(0.05)

    began, cpu = time.perf_counter(), time.process_time()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(watch_memory)
        await context.load()
        await output.open(context)
        await output.run(context)
        await output.close()
        nursery.cancel_scope.cancel()
    rate, cost = items / (time.perf_counter() - began), (time.process_time() - cpu) / items
    print(f"{rate:9,.0f} items/s {cost * 1e6:4.0f} µs CPU each {peak - before:+4} MiB  {target}")


async def main(targets: list[str], items: int) -> None:
    async with open_store(Address("job"), write=True) as store:
        for first in range(0, items, 100):
            await store.commit(partial(emit, range(first, min(first + 100, items))))
        for target in targets:
            await measure(store, target, items)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=200_000)
    parser.add_argument("targets", nargs="*", default=FILES)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        trio.run(main, options.targets, options.items)
