"""Which stored pages a job keeps between compactions.

A body's key begins with its group: the run that stored it, or CROSS_RUN in an incremental job.
"""

from collections.abc import Collection, Iterator

from crawlkit.model.pages import CROSS_RUN, run_prefix
from crawlkit.model.rows import JobState
from crawlkit.rules.runs import runs_with_pages
from crawlkit.store.interfaces import JobWriter


def page_groups(state: JobState) -> set[int]:
    """Return the groups that a job keeps: the last two runs' and the last accepted run's."""
    return {CROSS_RUN, *runs_with_pages(state)}


async def forget_old_pages(store: JobWriter) -> None:
    """Delete the bodies of the runs that `page_groups` leaves out."""
    state = await store.read(lambda tables: tables.state)
    # A job that has turned incremental still revalidates against its plain runs' pages.
    if not state.incremental:
        await store.delete_pages(keep=page_groups(state))


def key_ranges_between(groups: Collection[int]) -> Iterator[tuple[bytes, bytes]]:
    """Yield the ranges of keys, `start <= key < end`, of the groups in the gaps between these."""
    start = CROSS_RUN
    for group in sorted(groups):
        if start < group:
            yield run_prefix(start), run_prefix(group)
        start = group + 1
