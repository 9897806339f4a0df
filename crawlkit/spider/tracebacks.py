"""Errors in the user's code, shown with the user's frames alone."""

import traceback
from pathlib import Path

import trio

from crawlkit.concurrency import first_leaf
from crawlkit.model.errors import CrawlkitError, SpiderError

_MAX_CAUSE_LENGTH = 500
_MAX_TRACEBACK_LENGTH = 20_000
_PLUMBING = (f"{Path(__file__).parents[1]}/", f"{Path(trio.__file__).parent}/", "<frozen ")


def describe(error: BaseException) -> str:
    """The error's type and message, short enough to store. Ours need no type."""
    error = first_leaf(error)
    if isinstance(error, CrawlkitError):
        text = str(error)
    else:
        text = f"{type(error).__name__}: {message_of(error)}".removesuffix(": ")
    return _encodable(text[:_MAX_CAUSE_LENGTH])


def message_of(error: BaseException) -> str:
    """`str(error)`, even if the error's own `__str__` is broken."""
    try:
        return _encodable(str(error))
    except Exception:
        return "<its message could not be shown>"


def user_traceback(error: BaseException) -> str:
    """The traceback of the error and of its causes, without crawlkit's and trio's frames."""
    top = traceback.TracebackException.from_exception(first_leaf(error), compact=True)
    link: traceback.TracebackException | None = top
    while link:
        link.stack[:] = [frame for frame in link.stack if not is_plumbing(frame.filename)]
        # An error that was taken out of a nursery's group has that group as its context.
        if link.__context__ and link.__context__.exceptions:
            link.__context__ = None
        link = link.__cause__ or link.__context__
    text = "".join(top.format())
    return _encodable(text[-_MAX_TRACEBACK_LENGTH:]).rstrip()


def is_plumbing(filename: str) -> bool:
    """Whether a frame in this file would tell the spider's author nothing."""
    return filename.startswith(_PLUMBING)


def wrap_user_error(where: str, error: BaseException) -> SpiderError:
    """An error that names the hook or step that raised, with what it raised as its cause."""
    wrapped = SpiderError(f"{where} raised {describe(error)}")
    wrapped.__cause__ = first_leaf(error)
    return wrapped


def _encodable(text: str) -> str:
    """The text with any half of a surrogate pair spelt out, since the log cannot hold one."""
    return text.encode(errors="backslashreplace").decode()
