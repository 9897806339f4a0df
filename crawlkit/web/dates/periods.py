"""When a day or a month begins and ends, in seconds since 1970, if its time zone is unknown."""

import calendar
from datetime import UTC, date, datetime

HOUR = 3600
DAY = 24 * HOUR
LAST_ZONE = 12 * HOUR  # A day ends last at UTC-12, this long after it does in UTC.
FIRST_ZONE = 14 * HOUR  # A day begins first at UTC+14, this long before it does in UTC.
# An earlier year belongs to another calendar (1405 is a Persian year), or is a placeholder.
FIRST_YEAR = 1900


def day_start(year: int, month: int, day: int) -> int | None:
    """Returns when a day began in UTC, or None if there is no such day.

    1 January 1970 is None too, because sites show it for a date that they lack.
    """
    try:
        start = calendar.timegm(date(year, month, day).timetuple())
    except ValueError:
        return None
    return start if start and year >= FIRST_YEAR else None


def month_end(year: int, month: int) -> int | None:
    """Returns when a month ended in the last time zone, or None if there is no such month."""
    start = day_start(year, month, 1)
    if start is None:
        return None
    return start + calendar.monthrange(year, month)[1] * DAY + LAST_ZONE


def last_occurrence(months_and_days: list[tuple[int, int]], now: float) -> int | None:
    """Returns the start of the most recent of these days, for a date that has no year."""
    limit = now + FIRST_ZONE + DAY
    year = datetime.fromtimestamp(limit, UTC).year
    # Any five years in a row include a 29 February.
    starts = (day_start(year - back, *pair) for back in range(5) for pair in months_and_days)
    return max((start for start in starts if start and start <= limit), default=None)
