"""Reads a spider's `start_requests`, whatever kind of function it is."""

import inspect
from collections.abc import AsyncGenerator
from contextlib import aclosing

from crawlkit.spider.callbacks import as_iterable, at_the_yield
from crawlkit.spider.definition import SpiderDefinition, crawl_of
from crawlkit.spider.idwalk import IdWalk
from crawlkit.spider.request import Request, check_owner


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
