"""The `crawlkit` command: picks the command's module, and turns errors into messages."""

import errno
import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType

from crawlkit.cli.options import build_parser
from crawlkit.model.errors import CrawlkitError, SpiderError, UsageError


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        options = build_parser().parse_args(arguments)
        code: int = _load(options.command).main(options)
        sys.stdout.flush()
    except CrawlkitError as error:
        show_error(error, dict(getattr(options, "arguments", ())))
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.ENOSPC):
            raise
        # Python would complain again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if error.errno == errno.EPIPE:  # The reader has had enough, as `head` does.
            return 0
        show_error(CrawlkitError("The disk is full. Free some space, and try again."), {})
        return 1
    return code


def _load(command: str) -> ModuleType:
    """What is imported lives as long as the process, so the collector need never look at it."""
    gc.disable()
    try:
        return import_module(f"crawlkit.cli.{command}")
    finally:
        gc.freeze()
        # A batch of pages makes thousands of short-lived requests, and next to no cycles.
        gc.set_threshold(10_000)
        gc.enable()


def show_error(error: CrawlkitError, spider_arguments: dict[str, str]) -> None:
    from crawlkit.spider.logs import print_stderr
    from crawlkit.spider.tracebacks import user_traceback
    from crawlkit.text.redaction import escape_controls
    from crawlkit.text.secrets import make_redactor

    text = f"error: {error}"
    if isinstance(error, SpiderError) and error.__cause__:
        text = f"{user_traceback(error.__cause__)}\n{text}"
    print_stderr(escape_controls(make_redactor(spider_arguments)(text), multiline=True))
