import pytest

from tests.support.terminal import Terminal


@pytest.fixture
def cli(project, monkeypatch, capfd):
    monkeypatch.chdir(project.path)
    return Terminal(capfd)
