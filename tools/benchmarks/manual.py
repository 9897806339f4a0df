"""CPU time for real pages, the PostgreSQL manual, beside the peers."""

from tools.benchmarks.crawlers import Contest, Workload
from tools.benchmarks.harness import BenchError, Options, Table
from tools.benchmarks.servers import nginx

FIELDS = {"title": "title::text", "next": "link[rel=next]::attr(href)"}
START = "/index.html"


def require_manual(options: Options) -> None:
    if not (options.manual / "index.html").exists():
        raise BenchError(
            f"{options.manual} has no index.html. On Debian: apt install postgresql-doc-15, "
            "or name another folder with --manual."
        )


def run(options: Options) -> Table:
    require_manual(options)
    with nginx(options.manual, options.folder) as origin:
        contest = Contest(Workload([origin + START], FIELDS), options)
        rows = contest.compare(["crawlkit", *options.peers])
    return Table(f"{contest.item_count:,} pages of {options.manual}, 32 requests at once", rows)
