"""Memory, restarts, CPU time and disk, with a large frontier or a great many hosts."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from tools.benchmarks import shop
from tools.benchmarks.crawlers import CRAWLKIT, ITEMS, SPIDERS, Workload
from tools.benchmarks.farm import Farm, Tally
from tools.benchmarks.harness import (
    Options,
    Process,
    Row,
    Table,
    anonymous_mib,
    scratch,
)

# Requests pending, hosts, and pages crawled afterwards: with many hosts, one for each.
CASES = {
    "small": (5_000, 1, 10_000),
    "million": (1_000_000, 1, 10_000),
    "ten-million": (10_000_000, 1, 10_000),
    "hosts": (100_000, 100_000, 100_000),
}
# More than can be uncommitted, so after this many books the listings before them are safe.
SETTLING_PAGES = 150


class Backlog:
    """One job, run several times, and the most memory that it has had since `peak` was set."""

    def __init__(self, farm: Farm, folder: Path) -> None:
        self._farm = farm
        self._folder = folder
        self.peak = 0.0
        Workload([farm.url(0, "/")], shop.FIELDS).save(folder)

    def crawl(self, kill_when: Callable[[Tally], bool], *settings: str) -> tuple[Process, Tally]:
        def is_over() -> bool:
            if process.has_ended():
                return bool(process.finish())
            self.peak = max(self.peak, anonymous_mib(process.pid))
            return kill_when(self._farm.tally())

        command = [CRAWLKIT, "run", SPIDERS / "backlog.py", "--job", "job", "-o", ITEMS, *settings]
        with Process(command, self._folder) as process:
            process.wait_until(is_over, pause=0.05)
        time.sleep(0.2)  # Requests that a killed crawl had sent must not count for the next one.
        return process, self._farm.tally(reset=True)

    def bytes_on_disk(self) -> int:
        return sum(512 * file.stat().st_blocks for file in (self._folder / "job").rglob("*"))

    def pending(self) -> int:
        status = [CRAWLKIT, "status", "--job", self._folder / "job", "--json"]
        return int(json.loads(subprocess.check_output(status))["pending"])


def _measure(name: str, options: Options) -> Row:
    books, hosts, pages = CASES[name]
    books, pages = options.scaled(books, 200), options.scaled(pages, 50)
    with (
        scratch(options.folder / name) as folder,
        Farm(options.scaled(hosts) if hosts > 1 else 1, books).serving(folder) as farm,
    ):
        job = Backlog(farm, folder)
        began = time.monotonic()
        # Killed while it is adding requests fastest, which leaves the longest tail to replay.
        job.crawl(lambda seen: seen.listings >= 0.9 * farm.listings)
        second, after_filling = job.crawl(
            lambda seen: (
                seen.listings == farm.listings and seen.pages_since_listing >= SETTLING_PAGES
            )
        )
        filling, full_size = time.monotonic() - began, job.bytes_on_disk()
        peak_filling, job.peak = job.peak, 0.0
        third, sample = job.crawl(lambda _: False, "-s", f"max_pages={pages}")
        per_pending = full_size / books
        row: Row = {
            "case": name,
            "pending": job.pending(),
            "hosts crawled": sample.hosts,
            "fill s": filling,
            "MiB, filling": peak_filling,
            "MiB, full": job.peak,
            "restart s, filling": after_filling.first_request_at - second.began,
            "restart s, full": sample.first_request_at - third.began,
            "CPU ms a page": 1000 * third.finish().cpu / sample.pages,
            "× small": None,
            "disk reads a page": third.finish().disk_reads / sample.pages,
            "requests a page": sample.requests / sample.pages,
            "B a pending": round(per_pending),
            # Each finished page also added one request.
            "B a page": round((job.bytes_on_disk() - full_size) / sample.pages - per_pending),
        }
    print(f"  {row}", file=sys.stderr)
    return row


def run(options: Options) -> Table:
    names = dict.fromkeys(["small", *(options.cases or CASES)])
    rows = [_measure(name, options) for name in names]
    costs = [float(row["CPU ms a page"] or 0) for row in rows]
    for row, cost in zip(rows, costs, strict=True):
        row["× small"] = cost / costs[0]
    return Table("A frontier filled by callbacks, killed twice, and then crawled", rows)
