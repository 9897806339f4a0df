"""Keeps a crawl's figures in a Prometheus text file, as node_exporter's collector reads it."""

import os
from pathlib import Path

import trio

from crawlkit.extras import require
from crawlkit.launch.config import RunningCrawl
from crawlkit.launch.waiting_hosts import waiting_hosts
from crawlkit.model.errors import StorageError, UsageError
from crawlkit.rules.tables import Tables
from crawlkit.spider.stats import Stats
from crawlkit.store.interfaces import JobReader
from crawlkit.store.opening import arguments_tag
from crawlkit.text.redaction import escape_controls, redact

_INTERVAL_SECONDS = 2
_LAST_WRITE_SECONDS = 5
_PREFIX = "crawlkit_"
# Every figure is a gauge, since the counts start again with each run.
_GAUGES = {
    "run": "The number of the current run.",
    "running": "1 while a process is crawling, and 0 once it has stopped in an orderly way.",
    "run_finished": "1 if the current run has finished.",
    "run_held": "1 if the current run is held.",
    "pending_requests": "Requests in the frontier.",
    "pages": "Pages done in this run.",
    "items": "Items delivered in this run.",
    "failed_requests": "Requests that have failed in this run.",
    "doubtful_pages": "Pages whose result is not believed yet.",
    "waiting_hosts": "Hosts that are down, paused, being retried or slowed by robots.txt.",
    "failing_outputs": "Outputs and plugins that are unreachable, have stopped or refuse items.",
    "last_accepted_timestamp_seconds": "When the last accepted run was accepted, or 0.",
    "updated_timestamp_seconds": "When this file was written.",
}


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
        now = crawl.store.now()
        labels, values = await crawl.store.read(
            lambda tables: (_labels(tables, crawl.store), _values(tables, now, running=running))
        )
        values["failing_outputs"] = len(crawl.failing_outputs)
        registry = self._prometheus.CollectorRegistry()
        for name, meaning in _GAUGES.items():
            gauge = self._prometheus.Gauge(_PREFIX + name, meaning, labels, registry=registry)
            gauge.labels(**labels).set(values[name])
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


def _labels(tables: Tables, store: JobReader) -> dict[str, str]:
    invocation = tables.state.invocation
    # Not named `job`, which is Prometheus's own label.
    location = str(store.local_folder or redact(store.location))
    labels = {"spider": invocation.name, "location": escape_controls(location)}
    if invocation.arguments:
        # One Redis database has a job for each set of arguments. Their values may be secret.
        labels["arguments"] = arguments_tag(invocation.arguments)
    return labels


def _values(tables: Tables, now: float, *, running: bool) -> dict[str, float]:
    state, stats = tables.state, Stats.of(tables.state)
    return {
        "run": state.run,
        "running": float(running),
        "run_finished": float(state.finished),
        "run_held": float(state.is_held),
        "pending_requests": stats.pending,
        "pages": stats.pages_count,
        "items": stats.items_scraped,
        "failed_requests": stats.failed_requests_count,
        "doubtful_pages": state.counts.get("doubtful", 0),
        "waiting_hosts": len(waiting_hosts(tables, now)),
        "last_accepted_timestamp_seconds": state.accepted_at,
        "updated_timestamp_seconds": now,
    }
