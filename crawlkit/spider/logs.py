"""Messages: plain lines on stderr, and JSON lines in a file. No global set-up is touched."""

import json
import logging
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, TextIO

import structlog
from structlog.typing import EventDict, FilteringBoundLogger

from crawlkit.spider.tracebacks import user_traceback
from crawlkit.text.redaction import MASK, escape_controls, is_secret_name, redact


def print_stderr(text: str) -> None:
    """A closed or full stderr must not stop a crawl."""
    with suppress(OSError, ValueError):
        print(text, file=sys.stderr, flush=True)


def make_log(
    *, level: int = logging.INFO, file: TextIO | None = None, hide: Callable[[str], str] = redact
) -> FilteringBoundLogger:
    def emit(_: object, method: str, event: EventDict) -> Any:
        if (raised := event.pop("exc_info", None)) and (error := _error_of(raised)):
            event["traceback"] = user_traceback(error)
        severity = "error" if method == "exception" else method
        fields = {name: _shown(name, value, hide) for name, value in event.items()}
        if file:
            stamp = datetime.now(UTC).isoformat(timespec="milliseconds")
            with suppress(OSError, ValueError):
                print(
                    json.dumps({"time": stamp, "level": severity, **fields}), file=file, flush=True
                )
        if not fields.pop("file_only", False):
            print_stderr(_line(severity, fields))
        raise structlog.DropEvent

    log: FilteringBoundLogger = structlog.wrap_logger(
        structlog.ReturnLogger(), [emit], structlog.make_filtering_bound_logger(level)
    ).bind()
    return log


def _error_of(exc_info: object) -> BaseException | None:
    return exc_info if isinstance(exc_info, BaseException) else sys.exception()


def _shown(name: str, value: object, hide: Callable[[str], str]) -> object:
    if is_secret_name(name):
        return MASK
    return value if value is None or isinstance(value, int | float) else hide(str(value))


def _line(severity: str, fields: dict[str, object]) -> str:
    message, traceback = fields.pop("event", ""), fields.pop("traceback", "")
    label = "" if severity in ("info", "debug") else f"{severity}: "
    details = "".join(f"  {name}={value}" for name, value in fields.items())
    line = escape_controls(f"{time.strftime('%H:%M:%S')} {label}{message}{details}")
    return f"{line}\n{escape_controls(str(traceback), multiline=True)}" if traceback else line
