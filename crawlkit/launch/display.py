"""The lines of progress at the foot of a terminal. Messages scroll by above them."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

if TYPE_CHECKING:
    from crawlkit.launch.progress import ProgressSnapshot

_GAP = "   "


@contextmanager
def live_display() -> Iterator[Callable[["ProgressSnapshot"], None]]:
    # Soft wrapping leaves a message's long URL in one piece, to be clicked or copied.
    console = Console(file=sys.stderr, soft_wrap=True, markup=False, emoji=False, highlight=False)
    own_stdout = sys.stdout is sys.__stdout__ and sys.stdout is not None and sys.stdout.isatty()
    with Live(
        console=console, auto_refresh=False, transient=True, redirect_stdout=own_stdout
    ) as live:
        console.show_cursor()  # After kill -9 nobody could bring it back.
        yield lambda glance: live.update(_drawn(glance, console.width), refresh=True)


def _drawn(glance: "ProgressSnapshot", width: int) -> Group:
    lines = [Text()]
    for number, unit, style in glance.figures:
        figure = Text.assemble((number, style), f" {unit}")
        if len(lines[-1]) + len(_GAP) + len(figure) >= width:
            lines.append(Text())
        lines[-1] += Text(_GAP if lines[-1] else "") + figure
    for host, why in glance.waiting:
        line = Text.assemble((host, "yellow"), f" {why}")
        lines += [line] if line.cell_len < width else [line[: len(host)], Text(f"  {why}")]
    if glance.more_waiting:
        lines.append(Text("More hosts are waiting: see crawlkit status.", "dim"))
    for line in lines:
        line.truncate(width - 1, overflow="ellipsis")
    # The cursor rests on a line of its own, where "^C" or the shell's "Killed" can go.
    return Group(*lines, Text())
