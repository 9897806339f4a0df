"""Reads dates as sites spell them, so that no page is wrongly taken for old.

Every doubt (the time zone, the order of day and month, rounding) is settled towards the later time.
A *reading* is a time that a text can mean, in seconds since 1970.
"""

import re
import unicodedata

from crawlkit.web.dates.calendar_dates import PARTIAL, read_partial, take_calendar_dates
from crawlkit.web.dates.periods import HOUR
from crawlkit.web.dates.phrases import read_relative, read_with_any_language, relative_phrases
from crawlkit.web.dates.vocabulary import YEAR

MAX_LENGTH = 200

# Seconds, milliseconds or microseconds since 1970.
_TIMESTAMP = re.compile(r"(\d{9,10})(?:\d{3}|\d{6}|\.\d+)?")
# A date with no separators, such as 20200102 or 20200102T1030.
_COMPACT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)(?:T?(\d\d)(\d\d)(\d\d)?)?")


def latest_reading(text: str, now: float) -> float | None:
    """Returns the latest time that `text` could mean, in seconds since 1970, or None if unknown."""
    text = " ".join(text.split())
    if len(text) > MAX_LENGTH:
        return None
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text)
        # Remove invisible characters, such as direction marks.
        text = "".join(char for char in text if unicodedata.category(char) != "Cf")

    if compact := _COMPACT.fullmatch(text):
        text = compact.expand(r"\1-\2-\3 \4:\5" if compact[4] else r"\1-\2-\3")
    elif timestamp := _TIMESTAMP.fullmatch(text):
        return float(timestamp[1])
    elif partial := PARTIAL.fullmatch(text):
        return read_partial(partial, now)

    # A text may hold several dates, as in "2020-01-02 (updated 3 days ago)".
    dates, rest = take_calendar_dates(text, now)
    if None in dates or (dates and YEAR.search(rest)):
        return None  # One of them cannot be read, and it may be the latest.
    # A phrase is read as of the last full hour, so that its reading can be cached.
    hour = int(now // HOUR * HOUR)
    readings = [reading for reading in dates if reading is not None]
    for phrase, language in relative_phrases(rest):
        reading = read_relative(phrase, (language,), hour)
        if reading is not None:
            # Add the time since that hour, but do not move a past time into the future.
            readings.append(min(reading + now - hour, max(now, reading)))
    if readings and not YEAR.search(rest):
        return max(readings)
    return read_with_any_language(text, hour)
