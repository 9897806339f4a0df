"""The commands that read or rewrite a job, on a million events and on ten times as many.

python -m tools.benchmarks.history --size 0.1
"""

import argparse
import hashlib
import json
import statistics
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import trio

from crawlkit.engine.conclusion import conclude
from crawlkit.model import events
from crawlkit.model.pages import StoredPage, page_key
from crawlkit.model.request import RequestSpec, fingerprint
from crawlkit.model.results import CandidateRequest, Parsed
from crawlkit.model.rows import Invocation
from crawlkit.model.schema import FRONTIER
from crawlkit.model.settings import Settings
from crawlkit.rules.fetching import admission
from crawlkit.rules.items.prepare import prepare_item
from crawlkit.rules.pages.assessment import assess
from crawlkit.rules.pages.finish import finish
from crawlkit.rules.runs import StartMode, close_run, open_run
from crawlkit.rules.transaction import Transaction
from crawlkit.store.lmdb.job import DiskWriter
from tools.benchmarks.harness import (
    KEPT,
    BenchError,
    Options,
    Process,
    Row,
    Table,
    anonymous_mib,
    scratch,
)

EVENTS, GROWTH = 1_000_000, 10
_EVENTS_PER_PAGE, _LINKS, _PAGES_PER_COMMIT = 4, 10, 100
_SETTINGS = Settings(item_key=("url",))
_HEADERS = [(b"content-type", b"text/html; charset=utf-8")]
_SPIDER = """
from crawlkit import Spider

class History(Spider):
    start_urls = ["https://history.example/0"]
    item_key = "url"

    async def parse(self, response):
        page = response.json()
        yield {"url": response.url, "title": page["title"], "text": page["text"]}
        for link in page["links"]:
            yield response.follow(link)
"""


def url_of(number: int) -> str:
    return f"https://history.example/{number}"


def _links(numbers: range) -> list[CandidateRequest]:
    return [
        CandidateRequest(spec, fingerprint(spec)) for spec in map(RequestSpec, map(url_of, numbers))
    ]


def _crawl_some(
    count: int, store: DiskWriter, bodies: dict[bytes, bytes], txn: Transaction
) -> bool:
    """What a crawl would commit for the next pages of a tree, with no network."""
    for _, queued in txn.scan(FRONTIER, limit=_PAGES_PER_COMMIT):
        url = queued.spec.url
        number = int(url.rpartition("/")[2])
        links = _links(range(number * _LINKS + 1, min((number + 1) * _LINKS + 1, count)))
        fields = {"title": f"Page {number}", "text": hashlib.sha512(url.encode()).hexdigest()}
        body = json.dumps({**fields, "links": [link.spec.url for link in links]}).encode()
        page = StoredPage(url, 200, _HEADERS, page_key(body, txn.state), len(body))
        bodies[page.body] = store.codec.compress(body)
        item = prepare_item({"url": url, **fields}, None, _SETTINGS)
        admission.admit(txn, links, admission.child_origin(queued, _SETTINGS, public=True))
        done = events.PageDone(txn.next_seq, txn.now, queued, txn.now, 200, page, 1, 0)
        parsed = Parsed(page, public=True, unchanged=False, items=[item], links=links)
        finish(txn, done, assess(txn, queued, parsed, _SETTINGS), _SETTINGS)
    return bool(txn.state.pending)


async def write_job(folder: Path, pages: int) -> None:
    (folder / "spider.py").write_text(_SPIDER)

    def begin(txn: Transaction) -> None:
        invocation = Invocation("History", "../spider.py", "History", item_key=_SETTINGS.item_key)
        open_run(txn, invocation, StartMode.CONTINUE, incremental=True)
        admission.admit(txn, _links(range(1)), admission.root_origin(1, _SETTINGS, start=True))
        txn.emit(events.SeedingFinished)

    store = DiskWriter(folder / "job")
    try:
        await store.commit(begin)
        bodies: dict[bytes, bytes] = {}  # Filled by the rule, before the commit reads it.
        while await store.commit(partial(_crawl_some, pages, store, bodies), bodies):
            bodies.clear()
        await conclude(store, _SETTINGS, run=1)
        await store.commit(partial(close_run, run=1, pause=None))
    finally:
        await store.close()


def _measure(folder: Path, words: Sequence[str], repeats: int) -> dict[str, float]:
    """The medians of wall and CPU seconds, and the peak of memory that no file backs."""
    usages, peak = [], 0.0

    def has_ended(process: Process) -> bool:
        nonlocal peak
        with suppress(OSError):
            peak = max(peak, anonymous_mib(process.pid))
        return process.has_ended()

    for _ in range(repeats):
        with Process([sys.executable, "-m", "crawlkit", *words], folder) as process:
            process.wait_until(partial(has_ended, process), pause=0.01)
            usages.append(process.finish())
    if not peak:
        raise BenchError("This needs Linux, which reports anonymous memory in /proc.")
    return {
        "wall s": statistics.median(usage.wall for usage in usages),
        "CPU s": statistics.median(usage.cpu for usage in usages),
        "RssAnon MiB": peak,
        "disk reads": max(usage.disk_reads for usage in usages),
    }


def _figures(options: Options, pages: int, *, replays: bool) -> dict[str, dict[str, float]]:
    # The long commands are run once. `compact` comes last, since it changes the job.
    commands = {
        "status": (["status"], options.repeats),
        "why": (["why", url_of(pages - 1)], options.repeats),
        "export": (["export", "-o", "items.jsonl"], 1),
        "changes": (["changes", "--json"], 1),
        "changes --key": (["changes", "--key", url_of(pages - 1)], options.repeats),
        "replay --verify": (["replay", "--verify"], 1),
        **({"replay": (["replay", "--json"], 1)} if replays else {}),
        "compact": (["compact", "--keep-last", str(pages // 2 + 1)], 1),
    }
    with scratch(options.folder / f"{pages}-pages") as folder:
        trio.run(write_job, folder, pages)
        return {
            name: _measure(folder, [*words, "--job", "job"], repeats)
            for name, (words, repeats) in commands.items()
        }


def run(options: Options) -> Table:
    pages = options.scaled(EVENTS // _EVENTS_PER_PAGE, least=10)
    with scratch(options.folder / "start-up") as folder:
        trio.run(write_job, folder, 1)
        start = _measure(folder, ["status", "--job", "job"], options.repeats)
    small = _figures(options, pages, replays=True)
    large = _figures(options, pages * GROWTH, replays=False)
    rows: list[Row] = [{"command": "start-up (status, 1 page)", **start}]
    for name, figures in small.items():
        grown = {f"×{GROWTH} {unit}": value for unit, value in large.get(name, {}).items()}
        units = ("wall", "CPU") if grown else ()
        ratios = {
            f"{unit} ratio": large[name][f"{unit} s"] / figures[f"{unit} s"] for unit in units
        }
        rows.append({"command": name, **figures, **grown, **ratios})
    return Table(
        f"An incremental job of {pages * _EVENTS_PER_PAGE:,} events, and one of ×{GROWTH}",
        rows,
        [
            "Each page has one item and four events. `compact` forgets half of the URLs.",
            "Times include start-up. RssAnon is the peak, sampled every 10 ms.",
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=float, default=1.0, help="a share of a million events")
    parser.add_argument("--repeats", type=int, default=3, help="runs of the quick commands")
    arguments = parser.parse_args()
    KEPT.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="history-", dir=KEPT) as folder:
        print(run(Options(Path(folder), arguments.size, arguments.repeats)).markdown())


if __name__ == "__main__":
    main()
