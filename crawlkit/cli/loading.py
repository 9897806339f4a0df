"""Loads the spider and the plugins that a command line names."""

import importlib
import inspect
import re
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import TypeGuard

from crawlkit.cli.typed_values import is_url, split_source, typed_url
from crawlkit.launch.adapters import AdaptedSpider, installed_loaders
from crawlkit.launch.spider import Loaded, Spider, loading
from crawlkit.model.errors import CrawlkitError, UsageError
from crawlkit.spider.definition import SpiderDefinition, keep_common_names_as_arguments
from crawlkit.spider.plugin import Plugin
from crawlkit.spider.settings import COMMON_NAMES, SETTING_NAMES, value_from_text
from crawlkit.spider.tracebacks import wrap_user_error
from crawlkit.text.redaction import redact
from crawlkit.web.urls import Url

# A spider's name is also its table's, and PostgreSQL allows 63 characters.
_MAX_NAME_LENGTH = 48
_IMPORTS_CRAWLKIT = re.compile(rb"^(from|import) crawlkit\b", re.MULTILINE)


def make_spider(
    source: str,
    arguments: Mapping[str, str],
    overrides: Mapping[str, str],
    plugins: Sequence[str] = (),
    job: str | None = None,
) -> Spider:
    """Make the spider that a command line describes. The parameters are those of `SpiderSpec`."""
    kind = _site_spider_class(typed_url(source)) if is_url(source) else _class_in_file(source)
    texts = dict(overrides)
    spider: Spider
    with _user_code(f"{kind.__name__}()"):
        if issubclass(kind, AdaptedSpider):
            spider = kind.create(arguments, texts)
        else:
            spider = kind(**arguments)
            keep_common_names_as_arguments(spider)
            # `-a timeout=5` sets a setting too. A name such as max_items may be the spider's own.
            names = arguments.keys() & (SETTING_NAMES - COMMON_NAMES)
            texts = {name: arguments[name] for name in names} | texts
    apply_overrides(spider, texts)
    if plugins:
        spider.plugins = [*spider.plugins, *map(_plugin, plugins)]
    spider.crawldir = job or spider.crawldir
    return spider


def apply_overrides(spider: Spider, texts: Mapping[str, str]) -> None:
    """Give a spider some settings, which are written as for `-s`."""
    for name, text in texts.items():
        setattr(spider, name, value_from_text(name, text))


@contextmanager
def _user_code(action: str) -> Iterator[None]:
    """Report what the block raises as a fault of the user's code."""
    try:
        yield
    except CrawlkitError:
        raise
    except Exception as error:
        raise wrap_user_error(action, error) from error


def _site_spider_class(url: Url) -> type[Spider]:
    """Make the spider that mirrors a site. Its name gives each URL a job of its own."""
    from crawlkit.site_spider import SiteSpider

    path = redact(url.text).partition("://")[2].partition("/")[2].partition("?")[0]
    words = re.findall(r"[a-z0-9]+", f"{url.hostname.removeprefix('www.')} {path}".lower())
    # The hash tells apart URLs that have the same words, such as /a/b/ and /a-b/.
    name = f"{'_'.join(words)[:_MAX_NAME_LENGTH].rstrip('_')}_{url.key.hex()[:6]}"
    members = {"name": name, "start_urls": [url.text], "__module__": SiteSpider.__module__}
    return type(SiteSpider.__name__, (SiteSpider,), members)


def _class_in_file(source: str) -> type[Spider]:
    """Load FILE, FILE:Name or a name in another framework's project, and choose the spider."""
    file, wanted = split_source(source)
    module, name = _import_from_project(file) or (_load_file(Path(file)), "")
    wanted = wanted or name
    # A class may have two names in the file, so this keeps each once.
    spiders = list(dict.fromkeys(filter(_is_spider_class, vars(module).values())))
    # An imported spider is only a base class, unless the file defines none of its own.
    own = [kind for kind in spiders if kind.__module__ == module.__name__] or spiders
    if not own:
        own = spiders = [kind for each in installed_loaders() for kind in each.spiders_in(module)]
    if not own:
        raise CrawlkitError(
            f"{file} has no spider. Define a subclass of crawlkit.Spider, or see crawlkit new."
        )
    if wanted:
        by_class_name = [kind for kind in spiders if kind.__name__ == wanted]
        chosen = by_class_name or [kind for kind in spiders if kind.name == wanted]
    elif len(own) == 1:
        chosen = own
    else:
        chosen = [kind for kind in own if _has_start_requests(kind)]
    if len(chosen) != 1:
        problem = f"has no spider {wanted}" if wanted else "has several spiders"
        choices = ", ".join(f"{file}:{kind.__name__}" for kind in own)
        raise UsageError(f"{file} {problem}. Name one: {choices}")
    return chosen[0]


def _import_from_project(file: str) -> tuple[ModuleType, str] | None:
    """Ask the installed loaders for a module. A file that imports crawlkit is spared that time."""
    with suppress(OSError):
        if _IMPORTS_CRAWLKIT.search(Path(file).read_bytes()):
            return None
    with _user_code(f"Loading {file}"):
        found = (loader.import_from_project(file) for loader in installed_loaders())
        return next(filter(None, found), None)


def _is_spider_class(value: object) -> TypeGuard[type[Spider]]:
    return inspect.isclass(value) and issubclass(value, Spider) and value is not Spider


def _has_start_requests(kind: type[Spider]) -> bool:
    """Check that a spider has somewhere to start. One that has not is a base for the others."""
    return (
        bool(kind.start_urls or kind.sitemap_urls)
        or kind.start_requests is not SpiderDefinition.start_requests
    )


def _hint_for_unreadable(path: Path) -> str:
    if Path(f"{path}.py").is_file():
        return f"Did you mean {path}.py?"
    return "Name a spider's .py file, or a URL that begins with https://."


def _load_file(path: Path) -> ModuleType:
    """Run a Python file as a module. A script that starts its own crawl is stopped there."""
    try:
        source = path.read_bytes()
    except OSError as error:
        hint = _hint_for_unreadable(path)
        raise UsageError(f"Cannot read {path}: {error.strerror}. {hint}") from None
    folder = str(path.absolute().parent)
    # It goes last, so that a neighbour called csv.py does not hide the standard library's.
    if folder not in sys.path:
        sys.path.append(folder)
    is_taken = path.stem in sys.modules or path.stem in sys.stdlib_module_names
    module = ModuleType(f"_spider_{path.stem}" if is_taken else path.stem)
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
    """Make the plugin that MODULE:Class or FILE.py:Class names. It may also name an instance."""
    source, _, name = where.rpartition(":")
    if not source:
        raise UsageError(f"Write --plugin as MODULE:Class or FILE.py:Class, not {where!r}.")
    kind = getattr(_plugin_module(source), name, None)
    if isinstance(kind, Plugin):
        return kind
    if not (inspect.isclass(kind) and issubclass(kind, Plugin)):
        raise UsageError(f"{source} has no plugin {name}. Name a subclass of crawlkit.Plugin.")
    with _user_code(f"The plugin {name}()"):
        return kind()


def _plugin_module(source: str) -> ModuleType:
    if source.endswith(".py"):
        return _load_file(Path(source))
    sys.path.append(str(Path.cwd()))
    try:
        return importlib.import_module(source)
    except Exception as error:
        # A module that the plugin itself imports may be the one that is missing.
        if isinstance(error, ModuleNotFoundError) and error.name and source.startswith(error.name):
            raise UsageError(
                f"There is no module {source}. Check the name after --plugin."
            ) from None
        raise wrap_user_error(f"Loading {source}", error) from error
