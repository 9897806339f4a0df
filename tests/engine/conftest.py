import pytest
import trio
import trio.testing

from tests.support.simulation import World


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
