"""A crawl's settings, checked and in their final units."""

from collections.abc import Mapping
from typing import Literal

import attrs

from crawlkit.version import VERSION

# The domain "" stands for every host that no other entry names.
Proxies = Mapping[str, tuple[str, ...]]


@attrs.frozen(kw_only=True)
class Settings:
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
    max_depth: int | None = None
    max_pages: int | None = None
    handle_statuses: frozenset[int] = frozenset()
    proxies: Proxies | None = attrs.field(default=None, repr=False)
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
    outputs: tuple[str, ...] = attrs.field(default=(), repr=False)
    csv_raw: bool = False
    lease_time: float = 30.0
    seen_filter: Literal["exact", "bloom"] = "exact"
    bloom_capacity: int = 10_000_000
    bloom_error_rate: float = 1e-6

    @property
    def credits(self) -> int:
        """How many leases may be uncommitted, and so the most that a crash refetches.

        The surplus keeps fetchers busy during an fsync. One request at a time has no surplus, so
        that each page's links are queued before the next request is chosen.
        """
        return 4 * self.concurrent_requests - 3
