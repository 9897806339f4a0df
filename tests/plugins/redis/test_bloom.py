import pytest

from crawlkit import CrawlkitError
from crawlkit.model import schema
from crawlkit.rules import bloom
from crawlkit.store.opening import JobLocation, open_reader
from crawlkit.store.overlay import Overlay
from tests.plugins.redis.test_workers import Titles, log_of, spider, titles
from tests.support.site import html


@pytest.fixture(params=["folder", "redis"])
def job(request, tmp_path):
    return request.getfixturevalue("redis").url if request.param == "redis" else str(tmp_path / "j")


async def exact_rows(job):
    async with open_reader(JobLocation(job)) as store:
        return await store.read(lambda tables: len(list(tables.each(schema.SEEN))))


@pytest.mark.parametrize("rate", [0.1, 0.01])
def test_a_full_filter_forgets_nothing_and_keeps_to_its_error_rate(rate):
    rows, shape = Overlay(), bloom.sized_for(10_000, rate)
    for n in range(10_000):
        bloom.add(rows, "t", shape, b"old %d" % n)
    assert all(bloom.has(rows, "t", shape, b"old %d" % n) for n in range(10_000))
    wrong = sum(bloom.has(rows, "t", shape, b"new %d" % n) for n in range(30_000))
    assert 0.5 * rate < wrong / 30_000 <= rate


async def test_done_pages_keep_no_row_until_the_filter_is_full(job, site):
    expected, settings = site.grow(40), {"seen_filter": "bloom", "bloom_capacity": 30}
    await spider(job, f"{site.url}/0", max_pages=10, **settings).run()
    result = await spider(job, f"{site.url}/0", **settings).run()
    assert (titles(result.items), len(site.visits), await exact_rows(job)) == (expected, 40, 10)
    result = await spider(job, f"{site.url}/0", **settings).run(fresh=True)
    assert (titles(result.items), len(site.visits)) == (expected, 80)
    assert await log_of(job)


async def test_an_incremental_job_skips_the_once_pages_in_its_filter(job, site):
    answers = []

    class News(Titles):
        incremental = True
        seen_filter = "bloom"

        async def parse(self, response):
            answers.append(await self.seen(f"{site.url}/a"))
            for link in response.css("a::attr(href)").getall():
                yield response.follow(link, once=True, callback=self.story)

        async def story(self, response):
            answers.append(await self.seen(response.url))
            yield {"title": response.css("h1::text").get()}

    site.pages.update({"/": html("", "/a"), "/a": html("a"), "/b": html("b")})
    await spider(job, site.url, kind=News).run()
    assert await exact_rows(job) == 1
    site.pages["/"] = html("", "/b", "/a")
    result = await spider(job, site.url, kind=News).run(fresh=True)
    assert (titles(result.items), site.tally) == (["b"], {"/": 2, "/a": 1, "/b": 1})
    assert answers == [False, False, True, False]


@pytest.mark.parametrize("wrong", [{"keep_pages": True}, {"bloom_error_rate": 1}])
async def test_settings_that_cannot_work_are_refused(tmp_path, site, wrong):
    with pytest.raises(CrawlkitError, match=next(iter(wrong))):
        await spider(str(tmp_path), site.url, seen_filter="bloom", **wrong).run()
