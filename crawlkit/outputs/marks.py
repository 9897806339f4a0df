"""What a job knows of a file that it wrote, and how it knows the file again."""

import os
from collections.abc import Iterable
from functools import cache
from typing import Any

import msgspec

from crawlkit.outputs.disk import Place, Stamp

# Whatever a format must remember about its file, such as a CSV's columns.
Layout = dict[str, Any]


class Mark(msgspec.Struct, frozen=True, kw_only=True):
    """The file holds the standing items in `start < seq <= through`."""

    path: bytes
    claimed: int  # The log's head when its latest writer began.
    start: int
    through: int
    revision: int
    style: str  # The settings that shaped it.
    items: int = 0
    length: int = 0  # Without the format's ending, which each append overwrites.
    checksum: int = 0
    stamp: Stamp = ()
    appending: bool = False  # Whatever follows `length` is a torn write of ours.
    layout: Layout = {}


def marks_in(state: dict[str, Any]) -> list[Mark]:
    """The file that was about to be renamed into place, if any, then the one that was there."""
    return [msgspec.convert(state[key], Mark) for key in ("intent", "file") if state.get(key)]


def state_of(mark: Mark | None, intent: Mark | None = None) -> dict[str, Any]:
    marks = {"file": mark, "intent": intent}
    return {key: msgspec.structs.asdict(mark) for key, mark in marks.items() if mark}


def inheritable(place: Place, states: Iterable[dict[str, Any]], after: int) -> list[Mark]:
    """The marks that this file may have got since then, under another path or host name."""
    name = os.fsencode(place.path.name)
    marks = [
        mark
        for state in states
        for mark in marks_in(state)
        if mark.claimed > after
        and (os.path.basename(mark.path) == name or not os.path.exists(mark.path))
    ]
    marks.sort(key=lambda mark: mark.claimed, reverse=True)
    # Only the latest writer can have left a torn tail, and only its items show the file is ours.
    return [
        mark
        if mark.items and mark.claimed == marks[0].claimed
        else msgspec.structs.replace(mark, appending=False)
        for mark in marks
    ]


def recognise(place: Place, marks: Iterable[Mark], ending: bytes) -> Mark | None:
    """The first of the marks that describes the file as it is now."""
    stamp, checksum = place.stamp(), cache(place.checksum)
    for mark in marks if stamp else ():
        if mark.stamp == stamp or (
            mark.length <= stamp[0]
            and (mark.appending or place.ends_with(mark.length, ending))
            and checksum(mark.length) == mark.checksum
        ):
            return mark
    return None
