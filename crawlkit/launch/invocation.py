"""Finds a spider's job, and describes how the spider was started for the job to remember."""

import hashlib
import inspect
import os
import re
from collections.abc import Sequence
from pathlib import Path

from crawlkit.launch.config import RunConfig
from crawlkit.model.rows import Invocation
from crawlkit.model.settings import Settings
from crawlkit.spider.definition import SpiderDefinition, job_arguments, name_of
from crawlkit.store.disk import DiskStore
from crawlkit.store.folder import JOBS_FOLDER
from crawlkit.store.interfaces import JobReader
from crawlkit.store.opening import JobLocation, arguments_tag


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
    try:
        path = Path(inspect.getfile(type(spider)))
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
        source=hashlib.sha256(file.read_bytes()).hexdigest()[:16] if file else "",
        arguments=job_arguments(spider),
        overrides=dict(config.overrides),
        outputs=tuple(remembered),
        plugins=tuple(config.plugin_names),
        csv_raw=settings.csv_raw,
        item_key=tuple(sorted(settings.item_key)),
        user_agent=settings.user_agent if settings.robots_txt_obey else "",
        start_url=config.start_url,
        volatile_fields=settings.volatile_fields,
    )


def folder_of(store: JobReader) -> Path | None:
    """Return the job's folder, if it is kept in one."""
    return store.folder.path if isinstance(store, DiskStore) else None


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
