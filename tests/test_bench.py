"""The benchmarks still run, at a tiny size and without the peers. No time is asserted."""

import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.support.servers import require
from tools.benchmarks import chart, shop
from tools.benchmarks.crawlers import Contest, Workload
from tools.benchmarks.harness import ROOT, BenchError, Options, Process, Table, anonymous_mib
from tools.benchmarks.servers import nginx

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc, or LD_PRELOAD")


@pytest.fixture
def bench(tmp_path):
    require("nginx", "apt install nginx-light")

    def run(section, *words):
        tiny = ["--no-peers", "--size", "0.002", "--repeats", "1", "--results", tmp_path]
        done = subprocess.run(
            [ROOT / "tools" / "bench", section, *tiny, *words],
            env={**os.environ, "BENCH_PYTHON": sys.executable},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        record = json.loads((tmp_path / f"{section}.json").read_text())
        assert record["title"] in done.stdout
        return record["rows"]

    return run


@pytest.fixture
def manual(tmp_path):
    root = shop.write_shop(tmp_path / "pages", 60)
    (root / "index.html").write_text(f'<title>Contents</title><a href="{shop.START}">Books</a>')
    return root


def column(rows, name):
    return [row.get(name) for row in rows]


def test_speed_is_measured_beside_the_floor(bench):
    assert column(bench("speed"), "crawler") == ["crawlkit", "lxml alone"]


def test_any_folder_can_stand_for_the_manual(bench, manual):
    assert column(bench("manual", "--manual", manual), "crawler") == ["crawlkit"]


def test_each_workload_is_crawled_whole(bench, manual):
    assert column(bench("workloads", "--manual", manual), "items") == [64, 61, 8, 8, 200, 2]


def test_each_special_path_is_measured(bench):
    require("chromium", "apt install chromium")
    rows = bench("paths")
    assert len(rows) == 9 and all(column(rows, "measured"))


def test_a_killed_crawl_is_compared_with_wget(bench, manual):
    require("wget", "apt install wget")
    assert column(bench("kills", "--manual", manual), "pages") == [61, 61, 61]


@linux_only
def test_each_host_has_one_request_at_a_time(bench):
    assert column(bench("hosts"), "most on a host") == [1, 1]


@linux_only
def test_the_shim_sees_syncs(bench):
    require("cc", "apt install gcc")
    _, *slowed = column(bench("fsync"), "syncs")
    assert len(slowed) == 2 and all(slowed)


@linux_only
def test_the_frontier_is_filled(bench):
    _, many = bench("scale", "--case", "hosts")
    assert many["pending"] >= 200
    assert many["hosts crawled"] > 100


def test_startup(bench):
    assert "crawlkit --help" in column(bench("startup"), "command")


@linux_only
def test_outputs(bench):
    assert set(column(bench("outputs", "--output", "out.csv"), "output")) == {"out.csv"}


def test_crawlers_that_disagree_are_not_compared(tmp_path, manual):
    require("nginx", "apt install nginx-light")
    with nginx(manual, tmp_path) as origin:
        fields = {**shop.FIELDS, "title": "h2::text"}
        workload = Workload([origin + shop.START], fields, files=str(manual))
        with pytest.raises(BenchError, match="lxml alone gave an item that crawlkit did not"):
            Contest(workload, Options(tmp_path, repeats=1)).compare(["crawlkit", "lxml"])


def test_the_charts_bars_are_to_scale():
    rows = [{"crawler": "<other>", "CPU s": 8.0}, {"crawler": "crawlkit", "CPU s": 2.0}]
    picture = ElementTree.fromstring(chart.draw(Table("Pages & links", rows)))
    ours, theirs = (float(bar.get("width")) for bar in picture.findall("{*}rect"))
    assert theirs == 4 * ours


@linux_only
def test_memory_includes_child_processes(tmp_path):
    code = (
        "import os, signal\n"
        "if not os.fork():\n"
        "    held = b'x' * (64 << 20)\n"
        "    print('ready', flush=True)\n"
        "signal.pause()"
    )
    with Process([sys.executable, "-c", code], tmp_path) as process:
        process.wait_until(lambda: "ready" in process.output())
        assert anonymous_mib(process.pid) > 64


def test_a_scrapy_spider_is_run_as_it_is(bench):
    assert column(bench("scrapy_spider"), "run by") == ["crawlkit"]


def test_later_nights_are_measured(bench):
    plain, incremental, trusting = column(bench("nights"), "requests")[:3]
    assert plain == 50
    assert incremental >= 50
    assert trusting < 15


@linux_only
def test_each_command_is_timed_on_a_long_history(bench):
    assert "compact" in column(bench("history", "--size", "0.001"), "command")
