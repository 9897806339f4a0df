"""`crawlkit replay`."""

from argparse import Namespace

from crawlkit.model.errors import UsageError

_CRAWLING_OPTIONS = {"outputs": "-o", "settings": "-s", "url": "--url", "pdb": "--pdb"}


def main(options: Namespace) -> int:
    if not (options.verify or options.rebuild or options.until is not None):
        from crawlkit.cli.replay_pages import replay_pages

        return replay_pages(options)
    given = [flag for name, flag in _CRAWLING_OPTIONS.items() if getattr(options, name)]
    given += ["--run"] * (options.run is not None)
    if given:
        raise UsageError(
            f"{given[0]} is for replaying pages. --verify, --rebuild and --until run no spider."
        )
    from crawlkit.cli.replay_log import replay_log

    return replay_log(options)
