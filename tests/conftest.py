import os
from contextlib import closing

import pytest
import trio
import trio.testing

from tests.support.project import Project
from tests.support.shop import Shop
from tests.support.simulation import World
from tests.support.site import Site
from tests.support.terminal import Terminal


@pytest.fixture(autouse=True)
def no_proxies_from_the_environment(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def seeded_task_order():
    """Makes a simulated crawl repeatable. Set TASK_ORDER_SEED to try another order of tasks."""
    # pytest-trio turns on trio's deterministic scheduling, and this is that scheduler's generator.
    trio._core._run._r.seed(os.environ.get("TASK_ORDER_SEED", "0"))


@pytest.fixture
def site():
    with closing(Site()) as site:
        yield site


@pytest.fixture
def other_site():
    with closing(Site("127.0.0.2")) as site:
        yield site


@pytest.fixture
def project(tmp_path):
    with closing(Project(tmp_path)) as project:
        yield project


@pytest.fixture
def cli(project, monkeypatch, capfd):
    monkeypatch.chdir(project.path)
    return Terminal(capfd)


def _run_on_a_mock_clock(test, **_):
    return trio.run(test, clock=trio.testing.MockClock(autojump_threshold=0))


def pytest_itemcollected(item):
    if "world" in item.fixturenames:
        item.add_marker(pytest.mark.trio(run=_run_on_a_mock_clock))


@pytest.fixture
def world():
    return World()


@pytest.fixture
def web(world):
    return world.web


@pytest.fixture
def shop(project, site):
    return Shop(project, site)
