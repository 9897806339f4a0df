import fcntl
import os
import threading
from functools import partial

import pytest
import trio
import trio.testing

from crawlkit.store.interfaces import JobBusy
from crawlkit.store.lmdb.folder import Folder
from crawlkit.views.status import read_status
from tests.support.project import until
from tests.support.simulation import A, B, World
from tests.support.site import Answer, status

on_a_mock_clock = partial(trio.run, clock=trio.testing.MockClock(autojump_threshold=0))


def test_a_running_job_is_told_from_one_that_was_killed(cli, project, site):
    site.grow(2000)
    site.delay = 0.05
    project.spider(site.url + "/0")
    process = project.spawn("run", "spider.py")
    until(lambda: len(site.visits) > 140)
    [running] = cli("status", "--json").objects
    assert running["state"] == "running" and running["pending"] and running["items_scraped"]
    assert [worker["id"] for worker in running["workers"]] == [f"process {process.pid}"]
    process.kill()
    process.wait()
    [killed] = cli("status", "--json").objects
    assert (killed["state"], killed["workers"], killed["completed"]) == ("interrupted", [], False)


def test_a_callback_that_has_run_for_long_is_named(cli, project, site):
    site.grow(1)
    methods = "def parse(self, response):\n    time.sleep(60)"
    project.spider(site.url + "/0?token=hunter2", methods=methods, preamble="import time")
    site.pages["/0?token=hunter2"] = site.pages["/0"]
    project.spawn("run", "spider.py")
    until(lambda: site.visits and cli("status", "--json").objects[0]["long_callbacks"])
    assert f"{site.url}/0?token=*** has been in its callback for" in cli("status").out


def test_paused_then_finished(cli, project, site):
    site.grow(9)
    project.spider(site.url + "/0")
    cli.crawl(max_pages=2)
    assert "was paused by max_pages" in cli("status").out
    stats = cli.crawl().stats.to_dict()
    [shown] = cli("status", "--json").objects
    assert shown["state"] == "finished" and shown.items() >= stats.items()


def test_asking_who_has_the_lock_keeps_no_crawl_from_taking_it(tmp_path):
    folder = Folder(tmp_path)
    os.close(folder.lock())
    assert folder.lock_holder() is None
    with (tmp_path / "lock").open() as asker:
        fcntl.flock(asker, fcntl.LOCK_SH)
        release = threading.Timer(0.02, fcntl.flock, [asker, fcntl.LOCK_UN])
        release.start()
        descriptor = folder.lock()
        release.join()
    assert folder.lock_holder() == str(os.getpid())
    with pytest.raises(JobBusy):
        folder.lock()
    os.close(descriptor)


@pytest.mark.parametrize(
    ("answer", "state", "why"),
    [
        (status(503), "down", "HTTP 503"),
        (status(429, {"Retry-After": 500}), "paused", "Retry-After"),
    ],
)
def test_a_host_is_listed_while_it_keeps_the_crawl_waiting(answer, state, why):
    async def crawl():
        world = World()
        world.web.tree(200)
        world.web.between(1, 100, answer)
        await world.run(kill_after=60)
        [wait] = (await read_status(world.store)).waiting
        assert (wait.host, wait.state) == ("a.test", state) and why in wait.why and wait.pending
        await trio.sleep(1000)
        await world.run(max_pages=20)
        assert (await read_status(world.store)).waiting == []

    on_a_mock_clock(crawl)


def test_the_crawl_delay_for_the_spiders_own_user_agent_is_named():
    async def crawl():
        world = World()
        world.web.tree(20)
        world.web.tree(20, B)
        robots = "User-agent: *\nCrawl-delay: 90\n\nUser-agent: ours\nCrawl-delay: 30"
        world.web.pages[f"{B}/robots.txt"] = Answer(robots)
        await world.run(kill_after=45, start_urls=[f"{A}/0", f"{B}/0"], user_agent="ours")
        return "\n".join((await read_status(world.store)).lines())

    assert "b.test is slowed to a request every 30 s" in on_a_mock_clock(crawl)
