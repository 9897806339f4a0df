"""Outputs as the command line drives them."""

import gzip
import shutil
import subprocess
import sys
import threading
from textwrap import dedent

from tests.support.project import TITLES_AND_LINKS
from tests.support.reading import rows_in
from tests.support.servers import free_port
from tests.support.site import html

FILES = ["out.json", "out.csv", "out.sqlite", "out.parquet", "out.xlsx"]


def test_every_format_through_a_kill_and_a_move_of_the_project(project, site, tmp_path_factory):
    titles, site.delay = site.grow(200), 0.02
    project.spider(f"{site.url}/0")
    project.stop_after(site, 120, *(word for name in FILES for word in ("-o", name)))
    project.path = shutil.move(project.path, tmp_path_factory.mktemp("elsewhere") / "project")
    project.crawlkit("run", "spider.py")
    for name in ["items.jsonl", *FILES]:
        assert sorted(row["title"] for row in rows_in(project.path / name, "demo")) == titles


def test_a_target_given_twice_is_written_once(project, site):
    titles = site.grow(5)
    project.spider(f"{site.url}/0", outputs=["items.jsonl"])
    project.run("-o", "./items.jsonl")
    assert project.titles() == titles


def test_a_reader_that_leaves_early_gets_no_traceback(project, site):
    def answer_once_it_has_left(visit):
        has_left.wait(60)
        return html(1)

    has_left = threading.Event()
    site.pages = {"/0": html(0, "/1"), "/1": answer_once_it_has_left}
    project.spider(f"{site.url}/0")
    command = [sys.executable, "-m", "crawlkit", "run", "spider.py", "-o", "-"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=project.path, text=True, **pipes) as process:
        assert process.stdout.readline() == '{"title":"0"}\n'
        process.stdout.close()
        has_left.set()
        said = process.stderr.read()
    assert process.returncode == 1 and "has closed it" in said and "Error" not in said


def test_a_database_that_stays_down_leaves_the_run_to_be_resumed(project, site):
    titles = site.grow(5)
    project.spider(f"{site.url}/0", outage_wait=1)
    done = project.run("-o", f"redis://:s3cret@127.0.0.1:{free_port()}/0", exit=1)
    assert not done.stats["completed"]
    assert "Gave up after 1 s" in done.stderr
    assert "s3cret" not in done.stderr and "Traceback" not in done.stderr
    assert project.run().stats["completed"]
    assert project.titles() == titles and len(site.visits) == 5


def test_instances_can_be_outputs(project, site):
    titles = site.grow(3)
    preamble = """
        from crawlkit.extend import AppendingOutput, Output

        class Titles(AppendingOutput):
            def encode(self, items, layout, *, first):
                return "".join(f"{item['title']}\\n" for item in items).encode()

        class Printing(Output):
            async def run(self, context):
                async for event in context.events(ItemEmitted):
                    print(event.item["title"])
    """
    methods = "outputs = [Titles('{name}-{run}.txt.gz'), Printing('printer')]\n"
    methods += dedent(TITLES_AND_LINKS)
    project.spider(f"{site.url}/0", preamble=preamble, methods=methods)
    for run in (1, 2):
        assert sorted(project.crawlkit("run", "spider.py").stdout.split()) == titles
        written = gzip.decompress((project.path / f"demo-{run}.txt.gz").read_bytes())
        assert sorted(written.decode().split()) == titles


def test_a_restart_after_a_crashing_callback_prints_nothing_twice(project, site):
    titles, site.delay = site.grow(150), 0.02
    crash = "async def on_scraped_item(self, item):\n"
    crash += "    return os._exit(9) if item['title'] in ('100', '140') else item\n"
    project.spider(f"{site.url}/0", preamble="import os", methods=crash + dedent(TITLES_AND_LINKS))
    printed = project.crawlkit("run", "spider.py", "-o", "-", exit=3).stdout.splitlines()
    assert len(printed) == len(set(printed)) == len(titles) - 2


def test_a_mistyped_placeholder_draws_a_warning(project, site):
    site.grow(1)
    project.spider(f"{site.url}/0")
    assert "{day} in an output's name" in project.run("-o", "{run}-{day}.csv").stderr
    assert (project.path / "1-{day}.csv").exists()
