"""Crawling numbered pages that nothing links to."""

from typing import Any

from msgspec.structs import replace

from crawlkit.model.results import WalkPlan
from crawlkit.rules.id_walks import PLACEHOLDER, url_for
from crawlkit.spider.request import Request, spec_of

MAX_MISSES = 100_000
_MAX_ID = 2**62


class IdWalk:
    """Tries rising ids in place of `{}` until `max_misses` in a row are not pages.

    `{:06d}` pads the id. Other arguments are `Request`'s, and apply to every id.
    """

    def __init__(self, template: str, *, start: int = 1, max_misses: int = 5, **options: Any):
        if not isinstance(start, int) or not 0 <= start < _MAX_ID:
            raise ValueError(f"IdWalk's start must be a whole number, not {start!r}.")
        if not isinstance(max_misses, int) or not 1 <= max_misses <= MAX_MISSES:
            raise ValueError(f"max_misses must be from 1 to {MAX_MISSES:,}, not {max_misses!r}.")
        first = url_for(template, start) if PLACEHOLDER.search(template) else None
        if first is None:
            raise ValueError("IdWalk needs a whole http or https URL, with {} where the id goes.")
        if "params" in options:
            raise TypeError("IdWalk takes no params. Write the query in its URL.")
        request = Request(first.text, **options)
        self.plan = WalkPlan(replace(spec_of(request), url=template), start, max_misses)
