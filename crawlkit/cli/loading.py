"""Finds the spider in a file, and the plugins that are named on the command line."""

import importlib
import inspect
import sys
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType

from crawlkit.cli.finding import split_source
from crawlkit.launch.spider import Loaded, Spider, loading
from crawlkit.model.errors import CrawlkitError, UsageError
from crawlkit.spider.definition import SpiderDefinition
from crawlkit.spider.plugin import Plugin
from crawlkit.spider.settings import SETTING_NAMES, value_from_text
from crawlkit.spider.tracebacks import wrap_user_error


def make_spider(
    where: str,
    arguments: Mapping[str, str],
    overrides: Mapping[str, str],
    plugins: Sequence[str] = (),
    job: str | None = None,
) -> Spider:
    """`where` is FILE or FILE:Name. `overrides` are as given to `-s`."""
    texts = {**{n: v for n, v in arguments.items() if n in SETTING_NAMES}, **overrides}
    settings = {name: value_from_text(name, text) for name, text in texts.items()}
    kind = spider_class(where)
    try:
        spider = kind(**arguments)
    except CrawlkitError:
        raise
    except Exception as error:
        raise wrap_user_error(f"{kind.__name__}()", error) from error
    for name, value in settings.items():
        setattr(spider, name, value)
    if plugins:
        spider.plugins = [*spider.plugins, *map(_plugin, plugins)]
    spider.crawldir = job or spider.crawldir
    return spider


def spider_class(where: str) -> type[Spider]:
    if "://" in where:
        raise UsageError("Name a spider's .py file, not a URL. crawlkit new NAME URL writes one.")
    file, wanted = split_source(where)
    module = _load_file(Path(file))
    found = {
        kind: None
        for kind in vars(module).values()
        if inspect.isclass(kind) and issubclass(kind, Spider) and kind is not Spider
    }
    own = [kind for kind in found if kind.__module__ == module.__name__] or list(found)
    if not own:
        raise CrawlkitError(
            f"{file} has no spider. Define a subclass of crawlkit.Spider, or see crawlkit new."
        )
    if wanted:
        chosen = [kind for kind in found if kind.__name__ == wanted]
        chosen = chosen or [kind for kind in found if kind.name == wanted]
    else:
        chosen = own if len(own) == 1 else [kind for kind in own if _has_a_start(kind)]
    if len(chosen) != 1:
        problem = f"has no spider {wanted}" if wanted else "has several spiders"
        choices = ", ".join(f"{file}:{kind.__name__}" for kind in own)
        raise UsageError(f"{file} {problem}. Name one: {choices}")
    return chosen[0]


def _has_a_start(kind: type[Spider]) -> bool:
    """One that has none is a base for the others."""
    return (
        bool(kind.start_urls or kind.sitemap_urls)
        or kind.start_requests is not SpiderDefinition.start_requests
    )


def _load_file(path: Path) -> ModuleType:
    try:
        source = path.read_bytes()
    except OSError as error:
        script = f"{path}.py"
        hint = f"Did you mean {script}?" if Path(script).is_file() else "Name a spider's .py file."
        raise UsageError(f"Cannot read {path}: {error.strerror}. {hint}") from None
    folder = str(path.absolute().parent)
    # Last, so that a neighbour called csv.py does not stand in for the standard library's.
    if folder not in sys.path:
        sys.path.append(folder)
    taken = path.stem in sys.modules or path.stem in sys.stdlib_module_names
    module = ModuleType(f"_spider_{path.stem}" if taken else path.stem)
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    token = loading.set(True)
    try:
        # From source: cached bytecode can miss an edit that was made within the same second.
        exec(compile(source, str(path), "exec", dont_inherit=True), vars(module))
    except Loaded:
        pass
    except SyntaxError as error:
        shown = "".join(traceback.format_exception_only(error)).rstrip()
        raise CrawlkitError(f"{path} cannot be loaded. Fix this line:\n{shown}") from None
    except Exception as error:
        raise wrap_user_error(f"Loading {path}", error) from error
    finally:
        loading.reset(token)
    return module


def _plugin(where: str) -> Plugin:
    source, _, name = where.rpartition(":")
    if not source:
        raise UsageError(f"Write --plugin as MODULE:Class or FILE.py:Class, not {where!r}.")
    kind = getattr(_plugin_module(source), name, None)
    if isinstance(kind, Plugin):
        return kind
    if not (inspect.isclass(kind) and issubclass(kind, Plugin)):
        raise UsageError(f"{source} has no plugin {name}. Name a subclass of crawlkit.Plugin.")
    try:
        return kind()
    except Exception as error:
        raise wrap_user_error(f"The plugin {name}()", error) from error


def _plugin_module(source: str) -> ModuleType:
    if source.endswith(".py"):
        return _load_file(Path(source))
    sys.path.append(str(Path.cwd()))
    try:
        return importlib.import_module(source)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and source.startswith(error.name or "?"):
            raise UsageError(
                f"There is no module {source}. Check the name after --plugin."
            ) from None
        raise wrap_user_error(f"Loading {source}", error) from error
