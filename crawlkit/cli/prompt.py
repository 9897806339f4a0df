"""The Python prompt of `crawlkit shell`, which runs piped input as if it had been typed."""

import ast
import code
import sys
from contextlib import suppress
from typing import Any

from crawlkit.model.errors import CrawlkitError
from crawlkit.spider.logs import print_stderr
from crawlkit.spider.tracebacks import user_traceback
from crawlkit.text.redaction import escape_controls, redact

_INPUT = "<input>"


def run_prompt(names: dict[str, Any], banner: str) -> int:
    """Run the prompt, or the code that is piped in, and return the exit code."""
    if sys.stdin is None or not sys.stdin.isatty():
        return _run_piped(names, sys.stdin.buffer.read() if sys.stdin else b"")
    with suppress(ImportError):
        import readline
        import rlcompleter

        readline.set_completer(rlcompleter.Completer(names).complete)
        is_libedit = "libedit" in (readline.__doc__ or "")
        readline.parse_and_bind("bind ^I rl_complete" if is_libedit else "tab: complete")
    _Console(names).interact(banner, exitmsg="")
    return 0


class _Console(code.InteractiveConsole):
    """A console whose tracebacks show only the user's frames, without secrets."""

    def showtraceback(self) -> None:
        error = sys.exception()
        if error:
            _show(error)


def _run_piped(names: dict[str, Any], source: bytes) -> int:
    """Run statements until the first error. Unlike typed input, a block needs no blank line."""
    try:
        for statement in ast.parse(source, _INPUT).body:
            exec(compile(ast.Interactive([statement]), _INPUT, "single"), names)
    except BrokenPipeError:
        raise
    except Exception as error:
        _show(error)
        return 1
    return 0


def _show(error: BaseException) -> None:
    if isinstance(error, CrawlkitError):
        text = f"error: {error}"
    else:
        frames = error.__traceback__  # The first is the prompt's own.
        text = user_traceback(error.with_traceback(frames.tb_next if frames else None))
    sys.stdout.flush()
    print_stderr(escape_controls(redact(text), multiline=True))
