"""Measures a job in Redis: python -m tools.benchmarks.cluster [scaling|load|memory|bloom ...]

It starts its own redis-server, with an fsync for every commit, and its own site, on loopback.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import attrs
import trio

from crawlkit.rules import bloom
from crawlkit.store.overlay import Overlay
from tests.support.redis_servers import DURABLE, Redis

SPIDER = """
from crawlkit import Request, Spider

class Bench(Spider):
    name = "bench"
    start_urls = ["{url}/products/0"]
    robots_txt_obey = False
    concurrent_requests_per_domain = 0

    async def on_start(self, resuming):
        await self.fetch(Request("{url}/ready"))

    async def parse(self, response):
        yield {{"url": response.url, "title": response.css("h1::text").get()}}
        for link in response.css("a::attr(href)").getall():
            yield response.follow(link)
"""
HEAD = (
    "HTTP/1.1 200 OK\r\nServer: bench\r\nDate: Thu, 01 Jan 2026 00:00:00 GMT\r\n"
    "Content-Type: text/html; charset=utf-8\r\nContent-Length: {}\r\n\r\n"
)


@attrs.define
class Site:
    """A tree of pages. Each also links to five that the crawl knows, as a menu does."""

    pages: int
    latency: float = 0.0
    fanout: int = 10
    absent: int = 1  # Workers that have yet to say that they are ready.
    times: list[float] = attrs.Factory(list)

    async def serve(self, stream: trio.SocketStream) -> None:
        with suppress(trio.BrokenResourceError):
            async for request in stream:
                name = request.split()[1].rpartition(b"/")[2]
                body = await (self._ready() if name == b"ready" else self._page(int(name)))
                await stream.send_all((HEAD.format(len(body)) + body).encode())

    async def _ready(self) -> str:
        self.absent -= 1
        while self.absent > 0:
            await trio.sleep(0.01)
        return "go"

    async def _page(self, number: int) -> str:
        self.times.append(time.monotonic())
        await trio.sleep(self.latency)
        first = self.fanout * number + 1
        links = [*range(5), *range(first, min(first + self.fanout, self.pages))]
        return f"<h1>Product {number}</h1>" + "".join(f'<a href="{n}">x</a>' for n in links)

    @property
    def rate(self) -> float:
        """Past the first tenth, while the tree is too narrow to keep every worker busy."""
        steady = self.times[len(self.times) // 10 :]
        return (len(steady) - 1) / (steady[-1] - steady[0])


@contextmanager
def fresh_redis() -> Iterator[Redis]:
    # Not in /tmp, which may be memory, where an fsync is free.
    with (
        tempfile.TemporaryDirectory(prefix=".redis-", dir=Path.cwd()) as folder,
        Redis(folder, *DURABLE) as redis,
    ):
        yield redis


def crawl(redis: Redis, site: Site, workers: int, **settings: object) -> None:
    async def work(folder: str, number: int) -> None:
        words = [word for name, value in settings.items() for word in ("-s", f"{name}={value}")]
        words += ["--job", redis.url, "-o", f"{number}.jsonl", "-q"]
        await trio.run_process(
            [sys.executable, "-m", "crawlkit", "run", "spider.py", *words], cwd=folder
        )

    async def main(folder: str) -> None:
        async with trio.open_nursery() as serving:
            listeners = await serving.start(
                partial(trio.serve_tcp, host="127.0.0.1"), site.serve, 0
            )
            url = f"http://127.0.0.1:{listeners[0].socket.getsockname()[1]}"
            Path(folder, "spider.py").write_text(SPIDER.format(url=url))
            async with trio.open_nursery() as running:
                for number in range(workers):
                    running.start_soon(work, folder, number)
            serving.cancel_scope.cancel()

    site.absent = workers
    with tempfile.TemporaryDirectory() as folder:
        trio.run(main, folder)


def measured(site: Site, workers: int, concurrency: int) -> float:
    with fresh_redis() as redis:
        crawl(redis, site, workers, concurrent_requests=concurrency)
        facts = dict(line.split(":", 1) for line in redis.ask("info").splitlines() if ":" in line)
    assert len(site.times) == site.pages
    cpu = (float(facts["used_cpu_sys"]) + float(facts["used_cpu_user"])) / site.pages
    trips = int(facts["total_reads_processed"]) / site.pages
    print(f"| {workers} | {site.rate:,.0f} | {trips:.2f} | {cpu * 1e6:,.0f} µs | {1 / cpu:,.0f} |")
    return site.rate


def heading(title: str, *columns: str) -> None:
    print(f"\n{title}\n\n| {' | '.join(columns)} |\n|{' --- |' * len(columns)}")


RATES = ("workers", "pages/s", "round trips a page", "Redis CPU a page", "pages/s at a full core")


def scaling() -> None:
    heading("Answers take 200 ms, and each worker has 8 requests out", *RATES)
    one, four = (measured(Site(500 * n, latency=0.2), n, 8) for n in (1, 4))
    print(f"\nFour workers give {four / one:.2f} times one worker's rate.")


def load() -> None:
    heading("Answers come at once, and each worker has 128 requests out", *RATES)
    for workers in (1, 2):
        measured(Site(20_000), workers, 128)


def memory(urls: int = 20_000) -> None:
    def show(label: str, redis: Redis) -> None:
        sizes = {
            key.rpartition(":")[2]: int(redis.ask("memory", "usage", key, "samples", "0"))
            for key in redis.ask("keys", "*").splitlines()
        }
        seen = sizes.get("seen", 0) + sizes.get("run filter", 0)
        parts = (sizes["log"], seen, sizes.get("frontier", 0), sizes.get("items", 0))
        print(f"| {label} |", *(f"{size / urls:,.0f} |" for size in (*parts, sum(parts))))

    heading(
        f"MB per million URLs, from {urls:,}", "", "log", "seen-set", "frontier", "item keys", "all"
    )
    with fresh_redis() as redis:
        crawl(redis, Site(urls, fanout=urls), 1, max_pages=1)
        show("pending", redis)
    for kind in ("exact", "bloom"):
        with fresh_redis() as redis:
            crawl(redis, Site(urls), 1, seen_filter=kind, bloom_capacity=urls)
            show(f"done, {kind}", redis)
            command = [sys.executable, "-m", "crawlkit", "compact", "--drop-items"]
            subprocess.run([*command, "--job", redis.url], check=True, capture_output=True)
            show(f"done, {kind}, after `compact --drop-items`", redis)


def false_positives(capacity: int = 200_000, probes: int = 3_000_000) -> None:
    columns = ("bloom_error_rate", f"wrong in {probes:,} new URLs", "from the share of bits set")
    heading(f"A filter filled to its capacity of {capacity:,}", *columns, "bits a URL")
    for rate in (1e-2, 1e-4, 1e-6):
        rows, shape = Overlay(), bloom.sized_for(capacity, rate)
        for n in range(capacity):
            bloom.add(rows, "bits", shape, b"old %d" % n)
        wrong = sum(bloom.has(rows, "bits", shape, b"new %d" % n) for n in range(probes))
        blocks = [block for _, block in rows.scan("bits", b"", b"", shape.blocks)]
        shares = [int.from_bytes(block).bit_count() / (8 * len(block)) for block in blocks]
        chance = sum(share**shape.hashes for share in shares) / shape.blocks
        bits = 8 * sum(map(len, blocks)) / capacity
        print(f"| {rate:g} | {wrong:,} ({wrong / probes:.1e}) | {chance:.1e} | {bits:.1f} |")


PARTS = {"scaling": scaling, "load": load, "memory": memory, "bloom": false_positives}


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of: {', '.join(PARTS)}")
    names = parser.parse_args(words).parts or list(PARTS)
    if unknown := set(names) - PARTS.keys():
        parser.error(f"there is no part {min(unknown)!r}")
    for name in names:
        PARTS[name]()


if __name__ == "__main__":
    main()
