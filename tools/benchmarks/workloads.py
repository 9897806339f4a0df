"""CPU time for several kinds of site, beside Scrapling, the fastest peer."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tools.benchmarks import shop, sites
from tools.benchmarks.crawlers import Contest, Workload
from tools.benchmarks.harness import Options, Row, Table
from tools.benchmarks.manual import START, require_manual
from tools.benchmarks.servers import nginx, write_certificates


class Site(NamedTuple):
    name: str
    root: Path
    start: str
    extractor: str  # A function in spiders/extractors.py.
    https_with_gzip: bool


def _sites(options: Options) -> Iterator[Site]:
    """Yields each site, writing it only when its turn comes."""
    root = options.folder / "listings"
    start = sites.write_site(root, sites.listing, options.scaled(300), ".html")
    yield Site("200 KB listings, with selectors in each row", root, start, "listing", True)

    yield Site(f"the manual in {options.manual}", options.manual, START, "manual", False)

    root = shop.write_shop(options.folder / "shop", options.scaled(4000))
    yield Site("light pages", root, shop.START, "fields", False)
    yield Site("light pages", root, shop.START, "fields", True)

    root = options.folder / "api"
    start = sites.write_site(root, sites.api_page, options.scaled(1000), ".json")
    yield Site("a JSON API", root, start, "api", False)

    root = options.folder / "stories"
    start = sites.write_site(root, sites.story, options.scaled(1200), ".html")
    yield Site("170 KB stories, with few selectors", root, start, "story", True)


def _measure(site: Site, options: Options, certificates: Path) -> Row:
    if site.https_with_gzip:
        sites.gzip_pages(site.root)
    tls = certificates if site.https_with_gzip else None
    with nginx(site.root, options.folder, certificates=tls) as origin:
        workload = Workload(
            [origin + site.start],
            shop.FIELDS,
            extractor=site.extractor,
            ca_file=str(certificates / "ca.pem") if tls else None,
        )
        contest = Contest(workload, options)
        peers = [peer for peer in options.peers if peer == "scrapling"]
        ours, *others = contest.compare(["crawlkit", *peers])
    row: Row = {
        "workload": site.name,
        "by": "HTTPS, gzip" if tls else "HTTP",
        "items": contest.item_count,
        "crawlkit CPU s": ours["CPU s"],
    }
    for other in others:
        row |= {f"{other['crawler']} CPU s": other["CPU s"], "× crawlkit": other["× crawlkit"]}
    return row


def run(options: Options) -> Table:
    require_manual(options)
    certificates = write_certificates(options.folder / "certificates")
    rows = [_measure(site, options, certificates) for site in _sites(options)]
    return Table("The same extraction in each crawler, 32 requests at once", rows)
