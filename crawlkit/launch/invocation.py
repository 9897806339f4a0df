"""Finds a spider's job, and describes how the spider was started for the job to remember."""

import ast
import hashlib
import inspect
import os
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from types import CodeType

from crawlkit.launch.config import RunConfig
from crawlkit.model.rows import Invocation
from crawlkit.model.settings import Settings
from crawlkit.model.values import digest
from crawlkit.spider.definition import SpiderDefinition, job_arguments, name_of
from crawlkit.spider.request import Request
from crawlkit.store.lmdb.folder import JOBS_FOLDER
from crawlkit.store.opening import JobLocation, arguments_tag
from crawlkit.version import VERSION


def job_location_of(spider: SpiderDefinition, settings: Settings) -> JobLocation:
    """Return where the spider's job is: at its `crawldir`, or in a folder named after it."""
    name, arguments = name_of(spider), job_arguments(spider)
    folder = spider.crawldir or default_job_folder(name, arguments)
    return JobLocation(os.fspath(folder), name, arguments_tag(arguments), settings)


def default_job_folder(name: str, arguments: dict[str, str]) -> Path:
    """Return the folder of the job that a spider of this name has with these arguments."""
    folder = re.sub(r"[^\w.-]+", "_", name).lstrip(".")[:60] or "_"
    tag = arguments_tag(arguments)
    return JOBS_FOLDER / (f"{folder}-{tag}" if tag else folder)


def source_file(spider: SpiderDefinition) -> Path | None:
    return _file_of(type(spider))


def _file_of(kind: type) -> Path | None:
    try:
        path = Path(inspect.getfile(kind))
    except (TypeError, OSError):  # A notebook or a prompt.
        return None
    return path if path.is_file() else None


def invocation_of(
    config: RunConfig, settings: Settings, job_folder: Path | None, outputs: Sequence[str]
) -> Invocation:
    """Describe this process's crawl. Paths are kept relative to the job, to move with it."""
    spider, file = config.spider, source_file(config.spider)
    # The workers of a cluster have no folder in common, so each must name its own outputs.
    remembered = [relative_to_job(target, job_folder) for target in outputs] if job_folder else []
    return Invocation(
        name=name_of(spider),
        file=relative_to_job(str(file), job_folder) if file else "",
        class_name=type(spider).__name__,
        source=code_hash(spider),
        arguments=job_arguments(spider),
        overrides=dict(config.overrides),
        outputs=tuple(remembered),
        plugins=tuple(config.plugin_names),
        csv_raw=settings.csv_raw,
        item_key=tuple(sorted(settings.item_key)),
        user_agent=settings.user_agent if settings.robots_txt_obey else "",
        start_url=config.start_url,
        volatile_fields=settings.volatile_fields,
        scope=_scope_hash(
            settings, start_urls_in(spider.start_urls) + start_urls_in(spider.sitemap_urls)
        ),
    )


def _scope_hash(settings: Settings, start_urls: list[str]) -> str:
    """Return hashes of the settings that decide what a spider finds, and of its start URLs."""
    scope = [
        sorted(settings.allowed_domains),
        sorted(settings.handle_statuses),
        settings.max_depth,
        settings.max_age,
        settings.robots_txt_obey,
        settings.follow_refresh,
        settings.ignore_params,
        settings.item_key,
        settings.content_key,
        settings.required_fields,
        settings.volatile_fields,
        settings.include_url_regex,
        settings.exclude_url_regex,
        settings.render_in_browser,
        settings.stop_at_traps,
        settings.skip_copies,
    ]
    return f"{digest(scope).hex()} {digest(start_urls).hex()}"


def start_urls_in(starts: object) -> list[str]:
    """Return the URLs in a spider's `start_urls` or `sitemap_urls`. A generator is left unread."""
    if not isinstance(starts, Collection) or isinstance(starts, str):
        return []
    urls = [start.url if isinstance(start, Request) else str(start) for start in starts]
    return urls if isinstance(starts, Sequence) else sorted(urls)


def code_hash(spider: SpiderDefinition) -> str:
    """Return a hash of the files of the spider's class and base classes, and of their helpers.

    A release of crawlkit can change what a spider gives, so that is in the hash too.
    """
    parts: dict[object, bytes] = {"crawlkit": VERSION.encode()}
    for kind in (*type(spider).__mro__, *spider._adapted_classes):
        if kind.__module__.partition(".")[0] in ("crawlkit", *sys.stdlib_module_names):
            continue
        if file := _file_of(kind):
            parts |= {path: _code_in(path) for path in (file, *_helper_files(file))}
        else:
            functions = filter(inspect.isfunction, vars(kind).values())
            parts[kind] = b"".join(_bytecode(function.__code__) for function in functions)
    return hashlib.sha256(b"".join(parts.values())).hexdigest()[:16]


def _code_in(file: Path) -> bytes:
    """Return a file's code without its comments, docstrings and layout."""
    source = file.read_bytes()
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # It is compiled, or has been edited since it was loaded.
        return source
    for node in ast.walk(tree):
        has_docstring = ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef
        if isinstance(node, has_docstring) and ast.get_docstring(node) is not None:
            del node.body[0]
    return ast.dump(tree).encode()


def _helper_files(file: Path) -> Iterator[Path]:
    """Yield the modules that a file imports from its own folder or its own package."""
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):  # It is compiled, or has been edited since it was loaded.
        return
    packages = list(takewhile(lambda folder: (folder / "__init__.py").exists(), file.parents))
    roots = file.parents[: len(packages) + 1]
    for name in _imported_names(tree):
        candidates = (root.joinpath(*name.split(".")).with_suffix(".py") for root in roots)
        yield from filter(Path.is_file, candidates)


def _imported_names(tree: ast.AST) -> Iterator[str]:
    """Yield each dotted name that may be an imported module, without any leading dots."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            if node.module:
                yield node.module
            yield from (f"{node.module or ''}.{alias.name}" for alias in node.names)


def _bytecode(code: CodeType) -> bytes:
    """Return what a function does, with its strings, for a class that was typed into a prompt."""
    texts = [each for each in (*code.co_consts, *code.co_names) if isinstance(each, str)]
    inner = [_bytecode(each) for each in code.co_consts if isinstance(each, CodeType)]
    return b"".join([code.co_code, repr(texts).encode(), *inner])


def relative_to_job(target: str, job_folder: Path | None) -> str:
    """Return a path as the job stores it. Absolute paths, URLs and `-` stay as they are."""
    if not _is_path(target):
        return target
    target = os.path.expanduser(target)
    if os.path.isabs(target):
        return target
    return os.path.relpath(target, job_folder) if job_folder else os.path.abspath(target)


def resolve_from_job(target: str, job_folder: Path | None) -> str:
    """Undo `relative_to_job`, giving a path from the working folder."""
    if job_folder is None or not _is_path(target) or os.path.isabs(target):
        return target
    return os.path.relpath(os.path.normpath(job_folder / target))


def _is_path(target: str) -> bool:
    return target != "-" and "://" not in target
