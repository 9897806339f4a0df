"""Whole crawls against a simulated web. They use no socket or thread, so time can be mocked."""

import logging
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

import trio

from crawlkit import FetchError, Spider
from crawlkit.launch.config import RunConfig
from crawlkit.launch.launcher import launch
from crawlkit.model.events import ItemEmitted
from crawlkit.net.session import Reply, Session
from crawlkit.rules.runs import StartMode
from crawlkit.spider.logs import make_log
from crawlkit.store.memory import MemoryJob, MemoryStore
from tests.support.site import html, status

A, B = "http://a.test", "http://b.test"
REFUSED = FetchError("connection refused")


class Sent(NamedTuple):
    url: str
    method: str
    headers: dict
    body: bytes
    at: float
    proxy: str = ""


class Web(Session):
    """`pages` maps a URL to an Answer, an error, or a function from the Sent to either."""

    def __init__(self):
        self.pages, self.log = {}, []
        self.intercept = lambda sent: None
        self.latency = lambda sent: 0.1
        self.active, self.busiest = Counter(), Counter()

    async def exchange(self, call):
        headers = {name.decode().lower(): value.decode() for name, value in call.headers}
        spec, now = call.spec, trio.current_time()
        sent = Sent(call.url.bare, spec.method, headers, spec.body, now, call.proxy)
        self.log.append(sent)
        answer = self.intercept(sent) or self.pages.get(sent.url, status(404))
        answer = answer(sent) if callable(answer) else answer
        for key in (call.url.host, "all"):
            self.active[key] += 1
            self.busiest[key] = max(self.busiest[key], self.active[key])
        try:
            await trio.sleep(self.latency(sent))
        finally:
            self.active.subtract([call.url.host, "all"])
        if isinstance(answer, Exception):
            raise answer
        given = {"Content-Type": "text/html; charset=utf-8", **(answer.headers or {})}
        raw = [(name.lower().encode(), str(value).encode()) for name, value in given.items()]
        body = answer.body.encode() if isinstance(answer.body, str) else answer.body
        return Reply(answer.status, raw, body, public=False)

    def tree(self, count, origin=A, fanout=3):
        for n in range(count):
            children = range(fanout * n + 1, min(fanout * (n + 1) + 1, count))
            self.pages[f"{origin}/{n}"] = html(n, "/0", *(f"/{child}" for child in children))
        return sorted(str(n) for n in range(count))

    def between(self, start, end, answer):
        """Answer everything so, in that stretch of seconds from now."""
        now = trio.current_time()
        self.intercept = lambda sent: answer if start <= sent.at - now < end else None

    @property
    def visits(self):
        return [sent for sent in self.log if not sent.url.endswith("/robots.txt")]

    @property
    def tally(self):
        return Counter(sent.url for sent in self.visits)

    def gaps(self, origin=A):
        times = [sent.at for sent in self.visits if sent.url.startswith(origin)]
        return [round(later - earlier, 2) for earlier, later in pairwise(times)]


class Titles(Spider):
    name = "titles"
    start_urls = [f"{A}/0"]

    async def parse(self, response):
        yield {"title": response.css("h1::text").get()}
        for link in response.css("a::attr(href)").getall():
            yield response.follow(link)


class World:
    """A web and a job. Each `run` is a new process, which recovers the job from its log."""

    def __init__(self):
        self.web, self.job = Web(), MemoryJob()
        self.store = MemoryStore(self.job)

    async def run(
        self, kind=Titles, *, mode=StartMode.CONTINUE, kill_after=1e7, full=False, **settings
    ):
        """Returns the Report, or None if it was killed."""
        spider = kind()
        vars(spider).update(settings)
        plan = RunConfig(
            spider=spider, log=make_log(level=logging.ERROR), mode=mode, network=self.web, full=full
        )
        self.store = MemoryStore(self.job)
        with trio.move_on_after(kill_after):
            return await launch(plan, self.store)
        return None

    def events(self, *kinds):
        codec = self.store.codec
        return [event for _, record in self.job.records for event in codec.events(record, 0, kinds)]

    def items(self):
        return [event.item for event in self.events(ItemEmitted)]

    def titles(self):
        return sorted(str(item["title"]) for item in self.items())
