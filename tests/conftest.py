import os
from contextlib import closing

import pytest
import trio

from tests.support.project import Project
from tests.support.site import Site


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
