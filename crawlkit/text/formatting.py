"""Counts, sizes, durations and times as people read them."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import lru_cache


def plural(count: int, noun: str) -> str:
    """Such as "1 page" or "1,200 pages"."""
    suffix = "" if count == 1 else "s"
    return f"{count:,} {noun}{suffix}"


def ranked(counts: Mapping[str, int], most: int = 8) -> str:
    """List the largest counts first, as in "12 offsite, 3 too old". Zeros are left out."""
    pairs = sorted(counts.items(), key=lambda pair: -pair[1])
    words = [f"{count:,} {name}" for name, count in pairs[:most] if count]
    rest = sum(count for _, count in pairs[most:])
    if rest:
        words.append(f"{rest:,} other")
    return ", ".join(words)


def shortened(text: str, limit: int) -> str:
    """Cut a text to `limit` characters, with an ellipsis if anything was cut."""
    return text if len(text) <= limit else text[: limit - 1] + "…"


def labelled_rows(rows: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """Lay out each label beside its lines, in two indented columns. Empty lines are left out."""
    filled = {label: list(filter(None, lines)) for label, lines in rows.items() if any(lines)}
    width = max(map(len, filled), default=0)
    for label, (first, *others) in filled.items():
        yield f"  {label:{width}}  {first}"
        yield from (f"  {'':{width}}  {line}" for line in others)


def aligned_columns(columns: Mapping[str, str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Lay out a table. `columns` maps each heading to "<" or ">", which aligns it left or right."""
    lines = [list(columns), *rows]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    for cells in lines:
        layout = zip(cells, columns.values(), widths, strict=True)
        yield "  ".join(f"{cell:{side}{width}}" for cell, side, width in layout).rstrip()


def format_bytes(size: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if size < 1024:
            return f"{size:.0f} {unit}"
        size /= 1024
    return f"{size:.1f} GiB"


def format_duration(seconds: float) -> str:
    """Give a duration in its two largest units, such as "3 min 20 s" or "2 d 4 h"."""
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days} d {hours} h"
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min {seconds} s"


# The events of one commit share a time, so `log` formats the same one many times in a row.
@lru_cache(1)
def local_time(at: float) -> str:
    """Format seconds since 1970 for a person, in the local time zone."""
    return datetime.fromtimestamp(at).isoformat(" ", timespec="seconds")


@lru_cache(1)
def iso_time(at: float) -> str:
    """Format seconds since 1970 for a program, in UTC."""
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")
