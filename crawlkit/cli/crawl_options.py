"""The options of the commands that start a crawl: `run`, `retry` and `accept`."""

import logging
from typing import ClassVar

import attrs

from crawlkit.cli.finding import JobOptions, SpiderSpec, as_dict, remembered_spider
from crawlkit.cli.open_job import OpenJob
from crawlkit.text.redaction import MASK
from crawlkit.views.printer import SECRET_SETTINGS


@attrs.frozen(kw_only=True)
class CrawlOptions(JobOptions):
    command: ClassVar[str]

    outputs: list[str]
    overwritten: list[str]
    settings: dict[str, str] = attrs.field(converter=as_dict)
    plugins: list[str]
    json: bool
    verbose: bool
    quiet: bool
    log_file: str | None
    metrics: str | None

    @property
    def log_level(self) -> int:
        if self.verbose:
            return logging.DEBUG
        return logging.WARNING if self.quiet else logging.INFO

    def spider_of(self, job: OpenJob) -> SpiderSpec:
        """Describe the spider that a job was last run with, under these options."""
        return remembered_spider(
            self, job.location, job.state.invocation, settings=self.settings, plugins=self.plugins
        )

    def words_to_repeat(self) -> list[str]:
        """Spell the options that would run the same crawl again. Secret values are masked."""
        words = [self.spider] if self.spider else []
        if self.job:
            words += ["--job", self.job]
        # A file that was given to -O is the job's own by now.
        for target in (*self.outputs, *self.overwritten):
            words += ["-o", target]
        for plugin in self.plugins:
            words += ["--plugin", plugin]
        for name, value in self.settings.items():
            words += ["-s", f"{name}={MASK if name in SECRET_SETTINGS else value}"]
        if self.metrics:
            words += ["--metrics", self.metrics]
        return words
