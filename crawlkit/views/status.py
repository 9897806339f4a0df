"""The job as it is now. It costs the same however large the job is."""

from collections.abc import Iterator

import attrs

from crawlkit.model import schema
from crawlkit.model.rows import JobState
from crawlkit.rules.runs import PauseReason
from crawlkit.rules.scope import SEEN
from crawlkit.spider.stats import Stats
from crawlkit.store.interfaces import JobReader, Worker
from crawlkit.text.formatting import format_bytes, format_duration, plural
from crawlkit.views.hosts import Waiting, waiting_hosts
from crawlkit.views.printer import iso_time, local_time, ranked
from crawlkit.views.runs import state_of

_HOSTS_SHOWN = 10
_FAILURES_COUNTED = 1000


@attrs.frozen
class Status:
    location: str
    size: int
    job: JobState
    workers: list[Worker]
    waiting: list[Waiting]
    earlier_failures: int  # Up to `_FAILURES_COUNTED`.

    @property
    def phase(self) -> str:
        job = self.job
        if job.finished:
            return "finished"
        if self.workers:
            return "running"
        return "paused" if job.paused else "interrupted" if job.run else "new"

    def fields(self) -> dict[str, object]:
        job = self.job
        return {
            "name": job.invocation.name,
            "job": self.location,
            "state": self.phase,
            "paused_by": job.paused if self.phase == "paused" else None,
            "completed": job.finished,
            "incremental": job.incremental,
            "started_at": iso_time(job.started_at) if job.run else None,
            "last_event_at": iso_time(job.at) if job.run else None,
            **Stats.of(job).to_dict(),
            "earlier_failures": self.earlier_failures,
            "events": job.seq,
            "size": self.size,
            "workers": [{"id": w.id, "rate": round(w.rate, 2)} for w in self.workers],
            "waiting_hosts": [attrs.asdict(wait) for wait in self.waiting],
        }

    def lines(self) -> Iterator[str]:
        if self.phase == "new":
            yield f"The job {self.location} has not run yet."
            return
        yield f"Run {self.job.run} of {self.job.invocation.name} {self._verb()}."
        rows = {name: texts for name, texts in self._rows().items() if any(texts)}
        width = max(map(len, rows))
        for name, texts in rows.items():
            for n, text in enumerate(texts):
                yield f"  {'' if n else name:{width}}  {text}"

    def _verb(self) -> str:
        job = self.job
        cause = {
            PauseReason.OUTAGE: "an outage",
            PauseReason.SIGNAL: "a signal",
            PauseReason.ERROR: "an error",
        }
        by = next((text for pause, text in cause.items() if pause == job.paused), job.paused)
        return {
            "finished": f"finished at {local_time(job.at)}",
            "running": "is running",
            "paused": f"was paused by {by} at {local_time(job.at)}",
            "interrupted": f"was interrupted after {local_time(job.at)}, and nothing is lost",
        }[self.phase]

    def _rows(self) -> dict[str, list[str]]:
        job, stats = self.job, Stats.of(self.job)
        pages = {
            "unchanged": stats.unchanged_pages_count,
            "missing": stats.missing_count,
            "failed": stats.failed_requests_count,
            "skipped": stats.skipped_requests_count,
        }
        items, changed = stats.items_scraped, stats.items_updated
        hosts = f" on {plural(job.busy_hosts, 'host')}" if job.pending else ""
        unread = "" if job.seeded else ", and start requests not yet read"
        more = "+" if self.earlier_failures == _FAILURES_COUNTED else ""
        waiting = [
            f"{wait.host} is {wait.state} {wait.why} ({wait.pending:,} pending)"
            for wait in self.waiting[:_HOSTS_SHOWN]
        ]
        return {
            "started": [f"{local_time(job.started_at)} ({format_duration(job.elapsed)} of work)"],
            "pages": [", ".join(filter(None, [f"{stats.pages_count:,} done", ranked(pages)]))],
            "pending": [f"{job.pending:,}{hosts}{unread}"],
            "items": [
                f"{items - changed:,} new, {changed:,} changed" if job.incremental else f"{items:,}"
            ],
            "requests dropped": [ranked({**stats.dropped_requests, SEEN: 0})],
            "items dropped": [ranked(stats.dropped_items)],
            "earlier failures": [f"{self.earlier_failures:,}{more}" * bool(self.earlier_failures)],
            "workers": [f"{w.id}, {w.rate:,.1f} pages a second" for w in self.workers],
            "waiting": waiting + ["and more"] * (len(self.waiting) > _HOSTS_SHOWN),
            "job": [f"{self.location} ({format_bytes(self.size)}, {plural(job.seq, 'event')})"],
        }


async def read_status(store: JobReader) -> Status:
    # In this order, a crawl that ends meanwhile is not taken for one that was killed.
    workers = await store.workers()
    await store.refresh()
    job, now = await state_of(store), store.now()
    waiting = await store.read(lambda tables: waiting_hosts(tables, now))
    earlier = 0
    if job.incremental:
        rows = await store.read(lambda tables: tables.scan(schema.FAILED, limit=_FAILURES_COUNTED))
        earlier = sum(failure.run < job.run for _, failure in rows)
    return Status(store.location, await store.size(), job, workers, waiting, earlier)
