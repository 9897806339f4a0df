"""Errors in the user's code, shown with the user's frames alone."""

import traceback
from pathlib import Path

import trio

from crawlkit.concurrency import first_leaf
from crawlkit.model.errors import CrawlkitError, SpiderError

_OURS = (f"{Path(__file__).parents[1]}/", f"{Path(trio.__file__).parent}/", "<frozen ")
_MAX_CAUSE, _MAX_TRACEBACK = 500, 20_000


def describe(error: BaseException) -> str:
    error = first_leaf(error)
    if isinstance(error, CrawlkitError):
        text = str(error)
    else:
        text = f"{type(error).__name__}: {error}".removesuffix(": ")
    return text[:_MAX_CAUSE].encode(errors="backslashreplace").decode()


def user_traceback(error: BaseException) -> str:
    top = traceback.TracebackException.from_exception(first_leaf(error), compact=True)
    link: traceback.TracebackException | None = top
    while link:
        link.stack[:] = [frame for frame in link.stack if not frame.filename.startswith(_OURS)]
        if link.__context__ and link.__context__.exceptions:
            link.__context__ = None
        link = link.__cause__ or link.__context__
    return (
        "".join(top.format())[-_MAX_TRACEBACK:].encode(errors="backslashreplace").decode().rstrip()
    )


def wrap_user_error(where: str, error: BaseException) -> SpiderError:
    blamed = SpiderError(f"{where} raised {describe(error)}")
    blamed.__cause__ = first_leaf(error)
    return blamed
