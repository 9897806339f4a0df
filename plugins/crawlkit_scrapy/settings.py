"""Translates Scrapy's settings into ours, and names those that cannot work or have no effect."""

import logging
import re
from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import Any

import scrapy
from scrapy.settings import BaseSettings, Settings
from scrapy.utils.misc import arg_to_iter
from scrapy.utils.python import to_unicode
from w3lib.url import file_uri_to_path

from crawlkit.extend import UsageError, parse_url
from crawlkit.extend.spiders import REDIRECT_STATUSES, SETTING_NAMES, value_from_text

logger = logging.getLogger(__name__)

# A project gives any of our own settings under this prefix, as in CRAWLKIT_ITEM_KEY.
_OWN_PREFIX = "CRAWLKIT_"
_NO_SIZE_LIMIT = 2**62
_ANY_DOMAIN = "any_domain"  # Scrapy has no setting that turns `allowed_domains` off.


# Scrapy's name, with ours and the function that reads the value. None keeps our default.
_EQUIVALENTS: dict[str, tuple[str, Callable[[BaseSettings, str], object]]] = {
    "AUTOTHROTTLE_ENABLED": ("autothrottle_enabled", BaseSettings.getbool),
    "CLOSESPIDER_ITEMCOUNT": ("max_items", lambda s, name: s.getint(name) or None),
    "CLOSESPIDER_PAGECOUNT": ("max_pages", lambda s, name: s.getint(name) or None),
    "CLOSESPIDER_TIMEOUT": ("max_time", lambda s, name: s.getfloat(name) or None),
    "CONCURRENT_REQUESTS": ("concurrent_requests", lambda s, name: s.getint(name) or None),
    "CONCURRENT_REQUESTS_PER_DOMAIN": ("concurrent_requests_per_domain", BaseSettings.getint),
    "DEPTH_LIMIT": ("max_depth", lambda s, name: s.getint(name) or None),
    "DOWNLOAD_FAIL_ON_DATALOSS": ("allow_truncated", lambda s, name: not s.getbool(name)),
    "DOWNLOAD_MAXSIZE": ("max_body_size", lambda s, name: s.getint(name) or _NO_SIZE_LIMIT),
    "DOWNLOAD_TIMEOUT": ("timeout", lambda s, name: s.getfloat(name) or None),
    "HTTPPROXY_ENABLED": ("proxies", lambda s, name: None if s.getbool(name) else []),
    "RETRY_TIMES": ("retries", BaseSettings.getint),
    "RETRY_ENABLED": ("retries", lambda s, name: None if s.getbool(name) else 0),
    "ROBOTSTXT_OBEY": ("robots_txt_obey", BaseSettings.getbool),
    "SCHEDULER_MEMORY_QUEUE": ("order", lambda s, name: "lifo" if "Lifo" in str(s[name]) else None),
    "USER_AGENT": ("user_agent", lambda s, name: s[name] or None),
}
# The spider's attributes that Scrapy reads in place of a setting.
_ATTRIBUTES = {
    "download_delay": "DOWNLOAD_DELAY",
    "download_maxsize": "DOWNLOAD_MAXSIZE",
    "download_timeout": "DOWNLOAD_TIMEOUT",
    "max_concurrent_requests": "CONCURRENT_REQUESTS_PER_DOMAIN",
    "user_agent": "USER_AGENT",
}
# The other settings that take effect, or that have no bearing on a crawl.
_ACCOUNTED_FOR = re.compile(
    r"ADDONS|BOT_NAME|COMMANDS_MODULE|COOKIES_ENABLED|CRAWLSPIDER_.*|DEFAULT_.*|DEPTH_PRIORITY"
    r"|DOWNLOAD_DELAY.*|DOWNLOAD_HANDLERS|DOWNLOADER_MIDDLEWARE.*|DUPEFILTER_CLASS|EDITOR"
    r"|EXTENSIONS|FEEDS|FEED_(EXPORTERS|EXPORT_FIELDS|FORMAT|MODE|URI)|HTTPAUTH_.*|HTTPERROR_.*"
    r"|ITEM_PIPELINES|LOG_(ENABLED|FORMATTER|LEVEL)|METAREFRESH_.*|NEWSPIDER_MODULE"
    r"|RANDOMIZE_DOWNLOAD_DELAY|REDIRECT_ENABLED|REFERR?ER_.*|REMOTE_CONTROL_.*|RETRY_HTTP_CODES"
    r"|SCHEDULER_DISK_QUEUE|SPIDER_.*|STATS_CLASS|STICKY_META_KEYS|TELNETCONSOLE_.*|TEMPLATES_DIR"
    r"|TWISTED_REACTOR.*|URLLENGTH_LIMIT"
)
# The parts of Scrapy that crawlkit replaces, so that a project cannot have its own.
_REPLACED_PARTS = {
    "DOWNLOADER": "crawlkit does the fetching.",
    "DUPEFILTER_CLASS": "Use dont_filter, or ignore_params.",
    "ITEM_PROCESSOR": "Use ITEM_PIPELINES.",
    "REQUEST_FINGERPRINTER_CLASS": "Use dont_filter, or ignore_params.",
    "SCHEDULER": "crawlkit keeps the queue, and shares it between machines with --job redis://.",
}
_SUFFIXES = {
    "csv": [".csv"],
    "json": [".json"],
    **{name: [".jsonl", ".jl", ".ndjson"] for name in ("jl", "jsonl", "jsonlines")},
}
# Scrapy's components whose work is done for them, and the settings that equal turning each off.
_WHEN_DISABLED: dict[str, dict[str, Any]] = {
    "AutoThrottle": {"AUTOTHROTTLE_ENABLED": False},
    "CloseSpider": {f"CLOSESPIDER_{name}": 0 for name in ("ITEMCOUNT", "PAGECOUNT", "TIMEOUT")},
    "CookiesMiddleware": {"COOKIES_ENABLED": False},
    "DefaultHeadersMiddleware": {"DEFAULT_REQUEST_HEADERS": None},
    "DepthMiddleware": {"DEPTH_LIMIT": 0, "DEPTH_PRIORITY": 0},
    "FeedExporter": {"FEEDS": None, "FEED_URI": None},
    "HttpErrorMiddleware": {"HTTPERROR_ALLOW_ALL": True},
    "MetaRefreshMiddleware": {"METAREFRESH_ENABLED": False},
    "OffsiteMiddleware": {_ANY_DOMAIN: True},
    "RedirectMiddleware": {"REDIRECT_ENABLED": False},
    "RefererMiddleware": {"REFERER_ENABLED": False},
    "RetryMiddleware": {"RETRY_HTTP_CODES": []},  # Our own retries still hold.
    "RobotsTxtMiddleware": {"ROBOTSTXT_OBEY": False},
    "UrlLengthMiddleware": {"URLLENGTH_LIMIT": 0},
}
# The values of a feed's options that describe what crawlkit does anyway.
_USUAL_FEED_OPTIONS = re.compile(
    r"(format|fields)=.*|encoding=(utf-?8|None)|indent=(0|None)|(overwrite|store_empty)=True",
    re.IGNORECASE,
)
# The options of a feed that decide which items it holds, or where they go.
_REFUSED_FEED_OPTIONS = ("batch_item_count", "item_classes", "item_filter", "postprocessing")


