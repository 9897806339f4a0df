"""Finds Scrapy spiders. It imports Scrapy only once it has met a project or a spider."""

import inspect
import os
import re
import sys
from contextlib import chdir
from importlib import import_module
from itertools import takewhile
from pathlib import Path
from types import ModuleType

from crawlkit.extend import UsageError, require
from crawlkit.extend.spiders import AdaptedSpider, SpiderLoader, hide_frames_in

_IMPORTS_SCRAPY = re.compile(rb"^(from|import) scrapy\b", re.MULTILINE)
_MAX_LISTED_NAMES = 10


class ScrapyLoader(SpiderLoader):
    def __init__(self) -> None:
        hide_frames_in(Path(__file__).parent)

    def import_from_project(self, source: str) -> tuple[ModuleType, str] | None:
        file = Path(source).absolute()
        is_file = file.is_file()
        project = _project_folder([*file.parents, Path.cwd(), *Path.cwd().parents])
        if project or (is_file and _IMPORTS_SCRAPY.search(file.read_bytes())):
            require("scrapy", extra="scrapy", purpose="A Scrapy spider")
            from crawlkit_scrapy.crawler import refuse_own_crawls

            refuse_own_crawls()
        if project is None:
            return None

        from scrapy.utils.project import get_project_settings

        # This puts the project in sys.path, and its settings module in the environment.
        with chdir(project):
            get_project_settings()
        if is_file:
            return _import_from_package(file)
        return None if source.endswith(".py") else (_module_of_spider(source), source)

    def spiders_in(self, module: ModuleType) -> list[type[AdaptedSpider]]:
        if "scrapy" not in sys.modules:
            return []
        import scrapy

        from crawlkit_scrapy.spider import ScrapySpider

        classes = dict.fromkeys(filter(inspect.isclass, vars(module).values()))
        own = [kind for kind in classes if kind.__module__ == module.__name__]
        spiders = [kind for kind in own if issubclass(kind, scrapy.Spider)]
        # One with no name is a base for the others. If it is alone, Scrapy says what it lacks.
        named = [kind for kind in spiders if getattr(kind, "name", None)]
        return [ScrapySpider.adapt(kind) for kind in named or spiders]


def _project_folder(candidates: list[Path]) -> Path | None:
    """Return the first folder that has a scrapy.cfg. A variable can name a project without one."""
    for folder in candidates:
        if (folder / "scrapy.cfg").is_file():
            return folder
    return Path.cwd() if "SCRAPY_SETTINGS_MODULE" in os.environ else None


def _import_from_package(file: Path) -> tuple[ModuleType, str] | None:
    """Import a file under its dotted name, which relative imports and pickled classes need."""
    packages = list(takewhile(lambda folder: (folder / "__init__.py").exists(), file.parents))
    if not packages:
        return None
    root = packages[-1].parent
    if str(root) not in sys.path:
        sys.path.append(str(root))
    return import_module(".".join(file.relative_to(root).with_suffix("").parts)), ""


def _module_of_spider(name: str) -> ModuleType:
    from difflib import get_close_matches

    from scrapy.spiderloader import get_spider_loader
    from scrapy.utils.project import get_project_settings

    spiders = get_spider_loader(get_project_settings())
    names = spiders.list()
    if name not in names:
        nearest = ", ".join(get_close_matches(name, names, n=_MAX_LISTED_NAMES, cutoff=0))
        raise UsageError(
            f"{name} is no file, and no spider of this Scrapy project."
            f" Name a .py file{f', or one of: {nearest}' if nearest else '.'}"
        )
    return sys.modules[spiders.load(name).__module__]
