"""Finds the job that a command is about, and the spider that the job was last run with."""

import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

import attrs
import trio

from crawlkit.cli.options import JobOptions
from crawlkit.cli.typed_values import is_url, split_source
from crawlkit.model.errors import CrawlkitError, UsageError
from crawlkit.model.rows import Invocation
from crawlkit.model.settings import INVOCATION_LIMITS
from crawlkit.store.lmdb.folder import JOBS_FOLDER, Folder
from crawlkit.store.opening import JobLocation, arguments_tag, is_remote, open_reader
from crawlkit.text.redaction import redact

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

    from crawlkit.launch.spider import Spider

# A glob pattern for the hash of a spider's arguments, which ends its job's name.
_ANY_ARGUMENTS_TAG = "[0-9a-f]" * 12
_MAX_SEARCH_DEPTH = 4


@attrs.frozen(kw_only=True)
class SpiderSpec:
    """A spider as a command line describes it."""

    source: str  # FILE, FILE:Name, or the URL of a site to mirror.
    arguments: Mapping[str, str]  # As given to -a.
    overrides: Mapping[str, str]  # As given to -s.
    plugins: Sequence[str] = ()  # As given to --plugin.
    job: str | None = None

    @property
    def is_url(self) -> bool:
        return is_url(self.source)

    def load(self, log: "FilteringBoundLogger | None" = None) -> "Spider":
        """Make the spider. What it logs meanwhile goes to `log`, or else to stderr."""
        # Importing the crawler takes longer than most commands do, so it waits until now.
        from crawlkit.cli.loading import make_spider
        from crawlkit.spider.logs import loading_log

        token = loading_log.set(log)
        try:
            return make_spider(self.source, self.arguments, self.overrides, self.plugins, self.job)
        finally:
            loading_log.reset(token)


def find_job(options: JobOptions) -> JobLocation:
    """Find the job that the options name or, if they name none, the only one in this folder."""
    if options.spider and not is_url(options.spider) and Folder(Path(options.spider)).log.exists():
        raise UsageError(f"{options.spider} is a job. Write --job {options.spider}.")
    # A server may hold several jobs, and it takes the spider's name to choose among them.
    if options.job and not (options.spider and is_remote(options.job)):
        return JobLocation(options.job)
    if options.spider:
        return _job_of_spider(options.spider, options)
    jobs = _jobs_with_arguments(options.arguments)
    return JobLocation(_only_job(jobs, _describe("this folder", options)))


def _job_of_spider(source: str, options: JobOptions) -> JobLocation:
    from crawlkit.launch.invocation import job_location_of

    spec = SpiderSpec(source=source, arguments=options.arguments, overrides={}, job=options.job)
    try:
        # What the spider's file prints as it loads is no part of the command's data.
        with redirect_stdout(sys.stderr):
            spider = spec.load()
        location = job_location_of(spider, spider.settings)
    except CrawlkitError:
        # People look at a job when its spider is broken, so find the job without loading the file.
        if options.job:
            return JobLocation(options.job)
        jobs = _jobs_run_from(source, options.arguments)
        if not jobs:
            raise
        return JobLocation(_only_job(jobs, source))
    path = Path(location.location)
    if spider.crawldir or Folder(path).log.exists():
        return location
    # A spider that has only ever been run with one set of arguments needs no -a.
    jobs = [] if options.arguments else _local_jobs(f"{path.name}-{_ANY_ARGUMENTS_TAG}")
    return attrs.evolve(location, location=_only_job(jobs, _describe(source, options)))


def command_for(options: JobOptions, location: JobLocation, name: str, *words: str) -> str:
    """Spell another command for the same job, ready to paste."""
    job_words = [options.spider] if options.spider else []
    if options.arguments or (options.spider and redact(options.spider) != options.spider):
        # The values of -a may be secret, as may a part of a URL, so --job names the job instead.
        job_words = ["--job", options.job or location.location]
        if options.spider and is_remote(location.location):
            # One server may hold several jobs, which only their arguments tell apart.
            job_words.append(options.spider)
            for argument in options.arguments:
                job_words += ["-a", f"{argument}=VALUE"]
    elif options.job:
        job_words += ["--job", options.job]
    return shlex.join(["crawlkit", name, *job_words, *words])


