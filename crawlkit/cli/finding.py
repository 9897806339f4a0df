"""Finds the job that a command is about, and the spider that the job remembers."""

from argparse import Namespace
from pathlib import Path

import attrs

from crawlkit.core.errors import CrawlkitError, UsageError
from crawlkit.core.records import Invocation
from crawlkit.job.folder import JOBS_FOLDER, Folder
from crawlkit.job.opening import Address, is_remote


def find_job(options: Namespace) -> Address:
    if options.job and not (options.spider and is_remote(options.job)):
        return Address(options.job)
    if not options.spider:
        return Address(str(_only(_jobs("*"), "this folder")))
    # Only now is the crawler imported, since that takes longer than most commands do.
    from crawlkit.cli.loading import make_spider
    from crawlkit.launch.plan import address_of

    spider = make_spider(options.spider, dict(options.arguments), {}, job=options.job)
    address = address_of(spider, spider.settings)
    path = Path(address.location)
    if options.arguments or spider.crawldir or Folder(path).log.exists():
        return address
    with_arguments = _jobs(f"{path.name}-{'[0-9a-f]' * 12}")
    return attrs.evolve(address, location=str(_only(with_arguments, options.spider)))


def _jobs(pattern: str) -> list[Path]:
    return sorted(path for path in JOBS_FOLDER.glob(pattern) if Folder(path).log.exists())


def _only(jobs: list[Path], owner: str) -> Path:
    if not jobs:
        raise CrawlkitError(
            f"There is no job for {owner}. Start one with crawlkit run, or name one with --job."
        )
    if len(jobs) > 1:
        choices = "".join(f"\n  --job {job}" for job in jobs)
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


def recall(options: Namespace, address: Address, last: Invocation) -> Recalled:
    from crawlkit.launch.plan import unanchored

    where = options.spider
    if not where:
        if not last.file:
            raise UsageError("This job was not run from a file. Name the spider's file.")
        anchor = None if is_remote(address.location) else Path(address.location).absolute()
        where = f"{unanchored(last.file, anchor)}:{last.class_name}"
    # A limit on one invocation is no part of the spider.
    kept = {name: text for name, text in last.overrides.items() if name != "max_pages"}
    return Recalled(
        where,
        {**last.arguments, **dict(options.arguments)},
        {**kept, **dict(getattr(options, "settings", ()))},
        tuple(getattr(options, "plugins", ()) or last.plugins),
        address.location,
    )
