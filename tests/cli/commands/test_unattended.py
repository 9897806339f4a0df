"""Metrics, the list of all jobs, limits, and a URL in place of a spider."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.project import until
from tests.support.servers import free_port
from tests.support.site import Answer, status


def metrics_in(path):
    families = text_string_to_metric_families(path.read_text())
    return {sample.name: sample for family in families for sample in family.samples}


def test_metrics_are_current_while_running_and_at_the_end(cli, project, site):
    site.grow(30)
    site.pages["/29"] = status(400)
    project.spider(site.url + "/0", name='odd "name"\\')
    path = project.path / "metrics/crawl.prom"
    process = project.spawn("run", "spider.py", "--metrics", str(path), "-s", "download_delay=30")
    until(lambda: path.exists() and metrics_in(path)["crawlkit_pending_requests"].value)
    running = metrics_in(path)
    assert running["crawlkit_running"].value == 1
    assert running["crawlkit_last_accepted_timestamp_seconds"].value == 0
    process.kill()
    process.wait()
    cli("run", "spider.py", "--metrics", str(path), exit=3)
    ended = metrics_in(path)
    expected = {"pages": 29, "items": 29, "failed_requests": 1, "pending_requests": 0, "running": 0}
    assert {name: ended[f"crawlkit_{name}"].value for name in expected} == expected
    assert ended["crawlkit_last_accepted_timestamp_seconds"].value > 0
    [job] = project.path.glob(".crawlkit/*/log.mdb")
    assert ended["crawlkit_pages"].labels == {"spider": 'odd "name"\\', "location": str(job.parent)}


def test_an_output_that_gets_nothing_shows_in_the_metrics(cli, project, site):
    site.grow(1)
    project.spider(site.url + "/0", outage_wait=0.1)
    command = ("run", "spider.py", "--metrics", "crawl.prom", "-o")
    cli(*command, f"postgresql://127.0.0.1:{free_port()}/test", exit=1)
    assert metrics_in(project.path / "crawl.prom")["crawlkit_failing_outputs"].value == 1
    cli(*command, "items.sqlite")
    assert metrics_in(project.path / "crawl.prom")["crawlkit_failing_outputs"].value == 0


def test_metrics_never_replace_another_file(cli, project, site):
    project.spider(site.url + "/0")
    assert "left alone" in cli("run", "spider.py", "--metrics", "spider.py", exit=2).err
    assert "Cannot write" in cli("run", "spider.py", "--metrics", "spider.py/x", exit=1).err
    assert not site.visits


def test_every_job_is_listed_even_beside_a_damaged_one(cli, project, site):
    assert "no jobs" in cli("status", "--all").err
    site.grow(9)
    project.spider(site.url + "/0")
    cli("run", "spider.py")
    cli("run", "spider.py", "--job", "other/.crawlkit/paused", "-s", "max_pages=1")
    _, finished, paused = [line.split() for line in cli("status", "--all").out.splitlines()]
    assert finished[:7] == ["demo", "1", "finished", "9", "9", "0", "0"]
    assert (paused[2], paused[-2]) == ("paused", "never")
    project.write(".crawlkit/broken/log.mdb", "not a log")
    listed = cli("status", "--all", "--json", exit=1)
    assert [job["state"] for job in listed.objects] == ["finished", "paused"]
    assert "broken" in listed.err


@pytest.mark.parametrize("limit", ["max_items=2", "max_time=0.2"])
def test_a_limit_pauses_one_invocation_with_exit_code_0(cli, project, site, limit):
    site.grow(30)
    project.spider(site.url + "/0", concurrent_requests=1, download_delay=0.02)
    assert f"paused by {limit.partition('=')[0]}" in cli("run", "spider.py", "-s", limit).err
    assert cli("retry", "--json").objects[0]["items_scraped"] == 30


def test_every_command_works_on_the_job_of_a_url(cli, project, site):
    def page(title, *links):
        anchors = "".join(f'<a href="{link}">x</a>' for link in links)
        return Answer(f"<title>{title}</title><main><p>About {title}</p></main>{anchors}")

    site.pages = {"/guide/": page("Start", "a", "b", "/blog/"), "/guide/a": page("A")}
    site.pages |= {"/guide/b": status(400), "/blog/": page("Blog")}
    guide = site.url + "/guide/"
    cli("run", guide, "--incremental", "-o", "items.jsonl", exit=3)
    site.pages["/guide/b"] = page("B")
    cli("retry")
    site.pages["/guide/a"] = page("A2")
    cli("run", guide, "--incremental", "-o", "items.jsonl")
    assert project.titles() == ["A", "A2", "B", "Start"]
    cli("run", site.url + "/blog/")
    assert len(cli("status", "--all", "--json").objects) == 2
    [change] = cli("changes", guide, "--json").objects
    assert change["before"]["title"] == "A"
    assert "Done in run 2" in cli("why", guide, guide + "a").out
    for command in (["status"], ["log"], ["report"], ["replay"], ["compact"], ["accept"]):
        cli(*command, guide)
    assert "3 pages" in cli("export", guide, "-o", "pages.warc.gz").err


def test_an_output_that_is_refused_before_the_run_shows_in_the_metrics(project, site, cli):
    project.spider(site.url + "/0")
    project.write("items.jsonl", "somebody else's")
    cli("run", "spider.py", "--metrics", "crawl.prom", "-o", "items.jsonl", exit=1)
    assert metrics_in(project.path / "crawl.prom")["crawlkit_failing_outputs"].value == 1
