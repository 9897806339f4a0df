"""Names for authors of adapters, which run another framework's spiders."""

from crawlkit.launch.adapters import AdaptedSpider, SpiderLoader
from crawlkit.model.errors import ItemDrop
from crawlkit.model.large_values import meta_of
from crawlkit.model.request import ANY_STATUS, NO_COOKIES, RequestSpec, fingerprint
from crawlkit.rules.fetching.statuses import failure_from_status
from crawlkit.spider.arguments import with_options
from crawlkit.spider.callbacks import callback_name
from crawlkit.spider.request import request_of, sent_spec_of, spec_of
from crawlkit.spider.settings import SETTING_NAMES, value_from_text
from crawlkit.spider.tracebacks import hide_frames_in
from crawlkit.web.cache import BoundedCache
from crawlkit.web.headers import REDIRECT_STATUSES
from crawlkit.web.urls import parse_absolute_url, within

__all__ = [
    "ANY_STATUS",
    "NO_COOKIES",
    "REDIRECT_STATUSES",
    "SETTING_NAMES",
    "AdaptedSpider",
    "BoundedCache",
    "ItemDrop",
    "RequestSpec",
    "SpiderLoader",
    "callback_name",
    "failure_from_status",
    "fingerprint",
    "hide_frames_in",
    "meta_of",
    "parse_absolute_url",
    "request_of",
    "sent_spec_of",
    "spec_of",
    "value_from_text",
    "with_options",
    "within",
]