def apply_spider_attributes(spider: scrapy.Spider, settings: Settings) -> None:
    for attribute, name in _ATTRIBUTES.items():
        value = getattr(spider, attribute, None)
        if isinstance(value, str | int | float):
            settings.set(name, value, priority="spider")


def effective(settings: Settings, enabled_built_ins: set[str]) -> Settings:
    """Return a copy in which Scrapy's components that are turned off have nothing to do."""
    copy = settings.copy()
    for component in _WHEN_DISABLED.keys() - enabled_built_ins:
        for name, value in _WHEN_DISABLED[component].items():
            copy.attributes.pop(name, None)  # Whatever its priority.
            copy.set(name, value)
    return copy


def translate(spider: scrapy.Spider, settings: Settings) -> dict[str, object]:
    """Return our settings for a spider. Those that it does not set keep our defaults."""
    ours: dict[str, object] = {
        "ignore_params": (),
        "follow_refresh": False,  # Scrapy's own middleware does that, by its own rule.
        "allowed_domains": allowed_domains(spider, settings),
        "download_delay": _delay(settings),
        "handle_statuses": _handled_statuses(spider, settings),
        "headers": _default_headers(settings),
        "outputs": [_output(uri, feed, spider, settings) for uri, feed in _feeds(settings).items()],
    }
    for theirs, (name, convert) in _EQUIVALENTS.items():
        try:
            value = convert(settings, theirs) if settings.getpriority(theirs) else None
        except (TypeError, ValueError):
            raise UsageError(f"The setting {theirs} cannot be {settings[theirs]!r}.") from None
        if value is not None:
            ours[name] = value
    for theirs in map(str, settings):
        if theirs.startswith(_OWN_PREFIX):
            name, value = theirs.removeprefix(_OWN_PREFIX).lower(), settings[theirs]
            is_final = name in SETTING_NAMES and not isinstance(value, str)
            ours[name] = value if is_final else value_from_text(name, str(value))
    return ours


def refuse_replaced_parts(settings: Settings) -> None:
    """Raise UsageError for a part of the project's that would take the place of one of ours."""
    chosen = [(name, settings[name], advice) for name, advice in _REPLACED_PARTS.items()]
    advice = "crawlkit does the fetching: for a browser or another TLS fingerprint, use a session."
    handlers = settings.getdict("DOWNLOAD_HANDLERS").values()
    chosen += [("DOWNLOAD_HANDLERS", handler, advice) for handler in handlers]
    for name, part, advice in chosen:
        if part and not path_of(part).startswith("scrapy."):
            raise UsageError(
                f"{name} names {path_of(part)}, which cannot run under crawlkit. {advice}"
            )


