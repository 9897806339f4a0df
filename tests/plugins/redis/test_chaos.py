"""Real workers, a real Redis, and a seeded run of accidents. CHAOS_SEEDS=N tries more seeds."""

import os
import random
import signal
import time
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from tests.support.project import until
from tests.support.redis_servers import Relay

PAGES = 800
# No fingerprint or item key catches a repeat here, so only the commits can prevent one.
METHODS = """
async def start_requests(self):
    for n in range(1, 41):
        await trio.sleep(0.1)
        yield Request(f"{SITE}/{n}", dont_filter=True)

async def parse(self, response):
    yield {"title": response.css("h1::text").get()}
    for link in response.css("a::attr(href)").getall()[1:]:
        yield response.follow(link, dont_filter=True)
"""
PLUGIN = """
import trio
SITE = {!r}

class Audit(Plugin):
    async def run(self, context):
        async for event in context.events(ItemEmitted):
            context.state["items"] = context.state.get("items", 0) + 1
            if event.item["title"] == "99":
                await context.submit(Request(SITE + "/extra"))
        with open("audit.txt", "w") as file:
            file.write(str(context.state["items"]))
"""


class Cluster:
    def __init__(self, project, redis, relays):
        self.project, self.redis, self.relays = project, redis, relays
        self.workers = [self.spawn(n) for n in range(len(relays))]

    def spawn(self, n):
        outputs = ["-o", f"own{n}.jsonl", "-o", "common.csv"]
        return self.project.spawn("run", "spider.py", "--job", self.relays[n].url, *outputs)

    def kill(self, n):
        self.workers[n].kill()
        self.workers[n].wait()
        self.workers[n] = self.spawn(n)

    def freeze(self, n):
        """The command is a supervisor, and the crawl runs in its child."""
        pid = self.workers[n].pid
        children = Path(f"/proc/{pid}/task/{pid}/children")
        until(children.read_text)
        crawler = int(children.read_text().split()[0])
        os.kill(crawler, signal.SIGSTOP)
        time.sleep(1.5)
        os.kill(crawler, signal.SIGCONT)

    def cut_off(self, n):
        self.relays[n].silent = True
        time.sleep(1.5)
        self.relays[n].silent = False

    def lose_replies(self, n):
        self.relays[n].replies_to_lose = 5

    def crash_redis(self, n):
        self.redis.restart()


@pytest.mark.parametrize("seed", range(int(os.environ.get("CHAOS_SEEDS", 1))))
def test_nothing_is_lost_or_doubled(project, site, redis, seed):
    rng, site.delay = random.Random(seed), 0.04
    expected = sorted({*site.grow(PAGES, fanout=40), "extra"} - {"0"})
    site.pages["/extra"] = site.pages["/99"]._replace(body="<h1>extra</h1>")
    methods = METHODS + "\nplugins = [Audit()]\n"
    settings = {"lease_time": 1, "concurrent_requests": 3, "concurrent_requests_per_domain": 8}
    project.spider(methods=methods, preamble=PLUGIN.format(site.url), **settings)

    with ExitStack() as stack:
        relays = [stack.enter_context(closing(Relay(redis.port))) for _ in range(3)]
        cluster = Cluster(project, redis, relays)
        accidents = ["kill", "freeze", "cut_off", "lose_replies", "crash_redis"]
        accidents += rng.choices(accidents, k=3)
        rng.shuffle(accidents)
        for number, accident in enumerate(accidents):
            until(lambda goal=20 + 50 * number: len(site.visits) >= goal, patience=120)
            getattr(cluster, accident)(rng.randrange(3))
        for worker in cluster.workers:
            assert worker.wait(120) == 0, worker.output.read_text()

    for name in ("own0.jsonl", "own1.jsonl", "own2.jsonl", "common.csv"):
        assert project.titles(name) == expected
    assert (project.path / "audit.txt").read_text() == str(len(expected))
    project.crawlkit("replay", "--verify", "--job", redis.url)
