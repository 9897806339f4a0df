"""Stopped at any step, the job is the old one or the new one. Readers are never in the way."""

import resource

import pytest
import trio

from crawlkit.store.opening import JobLocation, open_writer
from crawlkit.store.packing import pack_log
from tests.support.newsroom import JOB, NEWS, distinct_disks, events_in, publish
from tests.support.power_cuts import Image, Recorder
from tests.support.project import until

FILES = [".gitignore", "lock", "log.mdb", "log.mdb-lock", "tables.mdb", "tables.mdb-lock"]


@pytest.mark.parametrize("command", [["compact", "--keep-last", "2"], ["replay", "--rebuild"]])
def test_a_kill_or_a_power_cut_at_any_step(cli, project, site, command):
    root, job = project.path / "root", project.path / "root/job"
    settings = {"incremental": True, "outputs": ["root/items.jsonl"], "crawldir": "root/job"}
    project.spider(f"{site.url}/list0", methods=NEWS, **settings)
    publish(site, 5)
    Image().restore(root)
    with Recorder(root, Image()) as crawl:
        cli.crawl()
    crawl.images[-1].restore(root)
    old = events_in(job)
    with Recorder(root, crawl.images[-1]) as recorder:
        cli(*command, "spider.py")
    new = events_in(job)
    assert {"fsync", "replace", "unlink"} <= set(recorder.calls)

    titles, found = publish(site, 7), []
    for left in distinct_disks(recorder.images):
        left.restore(root)
        found.append(events_in(job))
        assert found[-1] in (old, new), left.step
        cli("replay", "spider.py", "--verify")
        cli.crawl()
        assert project.titles("root/items.jsonl") == titles, left.step
        assert sorted(path.name for path in job.iterdir()) == FILES, left.step
    assert old in found and new in found
    for left in recorder.images[-1].aftermaths():
        left.restore(root)
        assert events_in(job) == new, left.step


def test_a_write_that_fails_leaves_the_old_job_and_no_staged_file(cli, project, site):
    site.grow(200)
    project.spider(f"{site.url}/0")
    cli.crawl()
    job = project.path / JOB
    events = events_in(job)

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))

    said = project.crawlkit("compact", preexec_fn=limit, exit=1).stderr
    assert "free some space" in said and "Traceback" not in said
    assert events_in(job) == events and sorted(path.name for path in job.iterdir()) == FILES


def test_a_reader_follows_the_log_across_a_compaction(cli, project, site):
    project.spider(f"{site.url}/list0", methods=NEWS, incremental=True, outputs=["items.jsonl"])
    publish(site, 3)
    cli.crawl()
    reader = project.spawn("log", "--follow", "--kind", "ItemEmitted")
    for count in (3, 5, 9):
        titles = publish(site, count)
        cli.crawl()
        until(lambda count=count: reader.output.read_text().count("ItemEmitted") == count)
        cli("compact", "--keep-last", "2")
    assert reader.poll() is None and project.titles() == titles
    cli("replay", "--verify")


def test_a_kill_or_a_power_cut_at_any_step_of_packing(cli, project, site, monkeypatch):
    monkeypatch.setattr(
        "crawlkit.store.lmdb.environment.Environment.has_much_free_space", lambda _: True
    )
    root, job = project.path / "root", project.path / "root/job"
    settings = {"incremental": True, "outputs": ["root/items.jsonl"], "crawldir": "root/job"}
    project.spider(f"{site.url}/list0", methods=NEWS, **settings)
    publish(site, 5)
    Image().restore(root)
    with monkeypatch.context() as patch, Recorder(root, Image()) as crawls:
        patch.setattr("crawlkit.launch.launcher.pack_log", lambda *_: trio.sleep(0))
        cli.crawl()
        cli.crawl()
    crawls.images[-1].restore(root)
    events = events_in(job)

    async def pack():
        async with open_writer(JobLocation(str(job))) as store:
            await pack_log(store)

    with Recorder(root, crawls.images[-1]) as recorder:
        trio.run(pack)
    assert recorder.calls["replace"] == 2

    titles = publish(site, 7)
    for left in distinct_disks(recorder.images):
        left.restore(root)
        assert events_in(job) == events, left.step
        cli.crawl()
        cli("replay", "spider.py", "--verify")
        assert project.titles("root/items.jsonl") == titles, left.step
        assert sorted(path.name for path in job.iterdir()) == FILES, left.step
