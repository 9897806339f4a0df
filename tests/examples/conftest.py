import pytest

from examples.practice_site import PracticeSite


@pytest.fixture
def practice():
    with PracticeSite(port=0) as site:
        yield site
