"""The job as it is now. Reading this costs the same however large the job is."""

from collections.abc import Iterator, Sequence
from typing import Literal

import attrs

from crawlkit.launch.summary import (
    LabelledRows,
    item_counts,
    page_counts,
    pause_cause,
    result_rows,
    run_fields,
    verdict_lines,
)
from crawlkit.launch.waiting_hosts import WaitingHost, waiting_hosts
from crawlkit.model import schema
from crawlkit.model.rows import JobState
from crawlkit.spider.stats import Stats
from crawlkit.store.interfaces import JobReader, Worker
from crawlkit.store.opening import JobLocation
from crawlkit.store.reading import state_of
from crawlkit.supervision.activity import activity_folder, long_callbacks
from crawlkit.text.formatting import (
    format_bytes,
    format_duration,
    iso_time,
    labelled_rows,
    local_time,
    plural,
)

Phase = Literal["new", "running", "paused", "interrupted", "finished"]

# The columns of `status --all`, with their alignment.
TABLE_COLUMNS = {
    "SPIDER": "<",
    "RUN": ">",
    "STATE": "<",
    "PAGES": ">",
    "ITEMS": ">",
    "PENDING": ">",
    "FAILED": ">",
    "LAST ACCEPTED": "<",
    "JOB": "<",
}

_HOSTS_SHOWN = 10
_CALLBACKS_SHOWN = 5
_LONG_CALLBACK_SECONDS = 2
_FAILURES_COUNTED = 1000


@attrs.frozen
class JobStatus:
    """What `crawlkit status` shows."""

    location: str
    size: int
    job: JobState
    workers: list[Worker]
    waiting: list[WaitingHost]
    earlier_failures: int  # Those of an incremental job's earlier runs, up to `_FAILURES_COUNTED`.
    long_callbacks: Sequence[tuple[str, float]] = ()  # Each page's URL, and the seconds so far.

    @property
    def phase(self) -> Phase:
        if self.job.finished:
            return "finished"
        if self.workers:
            return "running"
        if self.job.paused:
            return "paused"
        return "interrupted" if self.job.run else "new"

    def fields(self) -> dict[str, object]:
        job = self.job
        return {
            "name": job.invocation.name,
            "job": self.location,
            "state": self.phase,
            "paused_by": job.paused if self.phase == "paused" else None,
            "incremental": job.incremental,
            "started_at": iso_time(job.started_at) if job.run else None,
            "last_event_at": iso_time(job.at) if job.run else None,
            **run_fields(job),
            "last_accepted_run": job.accepted_run or None,
            "last_accepted_at": iso_time(job.accepted_at) if job.accepted_run else None,
            "earlier_failures": self.earlier_failures,
            "events": job.seq,
            "size": self.size,
            "workers": [{"id": each.id, "rate": round(each.rate, 2)} for each in self.workers],
            "waiting_hosts": [attrs.asdict(wait) for wait in self.waiting],
            "long_callbacks": [
                {"url": url, "seconds": round(seconds, 1)} for url, seconds in self.long_callbacks
            ],
        }

    def table_row(self) -> list[str]:
        """Give the cells under `TABLE_COLUMNS`."""
        job, stats = self.job, Stats.of(self.job)
        counts = (stats.pages_count, stats.items_scraped, job.pending, stats.failed_requests_count)
        return [
            job.invocation.name,
            str(job.run),
            "held" if job.finished and job.is_held else self.phase,
            *(f"{count:,}" for count in counts),
            local_time(job.accepted_at) if job.accepted_run else "never",
            self.location,
        ]

    def lines(self) -> Iterator[str]:
        job = self.job
        if self.phase == "new":
            yield f"The job {self.location} has not run yet."
            return
        yield f"Run {job.run} of {job.invocation.name} {self._phase_in_words()}."
        yield from labelled_rows(self._rows())
        if job.finished and job.verdict:
            yield from verdict_lines(job.verdict)

    def _phase_in_words(self) -> str:
        time = local_time(self.job.at)
        match self.phase:
            case "finished":
                return f"finished at {time}" + (", and is held" if self.job.is_held else "")
            case "paused":
                return f"was paused by {pause_cause(self.job.paused)} at {time}"
            case "interrupted":
                return f"was interrupted after {time}, and nothing is lost"
        return "is running"

    def _rows(self) -> LabelledRows:
        job = self.job
        pending = f"{job.pending:,}"
        if job.pending:
            pending += f" on {plural(job.busy_hosts, 'host')}"
        if not job.seeded:
            pending += ", and start requests not yet read"
        rows: LabelledRows = {
            "started": [f"{local_time(job.started_at)} ({format_duration(job.elapsed)} of work)"],
            "pages": [page_counts(job, with_pending=False)],
            "pending": [pending],
            "items": [item_counts(job)],
            **result_rows(job),
        }
        if self.earlier_failures:
            more = "+" if self.earlier_failures == _FAILURES_COUNTED else ""
            rows["earlier failures"] = [f"{self.earlier_failures:,}{more}"]
        if job.accepted_run and not job.is_accepted:
            rows["last accepted"] = [f"run {job.accepted_run}, at {local_time(job.accepted_at)}"]
        rows["workers"] = [f"{each.id}, {each.rate:,.1f} pages a second" for each in self.workers]
        rows["waiting"] = self._waiting_lines()
        rows["long callbacks"] = [
            f"{url} has been in its callback for {format_duration(seconds)}"
            for url, seconds in self.long_callbacks[:_CALLBACKS_SHOWN]
        ]
        rows["job"] = [f"{self.location} ({format_bytes(self.size)}, {plural(job.seq, 'event')})"]
        return rows

    def _waiting_lines(self) -> list[str]:
        shown = self.waiting[:_HOSTS_SHOWN]
        lines = [f"{wait.host} {wait.reason} ({wait.pending:,} pending)" for wait in shown]
        return lines if shown == self.waiting else [*lines, "and more"]


async def read_status(store: JobReader, location: JobLocation | None = None) -> JobStatus:
    """Read a job's status. With its `location`, this machine's long callbacks are found too."""
    # Ask for the workers first. Otherwise a crawl that ends in between would seem to have died.
    workers = await store.workers()
    await store.refresh()
    job, now = await state_of(store), store.now()
    waiting = await store.read(lambda tables: waiting_hosts(tables, now))
    earlier_failures = 0
    if job.incremental:
        rows = await store.read(lambda tables: tables.scan(schema.FAILED, limit=_FAILURES_COUNTED))
        earlier_failures = len([failure for _, failure in rows if failure.run < job.run])
    folder = (
        activity_folder(location.location, job.invocation.name) if location and workers else None
    )
    return JobStatus(
        location=store.location,
        size=await store.size(),
        job=job,
        workers=workers,
        waiting=waiting,
        earlier_failures=earlier_failures,
        long_callbacks=long_callbacks(folder, _LONG_CALLBACK_SECONDS) if folder else (),
    )
