"""`crawlkit replay`: run the spider over stored pages, or derive the job's tables from its log."""

import attrs

from crawlkit.cli.finding import JobOptions, as_dict
from crawlkit.cli.importing import import_command
from crawlkit.model.errors import UsageError


@attrs.frozen(kw_only=True)
class Options(JobOptions):
    outputs: list[str]
    settings: dict[str, str] = attrs.field(converter=as_dict)
    run: int | None
    url: str | None
    pdb: bool
    json: bool
    verbose: bool
    commit: bool
    verify: bool
    rebuild: bool
    until: int | None


def main(options: Options) -> int:
    # Each half is imported only when it is used: the tables need none of the crawler.
    if options.verify or options.rebuild or options.until is not None:
        _refuse_page_options(options)
        replay = import_command("replay_tables").replay_tables
    else:
        replay = import_command("replay_pages").replay_pages
    code: int = replay(options)
    return code


def _refuse_page_options(options: Options) -> None:
    is_given = {
        "-o": bool(options.outputs),
        "-s": bool(options.settings),
        "--url": bool(options.url),
        "--pdb": options.pdb,
        "--run": options.run is not None,
    }
    for flag in filter(is_given.get, is_given):
        raise UsageError(
            f"{flag} is for replaying pages. --verify, --rebuild and --until run no spider."
        )
