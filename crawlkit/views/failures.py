"""The requests that have failed, and have not been tried again since."""

from collections.abc import AsyncGenerator, Iterator
from functools import partial

from crawlkit.core import tables
from crawlkit.core.admission import MAX_FAILED_RUNS
from crawlkit.core.ledger import Ledger
from crawlkit.core.records import Failure
from crawlkit.job.store import Store
from crawlkit.views.screen import iso_time, local_time

_BATCH = 256


async def failures(store: Store) -> AsyncGenerator[Failure]:
    start = b""
    while rows := await store.read(partial(_batch, start)):
        for _, failure in rows:
            yield failure
        start = rows[-1][0] + b"\0"


def _batch(start: bytes, ledger: Ledger) -> list[tuple[bytes, Failure]]:
    return ledger.scan(tables.FAILED, start=start, limit=_BATCH)


def failure_fields(failure: Failure) -> dict[str, object]:
    task = failure.task
    return {
        "url": task.ask.url,
        "method": task.ask.method,
        "status": failure.status or None,
        "cause": failure.cause,
        "redirected_to": task.hop.url if task.hop else None,
        "callback": task.ask.callback,
        "sid": task.ask.sid or None,
        "referer": task.ask.referer or None,
        "time": iso_time(failure.at),
        "run": failure.run,
        "failed_runs": failure.runs,
        "waits_for_retry": failure.runs >= MAX_FAILED_RUNS,
        "traceback": failure.traceback or None,
    }


def failure_lines(failure: Failure) -> Iterator[str]:
    task = failure.task
    yield task.ask.url if task.ask.method == "GET" else f"{task.ask.method} {task.ask.url}"
    if task.hop:
        yield f"  redirected to {task.hop.url}"
    runs = f", failed in {failure.runs} runs" if failure.runs > 1 else ""
    waits = ", waits for retry" if failure.runs >= MAX_FAILED_RUNS else ""
    yield f"  {failure.cause}  (run {failure.run}, {local_time(failure.at)}{runs}{waits})"
