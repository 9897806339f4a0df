"""The requests that have failed, and have not been tried again since."""

from collections.abc import AsyncGenerator, Iterator
from functools import partial

from crawlkit.model import schema
from crawlkit.model.rows import Failure
from crawlkit.rules.admission import MAX_FAILED_RUNS
from crawlkit.rules.tables import Tables
from crawlkit.store.interfaces import JobReader
from crawlkit.views.printer import iso_time, local_time

_BATCH = 256


async def failures(store: JobReader) -> AsyncGenerator[Failure]:
    start = b""
    while rows := await store.read(partial(_batch, start)):
        for _, failure in rows:
            yield failure
        start = rows[-1][0] + b"\0"


def _batch(start: bytes, tables: Tables) -> list[tuple[bytes, Failure]]:
    return tables.scan(schema.FAILED, start=start, limit=_BATCH)


def failure_fields(failure: Failure) -> dict[str, object]:
    queued = failure.queued
    return {
        "url": queued.spec.url,
        "method": queued.spec.method,
        "status": failure.status or None,
        "cause": failure.cause,
        "redirected_to": queued.redirect_target.url if queued.redirect_target else None,
        "callback": queued.spec.callback,
        "sid": queued.spec.sid or None,
        "referer": queued.spec.referer or None,
        "time": iso_time(failure.at),
        "run": failure.run,
        "failed_runs": failure.runs,
        "waits_for_retry": failure.runs >= MAX_FAILED_RUNS,
        "traceback": failure.traceback or None,
    }


def failure_lines(failure: Failure) -> Iterator[str]:
    queued = failure.queued
    yield (
        queued.spec.url
        if queued.spec.method == "GET"
        else f"{queued.spec.method} {queued.spec.url}"
    )
    if queued.redirect_target:
        yield f"  redirected to {queued.redirect_target.url}"
    runs = f", failed in {failure.runs} runs" if failure.runs > 1 else ""
    waits = ", waits for retry" if failure.runs >= MAX_FAILED_RUNS else ""
    yield f"  {failure.cause}  (run {failure.run}, {local_time(failure.at)}{runs}{waits})"
