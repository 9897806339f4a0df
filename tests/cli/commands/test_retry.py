import json

from tests.support.site import html, status


def test_it_fetches_only_what_failed_as_the_run_was_set_up(cli, project, site):
    expected = site.grow(13)
    broken = {"/1": status(400), "/2": status(401)}
    site.intercept = lambda visit: broken.get(visit.path)
    project.spider(site.url + "/0")
    project.run("-a", "shop=a", "-s", "user_agent=mine", exit=3)
    broken.clear()
    site.log.clear()
    assert "1 had 401" in cli("retry", "--status", "503").err and not site.log
    project.crawlkit("retry", "--status", "400", exit=3)
    assert set(site.tally) == {"/1", "/4", "/5", "/6"}
    stats = json.loads(project.crawlkit("retry", "--json").stdout)
    assert (stats["run"], stats["failed_requests_count"], stats["completed"]) == (1, 0, True)
    assert project.titles() == expected and set(site.tally.values()) == {1}
    assert {visit.headers["user-agent"] for visit in site.visits} == {"mine"}
    told = cli("why", site.url + "/2").out
    assert "HTTP 401" in told and "queued again" in told and "Done in run 1" in told


def test_with_nothing_to_retry_the_job_is_not_touched(cli, project, site):
    site.grow(2)
    project.spider(site.url + "/0")
    cli.crawl()
    before = cli("log").out
    said = cli("retry", "--json")
    assert "Nothing to retry" in said.err and said.objects[0]["items_scraped"] == 2
    assert cli("log").out == before


def test_an_unfinished_run_goes_on(cli, project, site):
    expected = site.grow(13)
    site.intercept = lambda visit: status(400) if visit.path == "/1" else None
    project.spider(site.url + "/0", concurrent_requests=1)
    project.run("-s", "max_pages=3")
    site.intercept = lambda visit: None
    assert "is not finished" in project.crawlkit("retry").stderr
    assert project.titles() == expected


def test_requests_that_wait_for_it_are_let_through(cli, project, site):
    site.pages = {"/": html("home", "/a"), "/a": status(400)}
    methods = """
        async def parse(self, response):
            yield {"title": response.css("h1::text").get()}
            for link in response.css("a::attr(href)").getall():
                yield response.follow(link, once=True)
    """
    project.spider(site.url + "/", methods=methods, incremental=True, outputs=["items.jsonl"])
    for _ in range(4):
        cli.crawl()
    [failure] = cli("failed", "--json").objects
    assert failure["waits_for_retry"] and cli("status", "--json").objects[0]["earlier_failures"]
    site.pages["/a"] = html("a")
    project.crawlkit("retry")
    assert project.titles() == ["a", "home"] and not cli("failed").out
