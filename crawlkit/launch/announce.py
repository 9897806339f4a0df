"""Tells the user which run a process starts or resumes."""

from collections.abc import Sequence

from structlog.typing import FilteringBoundLogger

from crawlkit.launch.waiting_hosts import WaitingHost
from crawlkit.model.rows import JobState
from crawlkit.model.settings import Settings
from crawlkit.spider.stats import Stats
from crawlkit.text.formatting import format_duration, plural


def announce_start(log: FilteringBoundLogger, job: JobState) -> None:
    carried = f", with {plural(job.pending, 'request')} carried over" if job.pending else ""
    log.info(f"Starting run {job.run} of {job.invocation.name}{carried}")


def announce_stale(log: FilteringBoundLogger, job: JobState, now: float) -> None:
    age = format_duration(now - job.started_at)
    log.info(f"Run {job.run} began {age} ago, which is past fresh_after, so it is abandoned")


def announce_resume(log: FilteringBoundLogger, before: JobState, job: JobState, now: float) -> None:
    """`before` and `job` are the job's state before and after this process joined the run."""
    stats = Stats.of(job)
    # `opened_at` moves only if no other worker was crawling.
    verb = "Resuming" if job.opened_at > max(before.opened_at, job.started_at) else "Joining"
    age = format_duration(max(now - job.started_at, 0.0))
    items = stats.items_scraped + job.announced  # As the progress line counts them.
    log.info(
        f"{verb} run {job.run} of {job.invocation.name}: {plural(stats.pages_count, 'page')} done,"
        f" {plural(items, 'item')}, {plural(stats.pending, 'request')} pending."
        f" It began {age} ago"
    )


def announce_finished(
    log: FilteringBoundLogger, job: JobState, settings: Settings, now: float
) -> None:
    """Say that a worker has come too late to crawl. It is a warning, so that cron shows it."""
    age = format_duration(max(now - job.finished_at, 0.0))
    log.warning(
        f"Run {job.run} of {job.invocation.name} finished {age} ago, so this worker only fills its"
        f" outputs. The next run begins {format_duration(settings.join_window)} after the end"
        " (join_window), or now with --fresh"
    )


def warn_of_pauses(log: FilteringBoundLogger, hosts: Sequence[WaitingHost]) -> None:
    """Say why a run may seem to hang: an earlier process was told to wait."""
    for host in hosts:
        log.warning(f"{host.host} {host.reason}, so its requests wait")


def warn_if_edited(log: FilteringBoundLogger, before: JobState, job: JobState) -> None:
    if before.run == job.run and before.invocation.source != job.invocation.source:
        log.warning(
            "The spider's file has changed since the run paused. Pages that are done keep their"
            " items; use --fresh to start the run again."
        )
