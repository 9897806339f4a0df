"""Keeps a crawl's figures in a Prometheus text file, as node_exporter's collector reads it."""

import os
from functools import partial
from pathlib import Path

import trio

from crawlkit.extras import require
from crawlkit.launch.config import RunningCrawl
from crawlkit.launch.waiting_hosts import waiting_hosts
from crawlkit.model.errors import StorageError, UsageError
from crawlkit.rules.tables import Tables
from crawlkit.spider.definition import job_arguments, name_of
from crawlkit.spider.stats import Stats
from crawlkit.store.opening import arguments_tag
from crawlkit.text.redaction import escape_controls, redact

_INTERVAL_SECONDS = 2
_LAST_WRITE_SECONDS = 5
_PREFIX = "crawlkit_"


class MetricsFile:
    """The file that `--metrics` names. A path that cannot be used is refused at once."""

    def __init__(self, path: str) -> None:
        require("prometheus_client", extra="metrics", purpose="--metrics")
        import prometheus_client

        self._prometheus = prometheus_client
        self._path = os.path.expanduser(path)
        self._has_warned = False
        _check_target(Path(self._path))

    async def keep_current(self, crawl: RunningCrawl) -> None:
        """Rewrite the file every few seconds, and once more when the crawl stops."""
        try:
            while True:
                await self._write(crawl, running=True)
                await trio.sleep(_INTERVAL_SECONDS)
        except trio.Cancelled:
            with trio.move_on_after(_LAST_WRITE_SECONDS, shield=True):
                await self._write(crawl, running=False)
            raise

    async def _write(self, crawl: RunningCrawl, *, running: bool) -> None:
        labels = _labels(crawl)
        gauges = await crawl.store.read(partial(_gauges, crawl, running=running))
        registry = self._prometheus.CollectorRegistry()
        for name, (value, meaning) in gauges.items():
            gauge = self._prometheus.Gauge(_PREFIX + name, meaning, labels, registry=registry)
            gauge.labels(**labels).set(value)
        try:
            # This renames a finished file into place, so a reader never sees half of one.
            self._prometheus.write_to_textfile(self._path, registry)
        except OSError as error:
            # The crawl matters more than its metrics, so it goes on.
            if not self._has_warned:
                crawl.log.warning(f"Cannot write {self._path}: {error.strerror}")
            self._has_warned = True


def _check_target(path: Path) -> None:
    """Refuse a folder that cannot be written, and a file that would be lost if it were replaced."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if not os.access(path.parent, os.W_OK):
            raise StorageError(f"--metrics needs permission to write to the folder of {path}.")
        if path.exists() and not _holds_metrics(path):
            raise UsageError(f"{path} is not a metrics file, so it is left alone. Name another.")
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror}. Name another file.") from None


def _holds_metrics(path: Path) -> bool:
    if not path.is_file():
        return False
    opening = f"# HELP {_PREFIX}".encode()
    with path.open("rb") as file:
        return file.read(len(opening)) in (opening, b"")


def _labels(crawl: RunningCrawl) -> dict[str, str]:
    store = crawl.store
    # Not named `job`, which is Prometheus's own label.
    location = str(store.local_folder or redact(store.location))
    labels = {"spider": name_of(crawl.spider), "location": escape_controls(location)}
    if arguments := job_arguments(crawl.spider):
        # One Redis database has a job for each set of arguments. Their values may be secret.
        labels["arguments"] = arguments_tag(arguments)
    return labels


def _gauges(crawl: RunningCrawl, tables: Tables, *, running: bool) -> dict[str, tuple[float, str]]:
    """Give each metric's value and meaning. All are gauges, since each run counts from zero."""
    state, stats, now = tables.state, Stats.of(tables.state), crawl.store.now()
    waiting, failing = len(waiting_hosts(tables, now)), len(crawl.failing_outputs)
    return {
        "run": (state.run, "The number of the current run."),
        "running": (running, "1 while a process is crawling, and 0 after an orderly stop."),
        "run_finished": (state.finished, "1 if the current run has finished."),
        "run_held": (state.is_held, "1 if the current run is held."),
        "pending_requests": (stats.pending, "Requests in the frontier."),
        "pages": (stats.pages_count, "Pages done in this run."),
        "items": (stats.items_scraped, "Items published in this run."),
        "failed_requests": (stats.failed_requests_count, "Requests that have failed in this run."),
        "doubtful_pages": (state.counts.get("doubtful", 0), "Pages that are not believed yet."),
        "waiting_hosts": (waiting, "Hosts that are down, paused, retried or slowed by robots.txt."),
        "failing_outputs": (failing, "Outputs and plugins that are away, stopped or refuse items."),
        "last_accepted_timestamp_seconds": (state.accepted_at, "When a run was last accepted."),
        "updated_timestamp_seconds": (now, "When this file was written."),
    }
