import json

import pytest
from crawlkit_webhook import Webhook

from crawlkit import CrawlkitError
from crawlkit.testing import Simulation
from tests.support.site import status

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
