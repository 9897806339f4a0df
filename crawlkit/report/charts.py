"""Draws the report's charts as inline SVG.

Horizontal positions are percentages, so that a chart stretches and its text does not.
"""

import math
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from crawlkit.report.markup import el
from crawlkit.report.timeline import OUTCOMES, Timeline
from crawlkit.text.formatting import format_duration, local_time, ranked

# In pixels: the margin above the plot, the plot, and the labels below it.
_TOP, _HEIGHT, _FOOT = 20, 190, 24
_MAX_TICKS = 6
_TICK_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600)
_UNITS = (("d", 86_400), ("h", 3600), ("min", 60))


def bar(parts: Sequence[tuple[str, float]]) -> Element:
    """Draw a horizontal stacked bar. Each part is a colour's class, and its share of the width."""
    shapes, start = [], 0.0
    for kind, share in parts:
        if share > 0:
            # Give each part a visible width, even one failure among a million pages.
            width = max(share, 0.012)
            x = min(start, 1 - width)
            shapes.append(el(f"rect.{kind}", x=_percent(x), width=_percent(width), height="100%"))
            start += width
    return el("svg.bar", *shapes, aria_hidden="true")


def pages_over_time(timeline: Timeline) -> Element:
    """Draw a run's outcomes as stacked columns, with its outages and restarts."""
    seconds = len(timeline.bars) * timeline.bar_seconds
    tallest = max(counts.total() for counts in timeline.bars)
    step = max(int(_round_step(max(tallest, 1) / 4)), 1)
    top = max(math.ceil(tallest / step), 1) * step
    return el(
        "svg.timeline",
        *_outages(timeline, seconds),
        *_axes(seconds, top, step),
        *_bars(timeline, top),
        *_restarts(timeline, seconds),
        height=_TOP + _HEIGHT + _FOOT,
        role="img",
        aria_label="Pages over time",
    )


def short_time(seconds: float) -> str:
    """Label a time on an axis, in the largest unit that gives a whole or half number."""
    for unit, size in _UNITS:
        if seconds >= size and seconds % (size / 2) == 0:
            return f"{seconds / size:g} {unit}"
    return f"{seconds:g} s"


def _axes(seconds: float, top: int, step: int) -> Iterator[Element]:
    """Draw a grid line every `step` pages up to `top`, and the time labels below the plot."""
    for count in range(0, top + 1, step):
        y = round(_TOP + _HEIGHT * (1 - count / top), 1)
        yield el("line.grid", x1=0, x2="100%", y1=y, y2=y)
        yield el("text.left", f"{count:,}", x=-8, y=y + 4)
    tick = _tick_seconds(seconds / _MAX_TICKS)
    for n in range(int(seconds / tick) + 1):
        x = _percent(n * tick / seconds)
        yield el("text.below", short_time(round(n * tick, 6)), x=x, y=_TOP + _HEIGHT + 18)


def _tick_seconds(least: float) -> float:
    """Choose the shortest round time between labels that is at least this long."""
    if least < 1:
        return _round_step(least)
    whole_days = 86_400 * math.ceil(least / 86_400)
    return next((tick for tick in _TICK_SECONDS if tick >= least), whole_days)


def _bars(timeline: Timeline, top: int) -> Iterator[Element]:
    width = 1 / len(timeline.bars)
    for n, counts in enumerate(timeline.bars):
        shapes, y = [], float(_TOP + _HEIGHT)
        place = {"x": _percent((n + 0.08) * width), "width": _percent(0.84 * width)}
        for outcome in OUTCOMES.values():
            if counts[outcome]:
                height = max(_HEIGHT * counts[outcome] / top, 1.5)
                y -= height
                shapes.append(el(f"rect.{outcome}", y=f"{y:.1f}", height=f"{height:.1f}", **place))
        if shapes:
            hint = f"At {short_time(round(n * timeline.bar_seconds, 6))}: {ranked(counts)}"
            yield el("g", el("title", hint), *shapes)


def _outages(timeline: Timeline, seconds: float) -> Iterator[Element]:
    for outage in timeline.outages:
        end = timeline.end_of(outage)
        yield el(
            "rect.outage",
            el("title", f"An outage of {format_duration(end - outage.offset)}"),
            x=_percent(outage.offset / seconds),
            width=_percent(max((end - outage.offset) / seconds, 0.003)),
            y=_TOP,
            height=_HEIGHT,
        )


def _restarts(timeline: Timeline, seconds: float) -> Iterator[Element]:
    for restart in timeline.restarts:
        x = _percent(restart.offset / seconds)
        yield el(
            "g.restart",
            el("title", f"Restarted at {local_time(restart.at)}"),
            el("line", x1=x, x2=x, y1=_TOP - 8, y2=_TOP + _HEIGHT),
            el("circle", cx=x, cy=_TOP - 10, r=4),
        )


def _round_step(least: float) -> float:
    """Round up to 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * n for n in (1, 2, 5, 10) if power * n >= least)


def _percent(share: float) -> str:
    return f"{100 * share:.2f}%"
