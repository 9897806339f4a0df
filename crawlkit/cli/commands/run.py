"""`crawlkit run`: crawl, or continue the crawl that was stopped."""

import attrs

from crawlkit.cli.crawl_options import CrawlOptions
from crawlkit.cli.crawling import crawl
from crawlkit.cli.finding import SpiderSpec
from crawlkit.rules.runs import StartMode


@attrs.frozen(kw_only=True)
class Options(CrawlOptions):
    command = "run"

    spider: str
    fresh: bool
    incremental: bool
    urls: str | None

    def words_to_repeat(self) -> list[str]:
        words = super().words_to_repeat()
        if self.incremental:
            words.append("--incremental")
        if self.urls:
            words += ["--urls", self.urls]
        return words


def main(options: Options) -> int:
    overrides = dict(options.settings)
    if options.incremental:
        overrides["incremental"] = "True"
    spec = SpiderSpec(
        source=options.spider,
        arguments=options.arguments,
        overrides=overrides,
        plugins=options.plugins,
        job=options.job,
    )
    mode = StartMode.FRESH if options.fresh else StartMode.CONTINUE
    return crawl(spec, options, mode, urls=options.urls or "")
