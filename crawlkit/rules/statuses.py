"""What an HTTP status means for a crawl."""

from datetime import UTC
from email.utils import parsedate_to_datetime

from crawlkit.model.results import TransientFailure
from crawlkit.web.headers import RawHeaders, header

MISSING = frozenset({404, 410})
BANS = frozenset({403, 429})


def failure_from_status(status: int, headers: RawHeaders, now: float) -> TransientFailure | None:
    """The statuses that an outage or a ban can give."""
    if status < 500 and status not in (403, 408, 429):
        return None
    pause = retry_after(headers, now)
    return TransientFailure(
        f"HTTP {status}", retryable=status != 403 or pause > 0, retry_after=pause
    )


def retry_after(headers: RawHeaders, now: float) -> float:
    """Seconds. A date is measured against the server's own clock, if it sends that."""
    value = (header(headers, b"retry-after") or b"").strip()
    if value.replace(b".", b"", 1).isdigit():
        return float(value)
    until = _http_date(value)
    return max(until - (_http_date(header(headers, b"date") or b"") or now), 0.0) if until else 0.0


def _http_date(value: bytes) -> float | None:
    try:
        date = parsedate_to_datetime(value.decode("latin-1"))
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None
