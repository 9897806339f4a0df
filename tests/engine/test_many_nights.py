"""Many nights of random lies, kills and compactions. In the end the outputs hold the truth."""

import random
from collections import Counter

import pytest

from crawlkit.model.events import ItemEmitted, ItemRemoved, ItemRetracted
from crawlkit.rules.retention import Policy
from crawlkit.rules.runs import StartMode
from crawlkit.store.compaction import compact
from crawlkit.store.memory import MemoryStore
from crawlkit.store.rebuilding import verify
from tests.engine.nights import MAINTENANCE, News, Shop, be_honest, news, numbers, shop, titles
from tests.support.simulation import A
from tests.support.site import moved, status

SEEDS = range(12)
NIGHTS = 8
LIES = [MAINTENANCE, status(404), status(400), status(503), moved("/"), moved("/notice")]


def no_progress(step):
    return lambda share: None


def start_lying(web, chance):
    """Give one wrong answer to some kind of page: to all or some, all night or for a while."""
    answer = chance.choice(LIES)
    prefix = chance.choice(["/", "/list/", "/s/", "/p/", "/s/", "/p/"])
    share = chance.choice([0.1, 0.4, 1.0])
    first = chance.choice([0, 0, 5])
    last = first + chance.choice([8, 10_000])

    def intercept(sent):
        path = sent.url.removeprefix(A)
        if path == "/notice":
            return MAINTENANCE
        is_due = path.startswith(prefix) and first <= len(web.visits) < last
        return answer if is_due and path != "/robots.txt" and chance.random() < share else None

    web.intercept = intercept


async def spend_night(world, chance, spider, *, may_abandon, **settings):
    """Run the nightly command until it ends, through kills. Returns the job's state."""
    run = world.store.txn.state.run + 1
    mode = StartMode.FRESH  # So that a run that an outage paused last night is not resumed.
    while True:
        kill_after = chance.choice([chance.uniform(0, 3), 1e9])
        report = await world.run(
            spider, intent=mode, kill_after=kill_after, outage_wait=20, **settings
        )
        world.store = MemoryStore(world.job)
        state = world.store.txn.state
        if state.run and chance.random() < 0.2:
            await compact(world.store, Policy(), no_progress, dry_run=False)
        if state.run == run:
            mode = StartMode.CONTINUE
            if report or state.finished or (may_abandon and chance.random() < 0.2):
                return state


async def live_through(world, chance, spider, change_site, **settings):
    """An honest night, then a mixture, then an honest night. No page lies three nights running."""
    lied = 0
    for night in range(NIGHTS):
        change_site()
        is_honest = night in (0, NIGHTS - 1) or lied == 2 or chance.random() < 0.3
        lied = 0 if is_honest else lied + 1
        if is_honest:
            be_honest(world.web)
        else:
            start_lying(world.web, chance)
        state = await spend_night(world, chance, spider, may_abandon=not is_honest, **settings)
        if is_honest:
            assert state.is_accepted and state.clean, f"night {night}: {state.verdict}"
        assert all(count > 0 for count in state.counts.values()), state.counts
    assert not (await verify(world.store, no_progress)).faults


@pytest.mark.parametrize("seed", SEEDS)
async def test_a_news_job_ends_with_every_story_once(world, web, seed):
    chance, stories = random.Random(seed), 10

    def publish_stories():
        nonlocal stories
        stories += chance.choice([0, 1, 4, 12])
        news(web, stories)

    await live_through(world, chance, News, publish_stories, item_key=chance.choice([None, "url"]))
    assert titles(world) == numbers(1, stories + 1)


@pytest.mark.parametrize("incremental", [False, True])
@pytest.mark.parametrize("seed", SEEDS)
async def test_a_shops_table_ends_as_the_shop_is(world, web, seed, incremental):
    chance, prices = random.Random(seed), dict.fromkeys(range(24), 10)

    def change_stock():
        del prices[chance.choice(list(prices))]
        prices[chance.choice(list(prices))] = chance.randrange(1, 4)
        prices[max(prices) + 1] = 10
        shop(web, prices, per_page=8)

    await live_through(world, chance, Shop, change_stock, item_key="url", incremental=incremental)

    retracted = {event.emitted for event in world.events(ItemRetracted)}
    table = {}
    for event in world.events(ItemEmitted, ItemRemoved):
        if isinstance(event, ItemRemoved):
            del table[event.identity]
        elif event.seq not in retracted:
            assert event.item["price"], "a row was blanked"
            assert not incremental or table.get(event.identity) != event.item, "a row was doubled"
            table[event.identity] = event.item
    rows = Counter((item["title"], item["price"]) for item in table.values())
    assert rows == Counter((str(n), str(price)) for n, price in prices.items())
    assert incremental or titles(world, this_run=True) == sorted(map(str, prices))
