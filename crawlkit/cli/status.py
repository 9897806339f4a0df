"""`crawlkit status`."""

from argparse import Namespace

from crawlkit.cli.viewing import View, view
from crawlkit.views.status import read_status


def main(options: Namespace) -> int:
    view(options, _show)
    return 0


async def _show(view: View) -> None:
    status = await read_status(view.store)
    if view.options.json:
        view.screen.print_json(status.fields())
        return
    view.screen.print(status.lines())
    if status.phase in ("paused", "interrupted"):
        view.tell("To continue, run the spider again, without --fresh.")
    if status.job.counts.get("failed") or status.earlier_failures:
        view.tell(f"To list the failures: {view.command('failed')}")
