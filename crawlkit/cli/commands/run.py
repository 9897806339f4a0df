"""`crawlkit run`: crawl, or continue the crawl that was stopped."""

from crawlkit.cli.crawling import crawl
from crawlkit.cli.finding import SpiderSpec
from crawlkit.cli.options import RunOptions
from crawlkit.rules.runs import StartMode


def main(options: RunOptions) -> int:
    overrides = dict(options.settings)
    if options.incremental:
        overrides["incremental"] = "True"
    if options.include:
        overrides["include_url_regex"] = "|".join(filter(None, options.include))
    if options.exclude:
        overrides["exclude_url_regex"] = "|".join(filter(None, options.exclude))
    if options.browser:
        overrides["render_in_browser"] = "True"
    spec = SpiderSpec(
        source=options.spider,
        arguments=options.arguments,
        overrides=overrides,
        plugins=options.plugins,
        job=options.job,
    )
    mode = StartMode.FRESH if options.fresh else StartMode.CONTINUE
    return crawl(spec, options, mode, urls=options.urls or "", full=options.full)
