"""The requests that have failed and the pages that are doubtful, as `failed` lists them."""

from collections.abc import AsyncGenerator, Iterator

from crawlkit.model import schema
from crawlkit.model.rows import Failure
from crawlkit.model.verdicts import RUNS_TO_BELIEVE, Doubt
from crawlkit.rules.audit.doubts import can_be_reopened
from crawlkit.rules.fetching.admission import MAX_FAILED_RUNS
from crawlkit.store.interfaces import JobReader
from crawlkit.store.reading import rows_of
from crawlkit.text.formatting import iso_time, local_time


def failures(store: JobReader) -> AsyncGenerator[Failure]:
    """Give the requests that have failed, and have not been tried again since."""
    return rows_of(store, schema.FAILED)


def doubts(store: JobReader) -> AsyncGenerator[Doubt]:
    """Give the doubtful and believed pages, less those that are pending or of a replaced run."""
    return rows_of(store, schema.DOUBTS, can_be_reopened)


def failure_fields(failure: Failure) -> dict[str, object]:
    return {
        **_result_fields(failure),
        "failed_runs": failure.runs,
        "waits_for_retry": failure.runs >= MAX_FAILED_RUNS,
        "traceback": failure.traceback or None,
    }


def doubt_fields(doubt: Doubt) -> dict[str, object]:
    return {
        **_result_fields(doubt),
        "accepted_runs": doubt.accepted_runs,
        "believed": doubt.believed,
    }


def _result_fields(result: Failure | Doubt) -> dict[str, object]:
    spec, target = result.queued.spec, result.queued.redirect_target
    return {
        "url": spec.url,
        "method": spec.method,
        "status": result.status or None,
        "cause": result.cause,
        "redirected_to": target.url if target else None,
        "callback": spec.callback,
        "sid": spec.sid or None,
        "referer": spec.referer or None,
        "time": iso_time(result.at),
        "run": result.run,
    }


def failure_lines(failure: Failure) -> Iterator[str]:
    details = [f"failed in {failure.runs} runs"] if failure.runs > 1 else []
    if failure.runs >= MAX_FAILED_RUNS:
        details.append("waits for retry")
    return _result_lines(failure, details)


def doubt_lines(doubt: Doubt) -> Iterator[str]:
    runs = f"in {doubt.accepted_runs} of {RUNS_TO_BELIEVE} accepted runs"
    return _result_lines(doubt, ["believed" if doubt.believed else runs])


def _result_lines(result: Failure | Doubt, details: list[str]) -> Iterator[str]:
    spec, target = result.queued.spec, result.queued.redirect_target
    yield spec.url if spec.method == "GET" else f"{spec.method} {spec.url}"
    if target:
        yield f"  redirected to {target.url}"
    details = [f"run {result.run}", local_time(result.at), *details]
    yield f"  {result.cause}  ({', '.join(details)})"
