"""Warnings for the names on a spider that look as if they did something, and do not."""

import inspect
import re
from collections.abc import Callable, Iterator

from crawlkit.model.values import unpack
from crawlkit.spider.definition import SpiderDefinition
from crawlkit.spider.settings import SETTING_NAMES, near_misses

_FOLLOW_ALL = "Write response.follow_all(allow=..., callback=...) in parse()."
_SITEMAP_ENTRY = "Write async def on_sitemap_entry(self, request)."
_ON_CLOSE = "Write async def on_close(self)."
_HTTP_AUTH = 'Write http_auth = ("user", "password").'
_HANDLE_STATUSES = "Write handle_statuses = [404, ...] on the spider."
_CLASS_ATTRIBUTES = "Write each setting as a lower-case class attribute."

# Scrapy's attributes, methods and settings, each with what to write here.
_SCRAPY_NAMES = {
    "handle_httpstatus_list": _HANDLE_STATUSES,
    "handle_httpstatus_all": "Write handle_statuses = range(400, 600).",
    "rules": _FOLLOW_ALL,
    "parse_start_url": "Start pages go to parse().",
    "closed": _ON_CLOSE,
    "spider_closed": _ON_CLOSE,
    "spider_opened": "Write async def on_start(self, resuming).",
    "custom_settings": _CLASS_ATTRIBUTES,
    "update_settings": _CLASS_ATTRIBUTES,
    "from_crawler": "Use __init__, or async def on_start(self, resuming).",
    "make_requests_from_url": "Write start_requests().",
    "sitemap_rules": _SITEMAP_ENTRY,
    "sitemap_follow": "Override parse_sitemap(), and leave out the requests that you do not want.",
    "sitemap_filter": _SITEMAP_ENTRY,
    "parse_node": 'Loop over response.xpath("//item") in parse().',
    "parse_row": "Loop over csv.DictReader(io.StringIO(response.text)) in parse().",
    "http_user": _HTTP_AUTH,
    "http_pass": _HTTP_AUTH,
    "download_timeout": "Write timeout.",
    "download_maxsize": "Write max_body_size.",
    "max_concurrent_requests": "Write concurrent_requests_per_domain.",
    "robotstxt_obey": "Write robots_txt_obey.",
    "retry_times": "Write retries.",
    "depth_limit": "Write max_depth.",
    "default_request_headers": "Write headers.",
    "httperror_allowed_codes": _HANDLE_STATUSES,
    "closespider_pagecount": "Write max_pages.",
    "closespider_itemcount": "Write max_items.",
    "closespider_timeout": "Write max_time.",
    "item_pipelines": "Write plugins = [...], each with async def on_item(self, item).",
    "downloader_middlewares": "Write plugins = [...], with on_request and on_response.",
    "feed_uri": "Write outputs.",
}

# The keys of `meta` that control a request in Scrapy. `proxy` is refused outright.
_SCRAPY_META_KEYS = {
    "cookiejar": "Write Request(sid=...).",
    "dont_merge_cookies": "Give the request a session of its own, with Request(sid=...).",
    "handle_httpstatus_list": _HANDLE_STATUSES,
    "handle_httpstatus_all": _SCRAPY_NAMES["handle_httpstatus_all"],
    "dont_redirect": "Write handle_statuses = [301, 302] on the spider.",
    "dont_retry": "Write retries = 0 on the spider.",
    "max_retry_times": "Write retries on the spider.",
    "download_timeout": "Write timeout on the spider.",
    "dont_obey_robotstxt": "Write robots_txt_obey = False on the spider.",
    "playwright": "Add a BrowserSession, and name it with Request(sid=...).",
}
_SCRAPY_META_KEY = re.compile("|".join(_SCRAPY_META_KEYS).encode())


def ignored_name_warnings(spider: SpiderDefinition) -> Iterator[str]:
    """A sentence or two for each such attribute, saying what to write in its place."""
    kind = type(spider).__name__
    for name in dir(spider):
        advice = _SCRAPY_NAMES.get(name.lower())
        if advice is None:
            continue
        if name == "custom_settings":
            advice = _advice_for_settings(getattr(spider, name))
        yield f"{kind}.{name} is Scrapy's, and crawlkit ignores it. {advice}"

    for name, setting in near_misses(spider):
        if name.lower() not in _SCRAPY_NAMES:
            yield f"{kind}.{name} is not a setting. Did you mean {setting}?"

    if _is_plain_login(spider):
        yield f"{kind}.authenticate() is not called to log in unless it is written `async def`."


class MetaKeyWarner:
    """Warns, once for each, of the keys of `meta` that would control a request in Scrapy."""

    def __init__(self, warn: Callable[[str], object]) -> None:
        self._warn = warn
        self._warned: set[str] = set()

    def check(self, packed_meta: bytes) -> None:
        # Searching the bytes spares the usual `meta` from being unpacked.
        for match in _SCRAPY_META_KEY.finditer(packed_meta):
            key = match[0].decode()
            if key not in self._warned and key in unpack(packed_meta):
                self._warned.add(key)
                advice = _SCRAPY_META_KEYS[key]
                self._warn(f'meta["{key}"] is Scrapy\'s, and crawlkit ignores it. {advice}')


def _advice_for_settings(custom_settings: object) -> str:
    """Our spelling of each of the Scrapy settings in a `custom_settings` dict that has one."""
    spellings = []
    for name in custom_settings if isinstance(custom_settings, dict) else ():
        lower = str(name).lower()
        if lower in SETTING_NAMES:
            spellings.append(f"{name}: Write {lower}.")
        elif lower == "feeds":
            spellings.append(f"{name}: Write outputs.")
        elif lower in _SCRAPY_NAMES:
            spellings.append(f"{name}: {_SCRAPY_NAMES[lower]}")
    return " ".join([_CLASS_ATTRIBUTES, *spellings])


def _is_plain_login(spider: SpiderDefinition) -> bool:
    """Whether `authenticate` lacks only `async` to be the login hook."""
    method = spider.authenticate
    if not inspect.ismethod(method) or inspect.iscoroutinefunction(inspect.unwrap(method)):
        return False
    return not inspect.signature(method).parameters
