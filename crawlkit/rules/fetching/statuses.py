"""What an HTTP status means for a crawl."""

from datetime import UTC
from email.utils import parsedate_to_datetime

from crawlkit.model.results import TransientFailure
from crawlkit.web.headers import RawHeaders, header

MISSING = frozenset({404, 410})
# The usual statuses of a ban. They reach the spider's `retry_blocked_request`.
BANS = frozenset({403, 429})
_RETRYABLE_REFUSALS = frozenset({408, 429})


def is_refusal(status: int) -> bool:
    """Whether a status could be a ban. Firewalls use 400, 405, 418, 451 and others beside 403."""
    return 400 <= status < 500 and status not in MISSING and status != 408


def failure_from_status(
    status: int, headers: RawHeaders, now: float, *, any_refusal: bool = False
) -> TransientFailure | None:
    """Return the failure for a status that an outage or a ban can give, or None for any other.

    A 5xx, 408 or 429 is retried. A 403 is retried only if it has a Retry-After, but its host is
    still checked for a ban before it fails. With `any_refusal`, every status for which `is_refusal`
    holds is treated like a 403.
    """
    retryable = status >= 500 or status in _RETRYABLE_REFUSALS
    if not (retryable or status in BANS or (any_refusal and is_refusal(status))):
        return None
    pause = retry_after(headers, now)
    return TransientFailure(f"HTTP {status}", retryable=retryable or pause > 0, retry_after=pause)


def retry_after(headers: RawHeaders, now: float) -> float:
    """Return the seconds that Retry-After asks for.

    A date is measured against the server's own clock, if the Date header gives that.
    """
    value = (header(headers, b"retry-after") or b"").strip()
    if value.replace(b".", b"", 1).isdigit():
        return float(value)
    until = _http_date(value)
    if until is None:
        return 0.0
    server_time = _http_date(header(headers, b"date") or b"") or now
    return max(until - server_time, 0.0)


def _http_date(value: bytes) -> float | None:
    try:
        date = parsedate_to_datetime(value.decode("latin-1"))
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None
