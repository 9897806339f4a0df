"""`crawlkit replay`: run the spider over stored pages, or derive the job's tables from its log."""

from crawlkit.cli.importing import import_command
from crawlkit.cli.options import ReplayOptions
from crawlkit.model.errors import UsageError


def main(options: ReplayOptions) -> int:
    # Each half is imported only when it is used: the tables need none of the crawler.
    if options.verify or options.rebuild or options.until is not None:
        _refuse_page_options(options)
        replay = import_command("replay_tables").replay_tables
    else:
        replay = import_command("replay_pages").replay_pages
    code: int = replay(options)
    return code


def _refuse_page_options(options: ReplayOptions) -> None:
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
