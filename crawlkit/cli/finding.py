"""Finds the job that a command is about, and the spider that the job remembers."""

import os
import shlex
import sys
from argparse import Namespace
from contextlib import redirect_stdout
from pathlib import Path

import attrs
import trio

from crawlkit.model.errors import CrawlkitError, UsageError
from crawlkit.model.rows import Invocation
from crawlkit.store.folder import JOBS_FOLDER, Folder
from crawlkit.store.opening import JobLocation, arguments_tag, is_remote, open_reader


def find_job(options: Namespace) -> JobLocation:
    if options.spider and Folder(Path(options.spider)).log.exists():
        raise UsageError(f"{options.spider} is a job. Write --job {options.spider}.")
    if options.job and not (options.spider and is_remote(options.job)):
        return JobLocation(options.job)
    if not options.spider:
        return JobLocation(
            str(_only(_jobs(f"*{_suffix(options)}"), _owner("this folder", options)))
        )
    # Only now is the crawler imported, since that takes longer than most commands do.
    from crawlkit.cli.loading import make_spider
    from crawlkit.launch.config import job_location_of

    try:
        # What the file prints is no part of a command's data.
        with redirect_stdout(sys.stderr):
            spider = make_spider(options.spider, dict(options.arguments), {}, job=options.job)
        address = job_location_of(spider, spider.settings)
    except CrawlkitError:
        # A broken spider is just when its job needs looking at.
        if options.job:
            return JobLocation(options.job)
        if jobs := _jobs_run_from(options):
            return JobLocation(str(_only(jobs, options.spider)))
        raise
    path = Path(address.location)
    if spider.crawldir or Folder(path).log.exists():
        return address
    with_arguments = [] if options.arguments else _jobs(f"{path.name}-{'[0-9a-f]' * 12}")
    job = _only(with_arguments, _owner(options.spider, options))
    return attrs.evolve(address, location=str(job))


def command_for(options: Namespace, address: JobLocation, name: str, *rest: str) -> str:
    """Another command for the same job, fit to paste. `-a` values are secret, so --job names it."""
    words = [options.spider] if options.spider and not options.arguments else []
    words += ["--job", options.job or address.location] if options.job or options.arguments else []
    if options.spider and options.arguments and is_remote(address.location):
        # One server may hold several jobs, which only their arguments tell apart.
        words += [options.spider, *(w for n, _ in options.arguments for w in ("-a", f"{n}=VALUE"))]
    return shlex.join(["crawlkit", name, *words, *rest])


def _jobs_run_from(options: Namespace) -> list[Path]:
    file, colon, wanted = options.spider.rpartition(":")
    if not colon or Path(options.spider).exists():
        file, wanted = options.spider, ""

    async def was_run_from_it(job: Path) -> bool:
        async with open_reader(JobLocation(str(job))) as store:
            last = await store.read(lambda tables: tables.state.invocation)
        source = os.path.normpath(job.absolute() / last.file)
        same = os.path.realpath(source) == os.path.realpath(file)
        return same and wanted in ("", last.class_name, last.name)

    return [job for job in _jobs(f"*{_suffix(options)}") if trio.run(was_run_from_it, job)]


def _suffix(options: Namespace) -> str:
    """How the name of a job with these arguments ends."""
    return f"-{arguments_tag(dict(options.arguments))}" if options.arguments else ""


def _owner(owner: str, options: Namespace) -> str:
    return f"{owner} with those arguments" if options.arguments else owner


def _jobs(pattern: str) -> list[Path]:
    return sorted(path for path in JOBS_FOLDER.glob(pattern) if Folder(path).log.exists())


def _only(jobs: list[Path], owner: str) -> Path:
    if not jobs:
        raise CrawlkitError(
            f"There is no job for {owner}. Start one with crawlkit run, or name one with --job."
        )
    if len(jobs) > 1:
        choices = "".join(f"\n  --job {shlex.quote(str(job))}" for job in jobs)
        raise UsageError(f"There are several jobs for {owner}. Name one:{choices}")
    return jobs[0]


@attrs.frozen
class Recalled:
    """The arguments of `make_spider`: what was typed now, over what the job was last run with."""

    where: str
    arguments: dict[str, str]
    overrides: dict[str, str]
    plugins: tuple[str, ...]
    job: str


def recall(options: Namespace, address: JobLocation, last: Invocation) -> Recalled:
    from crawlkit.launch.config import resolve_from_job

    where = options.spider
    if not where:
        if not last.file:
            raise UsageError("This job was not run from a file. Name the spider's file.")
        anchor = None if is_remote(address.location) else Path(address.location).absolute()
        where = f"{resolve_from_job(last.file, anchor)}:{last.class_name}"
    # A limit on one invocation is no part of the spider.
    kept = {name: text for name, text in last.overrides.items() if name != "max_pages"}
    return Recalled(
        where,
        {**last.arguments, **dict(options.arguments)},
        {**kept, **dict(getattr(options, "settings", ()))},
        tuple(getattr(options, "plugins", ()) or last.plugins),
        address.location,
    )
