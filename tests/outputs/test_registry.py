import os
import subprocess
import sys

import pytest

from crawlkit.model.errors import UsageError
from crawlkit.outputs.registry import output_for


def name_of(target):
    return output_for(target, overwrite=False).name


def test_every_spelling_of_a_target_has_one_name_with_no_secret(job):
    os.symlink("out.CSV", "link.csv")
    for spellings in [
        ["out.CSV", "./a/../out.CSV", os.path.abspath("out.CSV"), "link.csv"],
        ["postgresql://localhost/db", "Postgres://jo:s3cret@LocalHost:5432/db?sslmode=require"],
        ["-", "/dev/stdout"],
        ["redis://localhost", "REDIS://:s3cret@LocalHost:6379/0"],
        ["mongodb://localhost/db", "MongoDB://jo:s3cret@localhost:27017/db?w=1"],
    ]:
        [name] = set(map(name_of, spellings))
        assert "s3cret" not in name
    assert name_of("redis://localhost/1") != name_of("redis://localhost/2")


@pytest.mark.parametrize("target", ["out.txt", "out", "", "ftp://jo:s3cret@host/out.csv"])
def test_an_unknown_kind_gets_the_list(target):
    with pytest.raises(UsageError, match=r"\.jsonl.*\.xlsx.*mongodb://") as raised:
        name_of(target)
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize(
    "target",
    [
        "mongodb://jo:s3cret@localhost",
        "mongodb://jo:s3cret/x@localhost/db",
        "postgresql://jo:s3cret/x@localhost/db",
        "postgresql://jo:s3cret@localhost:abc/db",
        "postgresql://jo:x@s3cret@localhost/db",
        "postgresql://jo:s3cret@localhost/db?nonsense=1",
        "redis://:s3cret@localhost/items",
        "redis://:s3cret/x@localhost/0",
        "redis://:s3cret@localhost/0?nonsense=1",
    ],
)
def test_a_bad_url_is_refused_without_its_password(target):
    with pytest.raises(UsageError) as raised:
        name_of(target)
    assert "s3cret" not in str(raised.value)


def test_another_package_can_add_a_kind(tmp_path, monkeypatch):
    (tmp_path / "mine-1.dist-info").mkdir()
    (tmp_path / "mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    (tmp_path / "mine-1.dist-info/entry_points.txt").write_text(
        "[crawlkit.outputs]\n.mine = crawlkit.outputs.databases.sqlite:SqliteOutput\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert type(output_for("out.MINE", overwrite=False)).__name__ == "SqliteOutput"


@pytest.mark.parametrize(
    ("target", "module"),
    [
        ("out.parquet", "pyarrow"),
        ("out.xlsx", "xlsxwriter"),
        ("mongodb://localhost/db", "pymongo"),
        ("redis://localhost/0", "coredis"),
        ("postgresql://localhost/db", "psycopg"),
        ("s3://crawls/out.csv", "obstore"),
        ("out.warc.gz", "warcio"),
    ],
)
def test_an_absent_extra_gives_its_install_command(target, module):
    program = (
        f"import sys; sys.modules[{module!r}] = None\n"
        "from crawlkit.outputs.registry import output_for\n"
        f"output_for({target!r}, overwrite=False).name"
    )
    error = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    command = error.splitlines()[-1].partition("Install it with: ")[2]
    assert "pip install" in command and sys.executable in command and module in command


@pytest.mark.parametrize("target", ["out.parquet.gz", "out.sqlite.zst", "out.warc.zst"])
def test_a_format_that_cannot_be_compressed_says_so(target):
    with pytest.raises(UsageError, match="compression"):
        name_of(target)
