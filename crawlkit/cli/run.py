"""`crawlkit run`."""

from argparse import Namespace

from crawlkit.cli.crawling import crawl
from crawlkit.cli.loading import make_spider
from crawlkit.rules.runs import StartMode


def main(options: Namespace) -> int:
    overrides = dict(options.settings)
    if options.incremental:
        overrides["incremental"] = "True"
    arguments = dict(options.arguments)
    spider = make_spider(options.spider, arguments, overrides, options.plugins, options.job)
    intent = StartMode.FRESH if options.fresh else StartMode.CONTINUE
    return crawl(
        spider,
        options,
        intent=intent,
        overrides=overrides,
        plugin_names=options.plugins,
        urls=options.urls or "",
    )
