"""Builds the report's page: its head, its totals, and its sections from the top down."""

import time
from collections.abc import Iterator
from importlib.resources import files
from xml.etree.ElementTree import Element

from crawlkit.launch.summary import change_fields
from crawlkit.model.rows import JobState
from crawlkit.report import sections
from crawlkit.report.figures import Figures
from crawlkit.report.markup import Child, document, el, note
from crawlkit.spider.stats import Stats
from crawlkit.text.formatting import format_bytes, format_duration, local_time, plural
from crawlkit.version import VERSION
from crawlkit.views.printer import SafePrinter

# A second line of defence: whatever got into the page, it could neither run nor fetch anything.
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"
_TEXT_LENGTH = 200


def render(figures: Figures, printer: SafePrinter) -> bytes:
    """Write the whole report as one HTML document."""

    def safe(text: str) -> str:
        return printer.text(text, _TEXT_LENGTH)

    stats = Stats.of(JobState(counts=figures.span.run.counts))
    title = f"{safe(figures.job.invocation.name)}, run {figures.span.number}"
    head = el(
        "head",
        el("meta", charset="utf-8"),
        el("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        el("meta", name="viewport", content="width=device-width, initial-scale=1"),
        el("title", title),
        el("style", files(__package__).joinpath("style.css").read_text("utf-8")),
    )
    main = el(
        "main",
        el("header", el("h1", title), _badge(figures, stats), note(_period(figures))),
        el("dl.totals", *_totals(figures, stats)),
        _section("verdict", "Verdict", *sections.verdict(figures, safe)),
        _section("trend", "Recent runs", *sections.trend(figures)),
        _section("timeline", "Pages over time", *sections.timeline(figures, stats, safe)),
        _section("fields", "Fields", *sections.fields(figures, safe)),
        _section("failures", "Failures by cause", sections.failures(figures, stats, safe)),
        el(
            "div.pair",
            _section("statuses", "Statuses", sections.statuses(figures, stats, safe)),
            _section("dropped", "Dropped", sections.dropped(stats, safe)),
        ),
        _section("hosts", "Hosts", sections.hosts(figures, safe)),
        el("footer.note", f"Written by crawlkit {VERSION}. Times are in {time.strftime('%Z')}."),
    )
    return document(el("html", head, el("body", main), lang="en"))


def _section(name: str, title: str, *children: Child) -> Element | None:
    return el("section", el("h2", title), *children, id=name) if children else None


def _badge(figures: Figures, stats: Stats) -> Element:
    """Sum up how the run ended, in a few words."""
    run = figures.span.run
    is_latest = figures.span.number == figures.job.run
    if is_latest and not figures.job.finished:
        return el("span.badge.warn", "Running" if figures.running else "Not finished")
    if not is_latest and not run.finished_at:
        return el("span.badge.warn", "Abandoned")
    failed = stats.failed_requests_count
    if run.verdict and not run.verdict.accepted and (run.counts.get("pages") or run.baseline_run):
        return el("span.badge.bad", f"Held, with {plural(failed, 'failure')}" if failed else "Held")
    if failed:
        return el("span.badge.bad", f"Finished with {plural(failed, 'failure')}")
    if not stats.clean:
        return el("span.badge.bad", "Finished with no page crawled")
    return el("span.badge.good", "Finished and accepted" if run.accepted_at else "Finished")


def _period(figures: Figures) -> str:
    run = figures.span.run
    end = max(figures.timeline.last_at, run.finished_at, run.started_at)
    opening = "An incremental run, from" if run.incremental else "From"
    return f"{opening} {local_time(run.started_at)} to {local_time(end)}"


def _totals(figures: Figures, stats: Stats) -> Iterator[Element]:
    """Give the headline numbers, each with the earlier run's where there is one."""
    run, previous = figures.span.run, figures.previous
    for name in ("pages", "items", "failed", "missing"):
        earlier = None
        if previous:
            earlier = f"{previous.run.counts.get(name, 0):,} in run {previous.number}"
        yield _total(name.capitalize(), f"{run.counts.get(name, 0):,}", earlier)
    if run.counts.get("doubtful"):
        yield _total("Doubtful", f"{run.counts['doubtful']:,}")
    if figures.span.number == figures.job.run and figures.job.pending:
        yield _total("Pending", f"{figures.job.pending:,}")
    yield _total("Size of pages", format_bytes(stats.response_bytes))
    yield _total("Working time", format_duration(figures.timeline.seconds))
    if run.accepted_at and run.baseline_run and figures.job.invocation.item_key:
        for name, count in change_fields(run.changes).items():
            yield _total(name.capitalize(), f"{count:,}", f"since run {run.baseline_run}")


def _total(label: str, value: str, remark: str | None = None) -> Element:
    return el("div", el("dt", label), el("dd", value), el("dd.note", remark) if remark else None)
