import pytest

from tests.support.logged_job import LoggedJob


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return LoggedJob()
