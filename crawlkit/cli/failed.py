"""`crawlkit failed`."""

from argparse import Namespace

from crawlkit.cli.viewing import View, view
from crawlkit.text.formatting import plural
from crawlkit.views.failures import failure_fields, failure_lines, failures

_MOST_TRACEBACKS = 20


def main(options: Namespace) -> int:
    view(options, _show)
    return 0


async def _show(view: View) -> None:
    count, screen = 0, view.screen
    # One bug fails many pages, and its traceback is worth reading once.
    shown: set[str] = set()
    async for failure in failures(view.store):
        count += 1
        if view.options.json:
            screen.print_json(failure_fields(failure))
            continue
        screen.print(failure_lines(failure))
        if failure.traceback and failure.traceback not in shown and len(shown) < _MOST_TRACEBACKS:
            shown.add(failure.traceback)
            screen.print(f"    {line}" for line in screen.lines_of(failure.traceback))
    if view.options.json:
        return
    if count:
        view.tell(f"{plural(count, 'request')} failed. To retry: {view.command('retry')}")
    else:
        view.tell("No request has failed.")