def _local_jobs(pattern: str = "*") -> list[Path]:
    """List the jobs in the working folder's `.crawlkit` whose names match a glob pattern."""
    return sorted(path for path in JOBS_FOLDER.glob(pattern) if Folder(path).log.exists())


def jobs_under(folder: Path) -> list[Path]:
    """Find the jobs in a folder and the folders below it, such as those of several projects."""
    jobs = []
    for parent, children, _ in os.walk(folder):
        path = Path(parent)
        is_job = os.path.exists(Folder(path).log)
        if is_job:
            jobs.append(path)
        is_too_deep = len(path.relative_to(folder).parts) >= _MAX_SEARCH_DEPTH
        if is_job or is_too_deep:
            children.clear()
        # Hidden folders such as .git and .venv are large, and hold no jobs.
        children[:] = [name for name in children if name == JOBS_FOLDER.name or name[0] != "."]
    return sorted(jobs)


def last_invocation(location: JobLocation) -> Invocation:
    """Read how a job was last run."""

    async def read() -> Invocation:
        async with open_reader(location) as store:
            return await store.read(lambda tables: tables.state.invocation)

    return trio.run(read)


def _jobs_with_arguments(arguments: dict[str, str]) -> list[Path]:
    """List the local jobs that have these arguments, or all of them if there are no arguments."""
    return _local_jobs(f"*-{arguments_tag(arguments)}" if arguments else "*")


def _jobs_run_from(source: str, arguments: dict[str, str]) -> list[Path]:
    """List the local jobs that were last run from this FILE or FILE:Name."""
    file, name = split_source(source)
    found = []
    for job in _jobs_with_arguments(arguments):
        last = last_invocation(JobLocation(str(job)))
        last_file = os.path.normpath(job.absolute() / last.file)
        is_same_file = os.path.realpath(last_file) == os.path.realpath(file)
        if is_same_file and name in ("", last.class_name, last.name):
            found.append(job)
    return found


def _describe(owner: str, options: JobOptions) -> str:
    return f"{owner} with those arguments" if options.arguments else owner


def _only_job(jobs: list[Path], owner: str) -> str:
    """Return the one job in the list. `owner` says in an error where it was looked for."""
    if not jobs:
        raise CrawlkitError(
            f"There is no job for {owner}. Start one with crawlkit run, or name one with --job."
            + _job_choices(_local_jobs())
        )
    if len(jobs) > 1:
        raise UsageError(f"There are several jobs for {owner}. Name one:{_job_choices(jobs)}")
    return str(jobs[0])


def _job_choices(jobs: list[Path]) -> str:
    return "".join(f"\n  --job {shlex.quote(str(job))}" for job in jobs)


def remembered_spider(
    options: JobOptions,
    location: JobLocation,
    last: Invocation,
    *,
    settings: Mapping[str, str],
    plugins: Sequence[str] = (),
) -> SpiderSpec:
    """Describe the spider that a job was last run with. What was typed now takes precedence."""
    kept = {name: text for name, text in last.overrides.items() if name not in INVOCATION_LIMITS}
    return SpiderSpec(
        source=options.spider or _remembered_source(location, last),
        arguments={**last.arguments, **options.arguments},
        overrides={**kept, **settings},
        plugins=tuple(plugins or last.plugins),
        job=location.location,
    )


def _remembered_source(location: JobLocation, last: Invocation) -> str:
    from crawlkit.launch.invocation import resolve_from_job

    if last.start_url:
        return last.start_url
    if not last.file:
        raise UsageError("This job was not run from a file. Name the spider's file.")
    folder = None if is_remote(location.location) else Path(location.location).absolute()
    return f"{resolve_from_job(last.file, folder)}:{last.class_name}"
