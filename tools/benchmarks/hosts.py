"""Many slow hosts, each asked for one page at a time: how near is the rate to the ideal?"""

from statistics import median

from tools.benchmarks.crawlers import Contest, Workload, label
from tools.benchmarks.farm import Farm, Tally, address
from tools.benchmarks.harness import Options, Row, Table, Usage

HOSTS, PAGES_EACH, DELAY = 200, 50, 0.1


def _row(name: str, runs: list[tuple[Usage, Tally]], farm: Farm) -> Row:
    # From the server's first page to its last, so that starting Python is left out.
    rate = median(t.pages / (t.last_answer_at - t.first_page_at) for _, t in runs)
    share = rate * DELAY / farm.hosts
    busy = median(usage.cpu / usage.wall for usage, _ in runs)
    limit = "its one core" if busy > 0.8 else "its scheduling, or other load"
    return {
        "crawler": label(name),
        "pages/s": rate,
        "% of ideal": 100 * share,
        "CPU ms a page": median(1000 * usage.cpu / tally.pages for usage, tally in runs),
        "% of a core": 100 * busy,
        "server's %": median(100 * tally.cpu / usage.wall for usage, tally in runs),
        "most on a host": max(tally.most_on_one_host for _, tally in runs),
        "bound by": "the delay" if share >= 0.9 else limit,
    }


def run(options: Options) -> Table:
    hosts, notes = options.scaled(HOSTS, 2), options.scaled(PAGES_EACH, 5)
    with Farm(hosts, notes=notes, delay=DELAY).serving(options.folder) as farm:
        workload = Workload(
            [farm.url(host, "/notes/0") for host in range(hosts)],
            {"title": "h1::text"},
            at_once=hosts,
            per_host=1,
            hosts=[address(host) for host in range(hosts)],
        )
        contest = Contest(workload, options, hosts * notes)
        names = ["crawlkit", *options.peers, "sockets"]
        runs: dict[str, list[tuple[Usage, Tally]]] = {name: [] for name in names}
        for _ in range(options.repeats):
            for name in names:
                runs[name].append((contest.crawl(name), farm.tally(reset=True)))
    ideal = hosts / DELAY
    return Table(
        f"{hosts} hosts of {notes} small pages, which answer in 100 ms, one request at a time each",
        [_row(name, runs[name], farm) for name in names],
        [f"The ideal is {ideal:,.0f} pages/s, which leaves one core {1000 / ideal:.2f} ms a page."],
    )
