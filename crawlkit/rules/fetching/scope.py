"""Why a request may be dropped, and the checks that need no table."""

import re
from collections import Counter

from crawlkit.model.request import RequestSpec
from crawlkit.model.results import DropReason
from crawlkit.model.settings import Settings
from crawlkit.web.urls import MAX_URL_LENGTH, Url, split_url, within

UNFETCHABLE = "not a web link"
OFFSITE = "offsite"
TOO_LONG = "URL too long"
TRAP = "repeating path"
EXCLUDED = "excluded"
NOT_INCLUDED = "not included"
NOFOLLOW = "nofollow"
COPY = "copy of another page"
CRAWLER_TRAP = "crawler trap"
TOO_DEEP = "too deep"
TOO_OLD = "too old"
SEEN = "done in an earlier run"
AWAITS_RETRY = "waits for retry"
ROBOTS = "robots.txt"
DUPLICATE = "duplicate page"
WALK_MISS = "id redirects to a known page"

# These follow from the URL alone, so later links to it can be discarded as duplicates. UNFETCHABLE
# is not among them, because a duplicate shows that its page produced something.
FINAL_REASONS = frozenset({OFFSITE, TOO_LONG, TRAP, EXCLUDED})

MAX_SEGMENTS = 64
MAX_REPEATS = 5
# Map tiles and sharded folders repeat short and numeric segments with good reason.
MAX_SHORT_REPEATS = 12


def check_url_scope(
    spec: RequestSpec, url: Url, settings: Settings, *, start: bool = False
) -> DropReason | None:
    """Why a URL may not be fetched, if it may not. A start URL is never taken for a trap."""
    domains = settings.allowed_domains
    if domains and not (spec.any_domain or within(url.hostname, domains)):
        return DropReason(OFFSITE, f"{url.hostname} is not in allowed_domains")
    if settings.exclude_url_regex and re.search(settings.exclude_url_regex, url.bare + url.route):
        return DropReason(EXCLUDED, f"it matches {settings.exclude_url_regex}")
    if len(url.target) > MAX_URL_LENGTH:
        return DropReason(TOO_LONG, f"the limit is {MAX_URL_LENGTH} characters")
    if not start and url.target.count("/") > MAX_REPEATS:
        return _trap(url.path.split("/")[1:])
    return None


def is_included(url: Url, settings: Settings) -> bool:
    """Whether the page at a URL may give items."""
    return bool(re.search(settings.include_url_regex or "", url.bare + url.route))


def check_scope(
    spec: RequestSpec, url: Url, depth: int, settings: Settings, now: float
) -> DropReason | None:
    """Why a request at this depth may not be queued, if it may not."""
    if spec.depth is not None:
        depth = spec.depth
    if drop_reason := check_url_scope(spec, url, settings, start=depth == 0):
        return drop_reason
    if settings.max_depth is not None and depth > settings.max_depth:
        return DropReason(TOO_DEEP, f"max_depth is {settings.max_depth}")
    if too_old(spec.published, settings, now):
        return DropReason(TOO_OLD, f"published {spec.published}, which is before max_age")
    return None


def too_old(published: str, settings: Settings, now: float) -> bool:
    """Whether every reading of the date is before `max_age`. An unreadable date is not too old."""
    if not published or settings.max_age is None:
        return False
    from crawlkit.web.dates import latest_reading  # Slow to import, and most crawls read no dates.

    latest = latest_reading(published, now)
    return latest is not None and latest < now - settings.max_age


def _trap(segments: list[str]) -> DropReason | None:
    """Recognise a path that grows without end, as a wrong relative link makes one."""
    if len(segments) > MAX_SEGMENTS:
        return DropReason(TRAP, f"the path has more than {MAX_SEGMENTS} segments")
    for segment, times in Counter(segments).items():
        is_short = len(segment) <= 2 or segment.isdigit()
        if times > (MAX_SHORT_REPEATS if is_short else MAX_REPEATS):
            return DropReason(TRAP, f"the segment {segment!r} occurs {times} times")
    return None


def is_excluded(spec: RequestSpec, settings: Settings) -> bool:
    """Whether today's settings leave out a request that an earlier run made."""
    return check_url_scope(spec, split_url(spec.url), settings) is not None
