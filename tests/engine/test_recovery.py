"""For random sites, faults and stops: no item is lost or doubled; the log rebuilds the tables."""

import random

import pytest

from crawlkit import IdWalk, Request
from crawlkit.model.schema import FRONTIER, TABLE_NAMES, all_rows
from crawlkit.rules.runs import StartMode
from crawlkit.store.memory import MemoryStore
from tests.support.nights import titles
from tests.support.simulation import REFUSED, Titles
from tests.support.site import Answer, html, moved, status

ORIGINS = ["http://a.test", "http://b.test", "http://c.test:81"]


class Wanderer(Titles):
    async def start_requests(self):
        yield Request(self.home)
        yield IdWalk(ORIGINS[1] + "/id/{}", max_misses=2)

    async def parse(self, response):
        yield {"title": response.css("h1::text").get()}
        for link in response.css("a::attr(href)").getall():
            yield response.follow(link, priority=len(link) % 3)


def random_site(web, rng):
    """Returns the first URL, and the titles that can be reached from it."""
    urls = [f"{rng.choice(ORIGINS)}/{n}" for n in range(rng.randint(5, 60))]
    links, titled = {}, set()
    for url in urls:
        kind = "page" if url == urls[0] else rng.choices(["page", "moved", "bad"], [8, 1, 1])[0]
        links[url] = rng.sample(urls, {"page": rng.randint(1, 4), "moved": 1, "bad": 0}[kind])
        if kind == "page":
            titled.add(url)
            web.pages[url] = html(url, *links[url], headers={"Set-Cookie": f"n={rng.random()}"})
        elif kind == "moved":
            web.pages[url] = moved(links[url][0], rng.choice([301, 302]))
        else:
            web.pages[url] = status(rng.choice([400, 403, 404, 500]))
    web.pages[f"{ORIGINS[0]}/robots.txt"] = Answer("User-agent: *\nDisallow: /never")
    web.pages |= {f"{ORIGINS[1]}/id/{n}": html(n) for n in (1, 3, 4)}
    reached, queue = set(), [urls[0]]
    while queue:
        if (url := queue.pop()) not in reached:
            reached.add(url)
            queue += links[url]
    return urls[0], sorted([*(reached & titled), "1", "3", "4"])


def tables_of(store):
    store.txn.flush()
    return {name: list(all_rows(store.txn.rows, name)) for name in TABLE_NAMES}


def check_tables(world):
    live = tables_of(world.store)
    assert live == tables_of(MemoryStore(world.job))
    assert world.store.txn.state.pending == len(live[FRONTIER.name])


@pytest.mark.parametrize("seed", range(60))
async def test_any_history_ends_with_each_item_once(world, web, seed):
    rng = random.Random(seed)
    home, expected = random_site(web, rng)
    down = rng.uniform(0, 3)
    faults = [REFUSED, status(503), status(429, {"Retry-After": 2})]

    def weather(sent):
        stormy = down < sent.at < down + 40 and sent.url.startswith(ORIGINS[seed % 3])
        return rng.choice(faults) if stormy or rng.random() < 0.05 else None

    web.intercept, web.latency = weather, lambda sent: rng.uniform(0.01, 0.5)
    settings = {
        "home": home,
        "incremental": seed % 2 == 0,
        "order": rng.choice(["fifo", "lifo"]),
        "concurrent_requests": rng.choice([1, 3, 32]),
        "outage_wait": rng.choice([5, 600]),
    }
    report = None
    while not (report and report.completed):
        stop = rng.choice([{"kill_after": rng.uniform(0, 3)}, {"max_pages": rng.randint(1, 9)}, {}])
        report = await world.run(Wanderer, **settings, **stop)
        check_tables(world)

    # A host that is down from its first request fails them, loudly.
    web.intercept = lambda sent: None
    assert (await world.run(Wanderer, mode=StartMode.RETRY, **settings)).completed
    check_tables(world)
    assert titles(world) == expected
