"""The cost of features off the main path, each beside a reference from the same run."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from statistics import median

from tools.benchmarks import shop
from tools.benchmarks.crawlers import CRAWLKIT, ITEMS, SPIDERS, Workload, read_items
from tools.benchmarks.harness import BenchError, Options, Row, Table, Usage, measure, scratch
from tools.benchmarks.servers import nginx

PATH_SPIDERS = SPIDERS / "special_paths.py"
DATE_FORMATS = {
    "iso": "%Y-%m-%dT%H:%M:%SZ",
    "words": "Posted on %B %d, %Y",
    "rss": "%a, %d %b %Y %H:%M:%S +0000",
}

# What was measured, and its reference if it has one.
Pair = tuple[float, float | None]


class Paths:
    """Takes each measurement once, against one served shop."""

    def __init__(self, options: Options, root: Path, origin: str, pages: int) -> None:
        self.options = options
        self.root = root
        self.origin = origin
        self.urls = [f"{origin}/books/{number}.html" for number in range(pages)]

    @contextmanager
    def _project(self, urls: list[str], per_host: int = 32) -> Iterator[Path]:
        with scratch(self.options.folder / "project") as folder:
            Workload(urls, shop.FIELDS, per_host=per_host).save(folder)
            yield folder

    def _run(self, folder: Path, spider: str, items: int, *words: str) -> Usage:
        """Runs one of the spiders, and checks that it gave at least this many items."""
        usage = measure([CRAWLKIT, "run", f"{PATH_SPIDERS}:{spider}", "-o", ITEMS, *words], folder)
        if items and len(read_items(folder)) < items:
            raise BenchError(f"The spider {spider} gave fewer than {items} items.")
        return usage

    def _crawl(self, spider: str, urls: list[str], per_host: int = 32) -> Usage:
        with self._project(urls, per_host) as folder:
            return self._run(folder, spider, len(urls))

    def dates(self, spelling: str) -> Pair:
        def cpu(name: str) -> float:
            moments = (datetime(2020, 1, 1) - timedelta(hours=25 * n) for n in range(1000))
            links = (
                f'<a href="{number}" title="{moment.strftime(DATE_FORMATS[name])}"></a>'
                for number, moment in enumerate(moments)
            )
            (self.root / "dated.html").write_text("".join(links))
            return self._crawl("Dated", [f"{self.origin}/dated.html"]).cpu

        return cpu(spelling), cpu("iso")

    def sitemap(self) -> Pair:
        def cpu(count: int) -> float:
            entries = "".join(
                f"<url><loc>{self.origin}/books/{n}.html</loc><lastmod>2020-01-01</lastmod></url>"
                for n in range(count)
            )
            (self.root / "sitemap.xml").write_text(f"<urlset>{entries}</urlset>")
            with self._project([f"{self.origin}/sitemap.xml"]) as folder:
                return self._run(folder, "Sitemap", 0).cpu

        return cpu(self.options.scaled(50_000)), cpu(1)

    def replay(self) -> Pair:
        spider = SPIDERS / "with_crawlkit.py"
        with self._project(self.urls[:1]) as folder:
            crawl = measure([CRAWLKIT, "run", spider, "-o", ITEMS], folder)
            return measure([CRAWLKIT, "replay", spider], folder).cpu, crawl.cpu

    def random_item(self) -> Pair:
        with self._project(self.urls[:1000]) as folder:
            measure([sys.executable, PATH_SPIDERS], folder)
            return 1000 * json.loads((folder / "used.json").read_text())["read"], None

    def browser(self) -> Pair:
        urls = self.urls[: self.options.scaled(60)]
        with self._project(urls, per_host=4) as folder:
            plain = measure([sys.executable, SPIDERS / "with_playwright.py"], folder)
        return self._crawl("Browser", urls, per_host=4).wall, plain.wall

    def impersonation(self) -> Pair:
        return self._crawl("Impersonating", self.urls).cpu, self._crawl("Pages", self.urls).cpu

    def workers(self, count: int) -> tuple[float, float]:
        """Returns the pages a second, and the crawling process's percentage of all CPU time."""
        urls = self.urls[:1000]
        with self._project(urls) as folder:
            usage = self._run(folder, "Busy", len(urls), "-s", f"callback_workers={count}")
            used = json.loads((folder / "used.json").read_text())
        return len(urls) / used["wall"], 100 * used["parent"] / usage.cpu


def _row(name: str, unit: str, reference_name: str, pairs: list[Pair]) -> Row:
    row: Row = {"path": name, "unit": unit, "measured": median(value for value, _ in pairs)}
    compared = [(value, reference) for value, reference in pairs if reference is not None]
    if compared:
        row["beside"] = reference_name
        row["reference"] = median(reference for _, reference in compared)
        row["ratio"] = median(value / reference for value, reference in compared)
    return row


def run(options: Options) -> Table:
    pages = options.scaled(3000)
    root = shop.write_shop(options.folder / "shop", pages)
    with nginx(root, options.folder) as origin:
        paths = Paths(options, root, origin, pages)
        cases: list[tuple[str, str, str, Callable[[], Pair]]] = [
            ("1,000 dates in words", "CPU s", "ISO dates", lambda: paths.dates("words")),
            ("1,000 dates as RSS has them", "CPU s", "ISO dates", lambda: paths.dates("rss")),
            (f"a sitemap of {options.scaled(50_000):,} URLs", "CPU s", "one URL", paths.sitemap),
            ("replay", "CPU s", "the crawl", paths.replay),
            ("result.items[i] at random", "ms", "", paths.random_item),
            ("BrowserSession", "wall s", "plain Playwright", paths.browser),
            ("ImpersonatingSession", "CPU s", "the plain session", paths.impersonation),
        ]
        repeats = range(options.repeats)
        rows = [
            _row(name, unit, reference, [take() for _ in repeats])
            for name, unit, reference, take in cases
        ]
        runs = [(paths.workers(2), paths.workers(1)) for _ in repeats]
    rates: list[Pair] = [(two[0], one[0]) for two, one in runs]
    shares: list[Pair] = [(two[1], None) for two, _ in runs]
    rows.append(_row("two callback workers, at 10 ms a page", "pages/s", "one", rates))
    rows.append(_row("the parent of those two workers", "% of CPU", "", shares))
    return Table("Whole commands, with their start-up, except for result.items", rows)
