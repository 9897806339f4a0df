import asyncio
import json
from pathlib import Path

from crawlee import ConcurrencySettings
from crawlee.crawlers import ParselCrawler
from crawlee.storage_clients import MemoryStorageClient

WORK = json.loads(Path("workload.json").read_text())


async def parse(context):
    fields = {name: context.selector.css(query).get() for name, query in WORK["fields"].items()}
    await context.push_data({"url": context.request.url.partition("#")[0], **fields})
    await context.enqueue_links(strategy="same-hostname")


async def main():
    at_once = WORK["at_once"]
    crawler = ParselCrawler(
        request_handler=parse,
        storage_client=MemoryStorageClient(),
        respect_robots_txt_file=True,
        # Fixed, or it would start at 10 and scale down when the processor is busy.
        concurrency_settings=ConcurrencySettings(
            min_concurrency=at_once, desired_concurrency=at_once, max_concurrency=at_once
        ),
    )
    await crawler.run(WORK["start_urls"])
    dataset = await crawler.get_dataset()
    with open("items.jsonl", "w") as items:
        async for item in dataset.iterate_items():
            print(json.dumps(item), file=items)


asyncio.run(main())
