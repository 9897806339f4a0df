"""CPU time for a generated shop, beside the peers and lxml alone."""

from collections.abc import Iterator
from contextlib import contextmanager

from tools.benchmarks import shop
from tools.benchmarks.crawlers import Contest, Workload
from tools.benchmarks.harness import Options, Table
from tools.benchmarks.servers import nginx

PAGES = 5000


@contextmanager
def shop_contest(options: Options) -> Iterator[Contest]:
    pages = options.scaled(PAGES)
    root = shop.write_shop(options.folder / "shop", pages)
    with nginx(root, options.folder) as origin:
        yield Contest(Workload([origin + shop.START], shop.FIELDS, files=str(root)), options, pages)


def run(options: Options) -> Table:
    with shop_contest(options) as contest:
        rows = contest.compare(["crawlkit", *options.peers, "lxml"])
    return Table(
        f"{contest.item_count:,} pages of 18 KB with 40 links each, 32 requests at once", rows
    )
