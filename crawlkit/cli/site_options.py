"""Gives a site's later runs the `--include`, `--exclude` and `--browser` of its last one."""

import sys
from collections.abc import Mapping
from pathlib import Path

from crawlkit.cli.finding import last_invocation
from crawlkit.launch.invocation import job_location_of
from crawlkit.launch.spider import Spider
from crawlkit.model.errors import CrawlkitError
from crawlkit.spider.settings import value_from_text
from crawlkit.store.lmdb.folder import Folder
from crawlkit.store.opening import is_remote

_REMEMBERED = ("include_url_regex", "exclude_url_regex", "render_in_browser")


def restore_site_options(spider: Spider, typed: Mapping[str, str]) -> dict[str, str]:
    """Set on a SiteSpider those that were not typed again. Returns them as `-s` spells them."""
    module = sys.modules.get("crawlkit.site_spider")  # It is not loaded for other spiders.
    if module is None or not isinstance(spider, module.SiteSpider):
        return {}
    location = job_location_of(spider, spider.settings)
    if not is_remote(location.location) and not Folder(Path(location.location)).log.exists():
        return {}
    try:
        last = last_invocation(location).overrides
    except CrawlkitError:
        return {}  # A server has no such job yet, or else the crawl will report what is wrong.
    kept = {name: last[name] for name in _REMEMBERED if name in last and name not in typed}
    for name, text in kept.items():
        setattr(spider, name, value_from_text(name, text))
    return kept
