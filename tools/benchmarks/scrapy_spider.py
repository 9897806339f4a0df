"""CPU time for one Scrapy spider's file, under crawlkit and under Scrapy."""

import sys
from importlib.metadata import version
from statistics import median

from tools.benchmarks.crawlers import CRAWLKIT, ITEMS, SPIDERS, read_items
from tools.benchmarks.harness import BenchError, Command, Options, Row, Table, measure, scratch
from tools.benchmarks.speed import shop_contest

SPIDER = SPIDERS / "with_scrapy.py"


def run(options: Options) -> Table:
    # Both use the Scrapy of this Python, so that they run the same selectors.
    commands: dict[str, Command] = {"crawlkit": [CRAWLKIT, "run", SPIDER, "-o", ITEMS]}
    if "scrapy" in options.peers:
        theirs = [sys.executable, "-m", "scrapy", "runspider", SPIDER, "-o", ITEMS]
        commands[f"Scrapy {version('scrapy')}"] = theirs

    seconds: dict[str, list[float]] = {name: [] for name in commands}
    first_items = None
    with shop_contest(options) as contest:
        # They take turns, so that a busy minute is shared between them.
        for name in [*commands] * options.repeats:
            with scratch(options.folder / "crawl") as folder:
                contest.workload.save(folder)
                seconds[name].append(measure(commands[name], folder).cpu)
                items = sorted(read_items(folder), key=lambda item: item["url"])
            first_items = first_items or items
            if items != first_items or len(items) != contest.item_count:
                raise BenchError(f"{name} gave other items than it should.")

    ours = median(seconds["crawlkit"])
    rows: list[Row] = [
        {"run by": name, "CPU s": median(each), "× crawlkit": median(each) / ours}
        for name, each in seconds.items()
    ]
    return Table(f"One Scrapy spider, on {contest.item_count:,} light pages", rows)
