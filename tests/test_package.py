"""The wheel holds all that a crawl needs, and works outside the checkout."""

import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_wheel_is_whole_and_crawls(project, site):
    project.python("-m", "hatchling", "build", "-t", "wheel", "-d", project.path, cwd=ROOT)
    with zipfile.ZipFile(next(project.path.glob("*.whl"))) as wheel:
        wheel.extractall(project.path / "installed")
        packed = set(wheel.namelist())
    for base, folder in ((ROOT, "crawlkit"), (ROOT / "plugins", ".")):
        files = [file for file in (base / folder).rglob("*") if file.is_file()]
        assert {str(f.relative_to(base)) for f in files if f.suffix != ".pyc"} <= packed

    expected = site.grow(3)
    project.spider(
        f"{site.url}/0", preamble="import crawlkit; assert 'installed' in crawlkit.__file__"
    )
    project.env["PYTHONPATH"] = str(project.path / "installed")
    project.run()
    assert project.titles() == expected


def test_help_loads_no_crawler(project):
    imports = project.python("-X", "importtime", "-m", "crawlkit", "--help").stderr
    assert [name for name in ("trio", "httpx", "lxml", "structlog") if name in imports] == []
