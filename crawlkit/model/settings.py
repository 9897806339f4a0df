"""A crawl's settings, checked and in their final units.

A setting is declared only here. `spider/setting_readers.py` works out from its type how to read and
check a value, whether that was written on a spider or given to `-s`.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import attrs

from crawlkit.version import VERSION

if TYPE_CHECKING:
    import httpx

MAX_CONCURRENCY = 10_000
MAX_CALLBACK_WORKERS = 256


class Bounds(NamedTuple):
    """The least and the greatest value of a whole number."""

    least: int
    most: int | None = None


# Each of these types has a reader of its own.
Duration = Annotated[float, "seconds"]
PositiveDuration = Annotated[float, "seconds, more than 0"]
Delay = Annotated[tuple[float, float], "the shortest and the longest, in seconds"]
Share = Annotated[float, "between 0 and 1"]
ErrorRate = Annotated[float, "a small probability"]
WorkerCount = Annotated[int, "a number of processes"]
Domain = Annotated[str, "a host name in ASCII"]
ParameterName = Annotated[str, "the name of a URL parameter, which may end in *"]
Regex = Annotated[str, "a regular expression"]
UserAgent = Annotated[str, "the value of a header"]
Encoding = Annotated[str, "the name of a character encoding"]
File = Annotated[str, "the absolute path of a file"]
HeaderValues = Annotated[Mapping[str, str], "by name"]
Proxies = Annotated[Mapping[str, tuple[str, ...]], 'URLs by domain; "" is every other host']
HttpAuth = Annotated["httpx.Auth", "credentials"]
Target = Annotated[Any, "an output's target as text, or an instance of Output"]

# Marks a setting whose name spiders may use for their own purposes, so that after `-a` it is a
# plain argument. Mark each new setting so, since existing jobs are found by their arguments.
_COMMON = {"common": True}


@attrs.frozen(kw_only=True)
class Settings:
    """Every setting, with its default. `repr=False` marks a secret. See docs/settings.md."""

    allowed_domains: frozenset[Domain] = frozenset()
    concurrent_requests: Annotated[int, Bounds(1, MAX_CONCURRENCY)] = 32
    concurrent_requests_per_domain: Annotated[int, Bounds(0, MAX_CONCURRENCY)] = 4
    download_delay: Delay = (0.0, 0.0)
    autothrottle_enabled: bool = False
    order: Literal["fifo", "lifo"] = "fifo"
    robots_txt_obey: bool = True
    user_agent: UserAgent = f"crawlkit/{VERSION}"
    headers: HeaderValues = attrs.field(factory=dict, repr=False)
    retries: Annotated[int, Bounds(0, 1000)] = 3
    retry_delay: Duration = 1.0
    outage_wait: Duration = 600.0
    timeout: PositiveDuration = 60.0
    max_body_size: Annotated[int, Bounds(1)] = 64 * 2**20
    allow_truncated: bool = False
    max_depth: Annotated[int, Bounds(0)] | None = None
    max_pages: Annotated[int, Bounds(1)] | None = None
    max_items: Annotated[int, Bounds(1)] | None = attrs.field(default=None, metadata=_COMMON)
    max_time: PositiveDuration | None = attrs.field(default=None, metadata=_COMMON)
    fresh_after: PositiveDuration | None = None
    follow_refresh: bool = True
    # None keeps the list that the job has. An empty tuple ignores no parameter.
    ignore_params: tuple[ParameterName, ...] | None = attrs.field(default=None, metadata=_COMMON)
    include_url_regex: Regex | None = attrs.field(default=None, metadata=_COMMON)
    exclude_url_regex: Regex | None = attrs.field(default=None, metadata=_COMMON)
    stop_at_traps: bool = attrs.field(default=False, metadata=_COMMON)
    skip_copies: bool = attrs.field(default=False, metadata=_COMMON)
    render_in_browser: bool = attrs.field(default=False, metadata=_COMMON)
    handle_statuses: frozenset[Annotated[int, Bounds(100, 999)]] = frozenset()
    proxies: Proxies | None = attrs.field(default=None, repr=False)
    http_auth: HttpAuth | None = attrs.field(default=None, repr=False, metadata=_COMMON)
    ca_file: File | None = None
    http2: bool = False
    encoding: Encoding | None = None
    incremental: bool = False
    trust_lastmod: bool = attrs.field(default=False, metadata=_COMMON)
    full_every: PositiveDuration | None = attrs.field(default=None, metadata=_COMMON)
    max_age: Duration | None = None
    item_key: tuple[str, ...] = ()
    content_key: tuple[str, ...] = ()
    required_fields: tuple[str, ...] = ()
    volatile_fields: tuple[str, ...] = ()
    keep_pages: bool | None = None
    max_drop: Share | None = attrs.field(default=0.3, metadata=_COMMON)
    min_items: Annotated[int, Bounds(0)] | None = attrs.field(default=None, metadata=_COMMON)
    callback_workers: WorkerCount = 1
    callback_timeout: PositiveDuration | None = 600.0
    event_loop: Literal["trio", "asyncio"] = attrs.field(default="trio", metadata=_COMMON)
    outputs: tuple[Target, ...] = attrs.field(default=(), repr=False)
    csv_raw: bool = False
    lease_time: PositiveDuration = 30.0
    join_window: Duration = 600.0
    seen_filter: Literal["exact", "bloom"] = "exact"
    bloom_capacity: Annotated[int, Bounds(1, 10**12)] = 10_000_000
    bloom_error_rate: ErrorRate = 1e-6
    # No setting, but worked out from the plugins: whether any has `follows_unchanged_items`.
    logs_unchanged_items: bool = False

    @property
    def parsers(self) -> int:
        """How many callbacks may be in flight: enough that each worker has one in hand."""
        return max(self.concurrent_requests, 2 * self.callback_workers)

    @property
    def credits(self) -> int:
        """How many leases may be uncommitted, and so the most that a crash refetches.

        The surplus keeps fetchers busy during an fsync. One request at a time has no surplus, so
        that each page's links are queued before the next request is chosen.
        """
        return 4 * self.concurrent_requests - 3


# These limit one invocation. They are no part of the spider, so no later command inherits them.
INVOCATION_LIMITS = ("max_pages", "max_items", "max_time")
