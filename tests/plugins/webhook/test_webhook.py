import json
from contextlib import suppress

import pytest
import trio.testing
from crawlkit_webhook import Webhook

from crawlkit import CrawlkitError, Spider
from crawlkit.extend import Output
from crawlkit.testing import Simulation
from tests.net.origin import Origin
from tests.support.servers import free_port
from tests.support.site import html, status

ITEMS = [{"n": n} for n in range(5)]


def by_key(site):
    """The bodies that a receiver which honours the key would keep."""
    kept = {}
    for visit in site.visits:
        assert kept.setdefault(visit.headers["idempotency-key"], visit.body) == visit.body
    return [json.loads(body) for body in kept.values()]


async def test_a_receiver_that_honours_the_key_gets_all_once_whatever_the_kill(site):
    site.pages["/hook"] = status(204)
    hook = Webhook(site.url + "/hook", batch_size=2, headers={"X-Token": "t"})
    repeats = 0
    async for _ in Simulation.of_items(ITEMS, plugins=[hook]).every_kill():
        *batches, last = by_key(site)
        assert [item for batch in batches for item in batch["items"]] == ITEMS
        assert last["summary"]["items_scraped"] == 5
        assert site.visits[0].headers["x-token"] == "t"
        repeats += len(site.visits) - len(batches) - 1
        site.log.clear()
    assert repeats


async def test_each_run_has_keys_of_its_own_and_an_outage_is_waited_out(site, monkeypatch):
    site.pages["/"] = lambda visit: status(503 if len(site.log) < 3 else 200)
    monkeypatch.setenv("CRAWLKIT_WEBHOOK_URL", site.url)
    for _ in range(2):
        await Simulation.of_items(ITEMS[:1], plugins=[Webhook()]).run()
    assert [list(body)[1] for body in by_key(site)] == ["items", "summary"] * 2


@pytest.mark.parametrize(("code", "message"), [(401, "answered 401. Check"), (503, "Gave up")])
async def test_a_refusal_pauses_the_run_and_hides_the_path(site, code, message, capsys):
    site.pages["/s3cret"] = status(code)
    crawl = Simulation.of_items(ITEMS, plugins=[Webhook(site.url + "/s3cret")], outage_wait=0.2)
    with pytest.raises(CrawlkitError, match=f"The plugin Webhook.*{message}") as raised:
        await crawl.run()
    assert "s3cret" not in str(raised.value) + capsys.readouterr().err
    site.pages["/s3cret"] = status(200)
    await crawl.run()
    assert [item for body in by_key(site) for item in body.get("items", [])] == ITEMS


def test_a_url_is_needed(monkeypatch):
    monkeypatch.delenv("CRAWLKIT_WEBHOOK_URL", raising=False)
    with pytest.raises(CrawlkitError, match="http or https URL"):
        Webhook("example.org/hook")


class Shop(Spider):
    item_key = "title"
    retry_delay = 0.01
    robots_txt_obey = False

    async def parse(self, response):
        for link in response.css("a"):
            yield {"title": link.attrib["href"]}


@pytest.fixture
def crawl(tmp_path, other_site):
    """Crawls `other_site`'s front page with a webhook."""
    other_site.pages["/"] = html("shop", "a", "b", "c")

    async def run(hook, **settings):
        spider = Shop(tmp_path / "job")
        vars(spider).update({"start_urls": [other_site.url], "plugins": [hook], **settings})
        return await spider.run()

    return run


async def test_removals_and_verdicts_are_posted(site, other_site, crawl):
    site.pages["/"] = status(204)
    await crawl(Webhook(site.url))
    site.log.clear()
    other_site.pages["/"] = html("shop", "a", "b")
    await crawl(Webhook(site.url))
    *batches, last = by_key(site)
    assert [item for batch in batches for item in batch.get("removed", [])] == [{"title": "c"}]
    assert (last["summary"]["accepted"], last["summary"]["problems"]) == (True, [])

    site.log.clear()
    await crawl(Webhook(site.url, items=False), min_items=5)
    (only,) = by_key(site)
    assert not only["summary"]["accepted"] and "min_items" in only["summary"]["problems"][0]


async def test_a_pause_is_posted_unless_it_was_asked_for(site, other_site, crawl, monkeypatch):
    async def on_start(self, resuming):
        raise ValueError("no token=s3cret")

    site.pages["/"] = status(204)
    starts = [other_site.url + path for path in ("/", "/2")]
    await crawl(Webhook(site.url, items=False), start_urls=starts, max_pages=1)
    assert not site.log
    monkeypatch.setattr(Shop, "on_start", on_start)
    with pytest.raises(CrawlkitError):
        await crawl(Webhook(site.url, items=False), start_urls=starts)
    (post,) = by_key(site)
    assert post["paused"]["reason"] == "error" and not post["summary"]["completed"]
    assert "ValueError" in post["paused"]["message"] and "s3cret" not in str(post)


@pytest.mark.parametrize("seconds", [1, 3600])
async def test_no_post_comes_before_retry_after(site, crawl, seconds):
    site.pages["/"] = lambda visit: (
        status(429, {"Retry-After": seconds}) if len(site.log) == 1 else status(204)
    )
    with suppress(CrawlkitError):
        await crawl(Webhook(site.url))
    first, *later = site.visits
    assert all(visit.at - first.at >= seconds for visit in later) and bool(later) == (seconds == 1)


async def test_it_has_the_crawls_authorities_and_none_of_its_identity(other_site, crawl, certified):
    context, ca_file = certified
    with Origin(context) as origin:
        proxies = {"127.0.0.1": f"http://127.0.0.1:{free_port()}"}
        hook = Webhook(origin.url.replace("//", "//me:pw@"))
        await crawl(hook, ca_file=ca_file, headers={"X-Shop": "1"}, proxies=proxies)
    assert len(origin.hits) == 2
    assert "x-shop" not in origin.hits[0].headers
    assert origin.hits[0].headers["authorization"] == "Basic bWU6cHc="


async def test_it_uses_the_environments_proxy(site, crawl, proxy_program, monkeypatch):
    site.pages["/"] = status(204)
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("http_proxy", proxy_program.replace("s3cret", "wrong"))
    with pytest.raises(CrawlkitError, match="refused the user name"):
        await crawl(Webhook(site.url), proxies=[], outage_wait=0.1)
    monkeypatch.setenv("http_proxy", proxy_program)
    await crawl(Webhook(site.url), proxies=[])
    assert by_key(site)[-1]["summary"]["accepted"]


async def test_no_summary_is_posted_for_a_run_that_an_output_pauses_at_its_end(site, crawl):
    class Upload(Output):
        is_down = True

        async def run(self, context):
            await context.wait_for_end()
            await trio.testing.wait_all_tasks_blocked()
            if Upload.is_down:
                raise CrawlkitError("The store is down.")

    site.pages["/"] = status(204)
    with pytest.raises(CrawlkitError, match="store is down"):
        await crawl(Webhook(site.url, items=False), outputs=[Upload("upload")])
    Upload.is_down = False
    await crawl(Webhook(site.url, items=False), outputs=[Upload("upload")])
    posts = [json.loads(visit.body) for visit in site.visits]
    assert [post["summary"]["completed"] for post in posts] == [False, True]
