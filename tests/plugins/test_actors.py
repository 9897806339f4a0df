import signal

import pytest
import trio

from crawlkit import CrawlkitError, Drop, ItemEmitted, Plugin, Request, RunStarted, Spider
from crawlkit.testing import Simulation

ITEMS = [{"n": n} for n in range(1, 7)]
HOME = "https://shop.example/"


class Shop(Spider):
    start_urls = [HOME]

    async def parse(self, response):
        yield {"text": response.text}


class Adder(Plugin):
    def __init__(self, seconds=0.0, ballast=""):
        self.seconds, self.ballast, self.heard = seconds, ballast, []

    async def run(self, context):
        context.state["ballast"] = self.ballast
        async for event in context.events(ItemEmitted):
            context.state["sum"] = context.state.get("sum", 0) + event.item["n"]
            await self.hear(event.item["n"])

    async def hear(self, n):
        self.heard.append(n)
        await trio.sleep(self.seconds)


async def test_steps_run_in_the_order_of_the_list(autojump_clock):
    class Mark(Plugin):
        def __init__(self, name):
            self.name = name

        async def on_request(self, request):
            return request.replace(headers={"X": request.headers.get("X", "") + self.name})

        async def on_response(self, response):
            return response.replace(body=response.text + self.name)

        async def on_item(self, item):
            return {"text": item["text"] + self.name, "url": self.current_response().url}

    pages = {HOME: lambda request: request.headers["x"]}
    result = await Simulation(Shop, pages, plugins=[Mark("a"), Mark("b")]).run()
    assert result.items == [{"text": "ababab", "url": HOME}]


@pytest.mark.parametrize("step", ["on_request", "on_response", "on_item"])
@pytest.mark.parametrize("fault", [Drop("unwanted"), ValueError("oops"), None])
async def test_a_step_that_drops_raises_or_returns_nothing(step, fault, autojump_clock):
    async def act(self, value):
        if fault:
            raise fault

    plugin = type("Mine", (Plugin,), {step: act})()
    result = await Simulation(Shop, {HOME: ""}, plugins=[plugin], robots_txt_obey=False).run()
    assert result.completed and not result.items
    if isinstance(fault, Drop):
        assert result.stats.dropped_items | result.stats.dropped_requests == {"unwanted": 1}
    else:
        assert f"Mine.{step} {'raised' if fault else 'returned'}" in result.failures[HOME]


@pytest.mark.parametrize(("seconds", "ballast"), [(0, ""), (0.6, ""), (0.6, "x" * 5000)])
async def test_state_is_exact_whatever_the_kill(seconds, ballast, autojump_clock):
    adder = Adder(seconds, ballast)
    async for result in Simulation.of_items(ITEMS, plugins=[adder]).every_kill():
        assert result.states["Adder"]["sum"] == 21
        assert set(adder.heard) == {1, 2, 3, 4, 5, 6}
        adder.heard.clear()


@pytest.mark.parametrize("ballast", ["", "x" * 5000])
async def test_a_pause_repeats_nothing(ballast, autojump_clock):
    adder = Adder(ballast=ballast)
    crawl = Simulation.of_items(ITEMS, plugins=[adder], max_pages=2)
    assert [(await crawl.run()).completed for _ in range(3)] == [False, False, True]
    assert adder.heard == [1, 2, 3, 4, 5, 6]


async def test_a_repeatable_batch_comes_again_as_it_was(autojump_clock):
    class Batches(Plugin):
        given = set()

        async def run(self, context):
            async for batch in context.batches(ItemEmitted, limit=4, repeatable=True):
                self.given.add(tuple(event.item["n"] for event in batch))
                await trio.sleep(0.3)

    crawl = Simulation.of_items(ITEMS, plugins=[Batches()], download_delay=0.2)
    async for _ in crawl.every_kill():
        assert [n for batch in sorted(Batches.given) for n in batch] == [1, 2, 3, 4, 5, 6]
        assert max(map(len, Batches.given)) <= 4
        Batches.given.clear()


async def test_submitted_requests_are_crawled_once_whatever_the_kill(autojump_clock):
    class Chain(Plugin):
        async def run(self, context):
            async for event in context.events(ItemEmitted):
                await trio.sleep(5)
                await context.submit(Request(HOME + event.item["text"]))

    pages = {HOME: "a", HOME + "a": "b", HOME + "b": "a"}
    result = await Simulation(Shop, pages, plugins=[Chain()]).check_kills()
    assert [item["text"] for item in result.items] == ["a", "b", "a"]


async def test_an_actor_that_raises_is_restarted_from_its_cursor(autojump_clock):
    class Flaky(Adder):
        async def hear(self, n):
            self.heard.append(n)
            if self.heard.count(n) < 3:
                raise OSError("not yet")

    result = await Simulation.of_items(ITEMS, plugins=[Flaky()]).run()
    assert result.completed and result.states["Flaky"]["sum"] == 21


