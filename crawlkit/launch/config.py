"""All that decides one process's crawl, and the checks that need no job."""

import hashlib
import inspect
import os
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path

import attrs
from structlog.typing import FilteringBoundLogger

from crawlkit.engine.actors.seeder import Source
from crawlkit.engine.crawl import Crawl
from crawlkit.model.errors import CrawlkitError, UsageError
from crawlkit.model.rows import Failure, Invocation
from crawlkit.model.settings import Settings
from crawlkit.net.session import Session
from crawlkit.outputs.output import Output
from crawlkit.rules.runs import StartMode
from crawlkit.spider.callbacks import check_generator
from crawlkit.spider.definition import SpiderDefinition, name_of
from crawlkit.spider.plugin import Plugin, defines
from crawlkit.spider.request import Request
from crawlkit.store.folder import JOBS_FOLDER
from crawlkit.store.opening import JobLocation, arguments_tag

_ASYNC_HOOKS = (
    "on_start",
    "on_close",
    "on_error",
    "on_scraped_item",
    "on_sitemap_entry",
    "is_blocked",
    "retry_blocked_request",
)
_ASYNC_STEPS = ("open", "close", "on_request", "on_response", "on_item", "run")


@attrs.frozen(kw_only=True)
class RunConfig:
    spider: SpiderDefinition
    log: FilteringBoundLogger
    intent: StartMode = StartMode.CONTINUE
    # With Intent.RETRY: the failures to requeue.
    retried: Callable[[Failure], bool] = lambda failure: True
    outputs: Sequence[str] = ()  # As given to -o.
    overwritten: Sequence[str] = ()  # As given to -O.
    urls: str = ""  # As given to --urls.
    starts: Source | None = None  # Stands in for the spider's start requests and sitemaps.
    # Outputs that no later process is to remember.
    attached: Sequence[Output] = ()
    # For the job to remember: the text that was given to -s and --plugin.
    overrides: Mapping[str, str] = attrs.Factory(dict)
    plugin_names: Sequence[str] = ()
    # False turns off plugin actors, `on_error` and every output but the attached ones.
    side_effects: bool = True
    settings: Settings | None = None  # Stands in for the spider's own.
    network: Session | None = None  # Stands in for every session.
    # Tasks that run beside the actors until those stop, such as a progress display.
    background_tasks: Sequence[Callable[[Crawl], Awaitable[None]]] = ()


def arguments_of(spider: SpiderDefinition) -> dict[str, str]:
    """As text that is the same in every process, so that a script and `-a` find one job."""
    return {name: _stable_text(value) for name, value in sorted(spider._arguments.items())}


def _stable_text(value: object) -> str:
    if isinstance(value, str | os.PathLike):
        return str(value)
    if isinstance(value, set | frozenset):
        return repr(sorted(map(_stable_text, value)))
    return re.sub(r" at 0x[0-9a-f]+", "", repr(value))


def job_location_of(spider: SpiderDefinition, settings: Settings) -> JobLocation:
    name, arguments = name_of(spider), arguments_of(spider)
    tag = arguments_tag(arguments)
    folder = re.sub(r"[^\w.-]+", "_", name).lstrip(".")[:60] or "_"
    default = JOBS_FOLDER / (f"{folder}-{tag}" if tag else folder)
    return JobLocation(os.fspath(spider.crawldir or default), name, tag, settings)


def source_file(spider: SpiderDefinition) -> Path | None:
    try:
        path = Path(inspect.getfile(type(spider)))
    except (TypeError, OSError):  # A notebook or a prompt.
        return None
    return path if path.is_file() else None


def invocation_of(plan: RunConfig, anchor: Path | None, outputs: Sequence[str]) -> Invocation:
    """Paths are kept relative to `anchor`, so that a project can be moved with its job."""
    spider, file = plan.spider, source_file(plan.spider)
    return Invocation(
        name=name_of(spider),
        file=relative_to_job(str(file), anchor) if file else "",
        class_name=type(spider).__name__,
        source=hashlib.sha256(file.read_bytes()).hexdigest()[:16] if file else "",
        arguments=arguments_of(spider),
        overrides=dict(plan.overrides),
        outputs=tuple(relative_to_job(target, anchor) for target in outputs) if anchor else (),
        plugins=tuple(plan.plugin_names),
        csv_raw=bool(getattr(spider, "csv_raw", False)),
        item_key=tuple(sorted((plan.settings or spider.settings).item_key)),
    )


def relative_to_job(target: str, anchor: Path | None) -> str:
    if not _is_path(target) or os.path.isabs(target := os.path.expanduser(target)):
        return target
    return os.path.relpath(target, anchor) if anchor else os.path.abspath(target)


def resolve_from_job(target: str, anchor: Path | None) -> str:
    if anchor is None or not _is_path(target) or os.path.isabs(target):
        return target
    return os.path.relpath(os.path.normpath(anchor / target))


def _is_path(target: str) -> bool:
    return target != "-" and "://" not in target


def check_spider(spider: SpiderDefinition) -> None:
    try:
        for name in ("start_requests", "parse"):
            check_generator(name, getattr(spider, name))
    except TypeError as error:
        raise CrawlkitError(str(error)) from None
    _check_async(spider, _ASYNC_HOOKS)
    if inspect.isasyncgenfunction(getattr(spider, "start", None)):
        raise CrawlkitError("start() is what runs a spider. Name yours start_requests().")
    if not isinstance(spider.plugins, list | tuple):
        raise UsageError("plugins must be a list, such as plugins = [MyPlugin()].")
    for plugin in spider.plugins:
        if not isinstance(plugin, Plugin):
            hint = f" Write {plugin.__name__}()." if isinstance(plugin, type) else ""
            raise UsageError(f"plugins must hold instances of Plugin, not {plugin!r}.{hint}")
        _check_async(plugin, _ASYNC_STEPS)


def check_start(spider: SpiderDefinition, *, from_a_list: bool = False) -> None:
    urls, kind = spider.start_urls, type(spider).__name__
    for name in () if from_a_list else ("start_urls", "sitemap_urls"):
        if isinstance(getattr(spider, name), str):
            raise CrawlkitError(
                f'{name} must be a list. In {kind}, write {name} = ["https://..."].'
            )
    if not from_a_list:
        if defines(spider, SpiderDefinition, "start_requests"):
            return
        if not (urls or spider.sitemap_urls):
            raise CrawlkitError(
                f"{kind} has nowhere to start."
                " Give it start_urls, sitemap_urls or start_requests(), or run it with --urls."
            )
        requests = urls and isinstance(urls, Sequence) and isinstance(urls[0], Request)
        if requests or (not urls and defines(spider, SpiderDefinition, "on_sitemap_entry")):
            return
    if not defines(spider, SpiderDefinition, "parse"):
        raise CrawlkitError(f"{kind} needs `async def parse(self, response)` for its start URLs.")


def _check_async(owner: object, names: Sequence[str]) -> None:
    for name in names:
        method = getattr(owner, name)
        if not any(map(inspect.iscoroutinefunction, (method, inspect.unwrap(method)))):
            raise CrawlkitError(
                f"{type(owner).__name__}.{name}() must be written `async def`, with no yield."
            )