def ineffective_settings(settings: Settings) -> Iterator[str]:
    """Yield the name of each setting of Scrapy's that was changed, and that nothing here reads."""
    defaults = Settings().copy_to_dict()
    given = settings.copy_to_dict()
    for name, default in defaults.items():
        if given[name] == default or name in _EQUIVALENTS or _ACCOUNTED_FOR.fullmatch(str(name)):
            continue
        if name == "FEED_EXPORT_ENCODING" and str(given[name]).lower() in ("utf-8", "utf8"):
            continue
        yield str(name)
    for feed in _feeds(settings).values():
        for option, value in feed.items():
            if not _USUAL_FEED_OPTIONS.fullmatch(f"{option}={value}"):
                yield f"{option} in FEEDS"


def exported_fields(settings: Settings) -> dict[str, str] | None:
    """Return the fields that the outputs are limited to, each with its name there."""
    common = settings.getdictorlist("FEED_EXPORT_FIELDS")
    first, *others = [feed.get("fields", common) for feed in _feeds(settings).values()] or [common]
    if any(fields != first for fields in others):
        raise UsageError("FEEDS has different fields for each feed, but all outputs get the same.")
    if not first:
        return None
    return dict(first) if isinstance(first, dict) else {name: name for name in first}


def path_of(part: Any) -> str:
    """Return the import path of a component, which a setting may give as text or as a class."""
    return part if isinstance(part, str) else f"{part.__module__}.{part.__qualname__}"


def allowed_domains(spider: scrapy.Spider, settings: Settings) -> list[str]:
    """Return the hosts in `allowed_domains`, which in real spiders also holds URLs and None."""
    given = None if settings[_ANY_DOMAIN] else getattr(spider, "allowed_domains", None)
    entries = [str(entry).strip().lstrip("*.") for entry in arg_to_iter(given) if entry]
    urls = [parse_url(entry if "://" in entry else f"http://{entry}") for entry in entries]
    return [url.hostname for url in urls if url]


def _delay(settings: Settings) -> tuple[float, float]:
    delay = settings.getfloat("DOWNLOAD_DELAY")
    is_random = settings.getbool("RANDOMIZE_DOWNLOAD_DELAY")
    jitter = settings.getfloat("DOWNLOAD_DELAY_JITTER") if is_random else 0.0
    return max(delay * (1 - jitter), 0.0), delay * (1 + jitter)


def _handled_statuses(spider: scrapy.Spider, settings: Settings) -> set[int]:
    """Return the statuses that reach a callback. Only the spider's own list stops a redirect."""
    own = getattr(spider, "handle_httpstatus_list", None)
    allowed = set(map(int, settings.getlist("HTTPERROR_ALLOWED_CODES"))) if own is None else set()
    if settings.getbool("HTTPERROR_ALLOW_ALL"):
        allowed = set(range(300, 1000))
    return (allowed - REDIRECT_STATUSES) | {status for status in own or () if type(status) is int}


def _default_headers(settings: Settings) -> dict[str, str]:
    headers = scrapy.http.Headers(settings.getdict("DEFAULT_REQUEST_HEADERS"))
    if settings.getbool("COOKIES_ENABLED"):
        headers.pop("Cookie", None)  # As in Scrapy, the jar's takes its place.
    return {name.decode(): to_unicode(b", ".join(v)) for name, v in headers.items() if v}


def _feeds(settings: Settings) -> dict[Any, dict[str, Any]]:
    feeds = dict(settings.getdict("FEEDS"))
    if settings["FEED_URI"]:
        feeds[settings["FEED_URI"]] = {"format": settings["FEED_FORMAT"]}
    return feeds


def _output(uri: object, feed: dict[str, Any], spider: scrapy.Spider, settings: Settings) -> str:
    """Return a feed as one of our targets, whose suffix says its format."""
    target = file_uri_to_path(str(uri)) if str(uri).startswith("file:") else str(uri)
    is_stdout = target.startswith("stdout:")
    suffix = ".jsonl" if is_stdout else PurePath(target).suffix
    kind = feed.get("format") or suffix.removeprefix(".")
    problems = [name for name in _REFUSED_FEED_OPTIONS if feed.get(name)]
    if kind in settings.getdict("FEED_EXPORTERS"):
        problems.append(f"the project's own exporter for {kind}")
    elif kind not in _SUFFIXES or (is_stdout and suffix not in _SUFFIXES[kind]):
        problems.append(f"the format {kind}")
    if problems:
        raise UsageError(
            f"The feed {uri} has {problems[0]}, which crawlkit cannot write. Make it a plain"
            " .jsonl, .json or .csv file, or use -o with -s FEEDS={} -s FEED_URI=."
        )
    if suffix not in _SUFFIXES[kind]:
        target += _SUFFIXES[kind][0]
        logger.warning(f"The feed {uri} goes to {target}, since a name's ending is its format.")

    def placeholder(match: re.Match[str]) -> str:
        if match[1] in ("time", "batch_time"):
            return "{date}T{time}"
        return match[0] % {match[1]: getattr(spider, match[1])}

    return "-" if is_stdout else re.sub(r"%\((\w+)\)\d*[sd]", placeholder, target)