async def test_an_actor_that_keeps_raising_pauses_the_run_and_loses_nothing(autojump_clock):
    class Stuck(Adder):
        is_fixed = False

        async def hear(self, n):
            if n == 3 and not self.is_fixed:
                raise OSError("disk")

    crawl = Simulation.of_items(ITEMS, plugins=[stuck := Stuck()])
    with pytest.raises(CrawlkitError, match=r"The plugin Stuck.* raised OSError: disk"):
        await crawl.run()
    stuck.is_fixed = True
    result = await crawl.run()
    assert (result.stats.run, result.states["Stuck"]["sum"]) == (1, 21)


async def test_state_never_runs_ahead_of_an_actor_that_leaves_its_loop(autojump_clock):
    class Quitter(Adder):
        async def run(self, context):
            try:
                await super().run(context)
            except OSError:
                return

        async def hear(self, n):
            self.heard.append(n)
            if self.heard == [1, 2]:
                raise OSError

    crawl = Simulation.of_items(ITEMS, plugins=[Quitter()], max_pages=3)
    await crawl.run()
    assert (await crawl.run()).states["Quitter"]["sum"] == 21


async def test_a_new_actor_starts_at_the_current_run_and_namesakes_keep_apart(autojump_clock):
    class Runs(Plugin):
        async def run(self, context):
            async for event in context.events(RunStarted):
                context.state.setdefault("runs", []).append(event.run)

    plugins = [Adder()]
    crawl = Simulation.of_items(ITEMS, plugins=plugins)
    await crawl.run()
    plugins += [Adder(), Runs()]
    await crawl.run()
    states = (await crawl.run()).states
    assert (states["Adder"]["sum"], states["Adder#2"]["sum"]) == (63, 42)
    assert states["Runs"]["runs"] == [3]


async def test_an_abandoned_runs_items_still_reach_the_actor(autojump_clock):
    crawl = Simulation.of_items(ITEMS, plugins=[Adder()], incremental=True)
    await crawl.run(kill_after_items=3)
    assert (await crawl.run(fresh=True)).states["Adder"]["sum"] == 21


async def test_a_slow_actor_holds_up_only_the_end(autojump_clock):
    result = await Simulation.of_items(ITEMS, plugins=[Adder(3600)]).run()
    times = [event.at for event in result.events if isinstance(event, ItemEmitted)]
    assert times[-1] - times[0] < 1 and result.stats.elapsed_seconds >= 6 * 3600


async def test_resources_are_closed_in_reverse_even_if_one_cannot_open(autojump_clock):
    calls = []

    class Resource(Plugin):
        def __init__(self, name):
            self.name = name

        async def open(self, spider):
            if self.name == "bad":
                raise OSError("refused")
            calls.append(f"open {self.name}")

        async def close(self):
            calls.append(f"close {self.name}")

    with pytest.raises(CrawlkitError, match=r"bad\.open raised OSError: refused"):
        await Simulation.of_items(ITEMS, plugins=[*map(Resource, ["a", "b", "bad"])]).run()
    assert calls == ["open a", "open b", "close b", "close a"]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda context: context.state.update(seen={1}), r"context.state\['seen'\] is a set"),
        (lambda context: anext(context.events("items")), "by their classes"),
        (lambda context: context.submit(HOME), "takes requests"),
    ],
)
async def test_misuse_is_named(misuse, message, autojump_clock):
    class Mine(Plugin):
        async def run(self, context):
            await (misuse(context) or trio.sleep(0))

    with pytest.raises(CrawlkitError, match=f"The plugin Mine.*{message}"):
        await Simulation.of_items(ITEMS, plugins=[Mine()]).run()


def test_a_plugin_from_the_command_line_counts_through_a_kill_and_ctrl_c(site, project):
    site.grow(150)
    site.delay = 0.02
    project.spider(site.url + "/0")
    project.write(
        "mine.py",
        """
        from pathlib import Path
        from crawlkit import ItemEmitted, Plugin

        class Count(Plugin):
            async def run(self, context):
                async for batch in context.batches(ItemEmitted):
                    context.state["n"] = context.state.get("n", 0) + len(batch)
                Path("count").write_text(str(context.state["n"]))
        """,
    )
    words = "--plugin", "mine:Count"
    project.stop_after(site, 30, *words)
    assert project.stop_after(site, 30, *words, how=signal.SIGINT) == 130
    assert not (project.path / "count").exists()
    project.run(*words)
    assert (project.path / "count").read_text() == "150"


async def test_an_items_request_has_its_meta_however_large(autojump_clock):
    meta, found = {"text": "x" * 100_000}, []

    class Heavy(Shop):
        async def start_requests(self):
            yield Request(HOME, meta=meta)

    class Asking(Plugin):
        async def run(self, context):
            async for event in context.events(ItemEmitted):
                found.append((await context.request_for(event)).meta)

    await Simulation(Heavy, {HOME: "page"}, plugins=[Asking()]).run()
    assert found == [meta]
