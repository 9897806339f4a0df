"""A container's CPU quota, from files laid out as Linux shows them."""

import math

import pytest

from crawlkit import Spider
from crawlkit.supervision import processes

VERSION_1 = "4:cpuset:/\n3:cpu,cpuacct:/docker/1f\n0::/"


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 1.5),
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        ("0::/a/b", {"a/b/cpu.max": "400000 100000", "a/cpu.max": "100000 50000"}, 2),
        (VERSION_1, {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 0.5),
        (VERSION_1, {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, math.inf),
        ("", {}, math.inf),
    ],
)
def test_cpu_quota(project, groups, files, cores):
    project.write("proc/self/cgroup", groups)
    for name, text in files.items():
        project.write(f"sys/fs/cgroup/{name}", f"{text}\n")
    assert processes.cpu_quota(str(project.path)) == cores


def test_auto_workers_obey_the_quota(monkeypatch):
    monkeypatch.setattr(processes, "cpu_quota", lambda: 0.5)
    assert Spider(callback_workers="auto").settings.callback_workers == 1
