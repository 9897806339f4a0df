"""What a crawl starts from: a spider's `start_requests`, and the id walks that it may yield."""

import inspect
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from msgspec.structs import replace

from crawlkit.model.results import WalkPlan
from crawlkit.rules.fetching.id_walks import PLACEHOLDER, url_for
from crawlkit.spider.callbacks import as_iterable, at_the_yield
from crawlkit.spider.definition import SpiderDefinition, crawl_of
from crawlkit.spider.request import Request, check_owner, spec_of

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


def start_requests_of(spider: SpiderDefinition) -> AsyncGenerator[Request | IdWalk, None]:
    """A running spider's start requests, for trio to read. Its own code runs on its own loop."""
    return crawl_of(spider).iterate(_read(spider))


async def _read(spider: SpiderDefinition) -> AsyncGenerator[Request | IdWalk, None]:
    returned: object = spider.start_requests()
    if inspect.isawaitable(returned):
        returned = await returned
    if isinstance(returned, AsyncGenerator):
        async with aclosing(returned):
            async for value in returned:
                yield _checked(value, spider, returned)
    else:
        for value in as_iterable(returned):
            yield _checked(value, spider, returned)


def _checked(value: object, spider: SpiderDefinition, source: object) -> Request | IdWalk:
    try:
        if isinstance(value, Request):
            check_owner(value, spider)
        elif not isinstance(value, IdWalk):
            kind = type(value)
            name = f"{kind.__module__}.{kind.__name__}".removeprefix("builtins.")
            raise TypeError(f"start_requests yields crawlkit's Request(url), not a {name}.")
    except TypeError as error:
        raise error.with_traceback(at_the_yield(source)) from None
    return value
