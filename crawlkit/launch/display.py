"""Draws the lines of progress at the foot of a terminal. Messages scroll by above them."""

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
    """Give a function that draws a snapshot in place of the last. The end removes the display."""
    # Soft wrapping leaves a message's long URL in one piece, to be clicked or copied.
    console = Console(file=sys.stderr, soft_wrap=True, markup=False, emoji=False, highlight=False)
    # What a spider prints to the same terminal must scroll by above the display too.
    shares_terminal = (
        sys.stdout is sys.__stdout__ and sys.stdout is not None and sys.stdout.isatty()
    )
    with Live(
        console=console, auto_refresh=False, transient=True, redirect_stdout=shares_terminal
    ) as live:
        console.show_cursor()  # rich hides it, and after kill -9 it would stay hidden.
        yield lambda snapshot: live.update(_lay_out(snapshot, console.width), refresh=True)


def _lay_out(snapshot: "ProgressSnapshot", width: int) -> Group:
    """Arrange a snapshot in lines that fit the terminal, since a wrapped line is not erased."""
    lines: list[Text] = []
    for number, unit, style in snapshot.figures:
        figure = Text.assemble((number, style), f" {unit}")
        if lines and len(lines[-1]) + len(_GAP) + len(figure) < width:
            lines[-1] += Text(_GAP) + figure
        else:
            lines.append(figure)
    for host, reason in snapshot.waiting:
        line = Text.assemble((host, "yellow"), f" {reason}")
        if line.cell_len < width:
            lines.append(line)
        else:
            lines += [Text(host, "yellow"), Text(f"  {reason}")]
    if snapshot.more_waiting:
        lines.append(Text("More hosts are waiting: see crawlkit status.", "dim"))
    for line in lines:
        line.truncate(width - 1, overflow="ellipsis")
    # The cursor rests on a line of its own, where "^C" or the shell's "Killed" can go.
    return Group(*lines, Text())
