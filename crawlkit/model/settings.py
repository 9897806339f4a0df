"""A crawl's settings, checked and in their final units."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

import attrs

from crawlkit.version import VERSION

if TYPE_CHECKING:
    import httpx

# The domain "" stands for every host that no other entry names.
Proxies = Mapping[str, tuple[str, ...]]


@attrs.frozen(kw_only=True)
class Settings:
    """Every setting, with its default. Durations are in seconds. See docs/settings.md."""

    allowed_domains: frozenset[str] = frozenset()
    concurrent_requests: int = 32
    concurrent_requests_per_domain: int = 4
    download_delay: tuple[float, float] = (0.0, 0.0)
    autothrottle_enabled: bool = False
    order: Literal["fifo", "lifo"] = "fifo"
    robots_txt_obey: bool = True
    user_agent: str = f"crawlkit/{VERSION}"
    headers: Mapping[str, str] = attrs.field(factory=dict, repr=False)
    retries: int = 3
    retry_delay: float = 1.0
    outage_wait: float = 600.0
    timeout: float = 60.0
    max_body_size: int = 64 * 2**20
    allow_truncated: bool = False
    max_depth: int | None = None
    max_pages: int | None = None
    max_items: int | None = None
    max_time: float | None = None
    fresh_after: float | None = None
    follow_refresh: bool = True
    # None keeps the list that the job has. An empty tuple ignores no parameter.
    ignore_params: tuple[str, ...] | None = None
    handle_statuses: frozenset[int] = frozenset()
    proxies: Proxies | None = attrs.field(default=None, repr=False)
    http_auth: "httpx.Auth | None" = attrs.field(default=None, repr=False)
    ca_file: str | None = None
    http2: bool = False
    encoding: str | None = None
    incremental: bool = False
    max_age: float | None = None
    item_key: tuple[str, ...] = ()
    content_key: tuple[str, ...] = ()
    required_fields: tuple[str, ...] = ()
    volatile_fields: tuple[str, ...] = ()
    keep_pages: bool | None = None
    max_drop: float | None = 0.5
    min_items: int | None = None
    callback_workers: int = 1
    callback_timeout: float | None = 600.0
    event_loop: Literal["trio", "asyncio"] = "trio"
    # Each is a target as text, or an instance of `Output`.
    outputs: tuple[Any, ...] = attrs.field(default=(), repr=False)
    csv_raw: bool = False
    lease_time: float = 30.0
    join_window: float = 600.0
    seen_filter: Literal["exact", "bloom"] = "exact"
    bloom_capacity: int = 10_000_000
    bloom_error_rate: float = 1e-6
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
