"""The options of the commands that start a crawl."""

import attrs

from crawlkit.cli.finding import JobOptions


@attrs.frozen(kw_only=True)
class CrawlOptions(JobOptions):
    outputs: list[str]
    overwritten: list[str]
    settings: list[tuple[str, str]]
    plugins: list[str]
    json: bool
    verbose: bool
    quiet: bool
    log_file: str | None
