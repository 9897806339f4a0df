"""The report's sections, from the top of the page down."""

import time
from collections.abc import Iterator, Mapping
from http import HTTPStatus
from importlib.resources import files
from xml.etree.ElementTree import Element

from crawlkit.model.rows import JobState
from crawlkit.report.charts import bar, pages_over_time, short_time
from crawlkit.report.figures import MAX_FIELDS, OTHERS, Figures, busiest
from crawlkit.report.markup import Child, document, el, table
from crawlkit.report.timeline import OUTCOMES, Restart
from crawlkit.spider.stats import Stats
from crawlkit.text.formatting import format_bytes, format_duration, plural
from crawlkit.version import VERSION
from crawlkit.views.printer import SafePrinter, local_time

# A second line of defence: whatever got into the page, it could neither run nor fetch anything.
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"
_MAX_ROWS, _MAX_MARKS_LISTED, _TEXT_LENGTH = 15, 20, 200
# A fill rate that moves by this much is pointed out.
_NOTABLE = 0.1
_PHRASES = {str(status.value): status.phrase for status in HTTPStatus}
_STATUS_KINDS = {"2": "done", "3": "moved", "404": "missing", "410": "missing"}


class Page:
    def __init__(self, figures: Figures, printer: SafePrinter) -> None:
        self._figures, self._printer = figures, printer
        self._stats = Stats.of(JobState(counts=figures.span.run.counts))
        self._is_latest = figures.span.number == figures.job.run

    def render(self) -> bytes:
        figures = self._figures
        title = f"{self._text(figures.job.invocation.name)}, run {figures.span.number}"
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
            el("header", el("h1", title), self._verdict(), el("p.note", self._when())),
            self._totals(),
            _section("timeline", "Pages over time", *self._timeline()),
            _section("fields", "Fields", *self._fields()),
            _section("failures", "Failures by cause", self._failures()),
            el(
                "div.pair",
                _section("statuses", "Statuses", self._statuses()),
                _section("dropped", "Dropped", self._dropped()),
            ),
            _section("hosts", "Hosts", self._hosts()),
            el(
                "footer.note", f"Written by crawlkit {VERSION}. Times are in {time.strftime('%Z')}."
            ),
        )
        return document(el("html", head, el("body", main), lang="en"))

    def _text(self, text: str) -> str:
        return self._printer.text(text, _TEXT_LENGTH)

    def _verdict(self) -> Element:
        figures, stats = self._figures, self._stats
        if not (figures.job.finished if self._is_latest else figures.span.run.finished_at):
            words = "Running" if figures.running else "Not finished"
            return el("span.badge.warn", words if self._is_latest else "Abandoned")
        if stats.clean:
            return el("span.badge.good", "Finished")
        failed = stats.failed_requests_count
        ending = plural(failed, "failure") if failed else "no page crawled"
        return el("span.badge.bad", f"Finished with {ending}")

    def _when(self) -> str:
        run, timeline = self._figures.span.run, self._figures.timeline
        end = max(timeline.last_at, run.finished_at, run.started_at)
        kind = "An incremental run, from" if run.incremental else "From"
        return f"{kind} {local_time(run.started_at)} to {local_time(end)}"

    def _totals(self) -> Element:
        figures, stats = self._figures, self._stats
        earlier = figures.previous

        def total(label: str, value: str, name: str = "") -> Element:
            then = (
                earlier and name and f"{earlier.run.counts.get(name, 0):,} in run {earlier.number}"
            )
            return el(
                "div", el("dt", label), el("dd", value), el("dd.note", then) if then else None
            )

        pending = figures.job.pending if self._is_latest else 0
        return el(
            "dl.totals",
            total("Pages", f"{stats.pages_count:,}", "pages"),
            total("Items", f"{stats.items_scraped:,}", "items"),
            total("Failed", f"{stats.failed_requests_count:,}", "failed"),
            total("Missing", f"{stats.missing_count:,}", "missing"),
            total("Pending", f"{pending:,}") if pending else None,
            total("Size of pages", format_bytes(stats.response_bytes)),
            total("Working time", format_duration(figures.timeline.seconds)),
        )

    def _timeline(self) -> Iterator[Child]:
        timeline = self._figures.timeline
        if sum(counts["done"] for counts in timeline.bars) < self._stats.pages_count:
            yield _note(
                "Compaction has folded some of this run's events, so charts leave them out."
            )
        yield _note(f"A bar is {short_time(timeline.bar_seconds)}. Time spent stopped is left out.")
        yield el("div.chart", pages_over_time(timeline))
        yield _legend(*OUTCOMES.values(), "outage", "restart")
        marks = [(r.offset, r.at, "restart", _restart_text(r)) for r in timeline.restarts]
        for outage in timeline.outages:
            end = timeline.seconds if outage.end is None else min(outage.end, timeline.seconds)
            length = f"{format_duration(end - outage.offset)}{' so far' * (outage.end is None)}"
            text = f"{self._text(outage.host)} was {self._text(outage.cause)} ({length})"
            marks.append((outage.offset, outage.at, "outage", text))
        rows = [
            (format_duration(offset), local_time(at), el("span", el(f"i.key.{kind}"), text))
            for offset, at, kind, text in sorted(marks)[:_MAX_MARKS_LISTED]
        ]
        if rows:
            yield table({"At": "number", "Time": "time", "What happened": "text"}, rows)
        if len(marks) > len(rows):
            yield _note("There were more. crawlkit log --kind HostChanged,SpiderStarted has all.")

    def _fields(self) -> Iterator[Child]:
        now, then = self._figures.fields, self._figures.previous_fields
        then = then if then and then.items else None
        if not now.items:
            yield _note("The log has no items of this run.")
            return
        against = f", against the {then.items:,} of run {then.run}" if then else ""
        yield _note(f"The share of the {plural(now.items, 'item')} that have a value{against}.")
        columns = {"Field": "name", "Fill rate": "wide", f"Run {now.run}": "number"}
        columns |= {f"Run {then.run}": "number", "Change": "number"} if then else {}
        rows = []
        for name in {**now.filled, **(then.filled if then else {})}:
            rate = now.rate(name)
            bars = el("div", bar([("done", rate)]))
            row: list[Child] = [self._text(name), bars, _share(rate)]
            change = 0.0
            if then:
                change = rate - then.rate(name)
                bars.append(el("div.earlier", bar([("missing", then.rate(name))])))
                row += [_share(then.rate(name)), _change(change)]
            rows.append((change if change <= -_NOTABLE else 0.0, [*row, now.examples.get(name)]))
        rows.sort(key=lambda row: row[0])
        yield table({**columns, "Example": "example"}, (row for _, row in rows))
        if now.overflowed:
            yield _note(f"Only the first {MAX_FIELDS} fields are counted.")

    def _failures(self) -> Element:
        causes = [cause for cause in self._figures.causes.values() if cause.count > 0]
        if not causes:
            failed = self._stats.failed_requests_count
            return _note("Their causes are no longer in the log." if failed else "Nothing failed.")
        causes.sort(key=lambda cause: -cause.count)
        rows = [
            (
                el(
                    "div",
                    self._text(cause.text),
                    el("span.note", " and similar") if cause.varies else None,
                    el("ul.urls", *(el("li", self._text(url)) for url in cause.urls.values())),
                ),
                bar([("failed", cause.count / causes[0].count)]),
                f"{cause.count:,}",
            )
            for cause in causes
        ]
        return table({"Cause": "text", "Share": "wide", "Requests": "number"}, rows)

    def _statuses(self) -> Element:
        statuses = dict(sorted(self._stats.statuses.items()))
        rows = {
            f"{code} {_PHRASES.get(code, '')}": (
                _STATUS_KINDS.get(code) or _STATUS_KINDS.get(code[0], "failed"),
                count,
            )
            for code, count in statuses.items()
        }
        unanswered = sum(host["unanswered"] for host in self._figures.hosts.values())
        rows |= {"No answer": ("failed", unanswered)} if unanswered else {}
        return self._ranking("Status", "Answers", rows) if rows else _note("Nothing was sent.")

    def _dropped(self) -> Element:
        stats = self._stats
        counts = {f"Request: {reason}": n for reason, n in stats.dropped_requests.items()}
        counts |= {f"Item: {reason}": n for reason, n in stats.dropped_items.items()}
        ranked = sorted(counts.items(), key=lambda pair: -pair[1])
        rows = {reason: ("missing", n) for reason, n in ranked[:_MAX_ROWS]}
        if rest := sum(n for _, n in ranked[_MAX_ROWS:]):
            rows["Other reasons"] = ("missing", rest)
        return self._ranking("Reason", "Count", rows) if rows else _note("Nothing was dropped.")

    def _ranking(self, name: str, unit: str, rows: Mapping[str, tuple[str, int]]) -> Element:
        most = max(count for _, count in rows.values()) or 1
        return table(
            {name: "text", "Share": "wide", unit: "number"},
            (
                (self._text(label), bar([(kind, count / most)]), f"{count:,}")
                for label, (kind, count) in rows.items()
            ),
        )

    def _hosts(self) -> Element:
        hosts, outcomes = busiest(self._figures.hosts, _MAX_ROWS), list(OUTCOMES.values())
        if not hosts:
            return _note("The log has no requests of this run.")
        most = max(sum(counts[outcome] for outcome in outcomes) for counts in hosts.values()) or 1
        columns = {"Host": "name", "Share": "wide"}
        columns |= {name.capitalize(): "number" for name in ("requests", *outcomes, "size")}
        rows: Iterator[list[Child]] = (
            [
                "All other hosts" if name == OTHERS else self._text(name),
                bar([(outcome, counts[outcome] / most) for outcome in outcomes]),
                *(f"{counts[column]:,}" for column in ("requests", *outcomes)),
                format_bytes(counts["bytes"]),
            ]
            for name, counts in hosts.items()
        )
        return table(columns, rows)


def _section(name: str, title: str, *children: Child) -> Element:
    return el("section", el("h2", title), *children, id=name)


def _note(text: str) -> Element:
    return el("p.note", text)


def _legend(*kinds: str) -> Element:
    return el("p.legend", *(el("span", el(f"i.key.{kind}"), kind) for kind in kinds))


def _restart_text(restart: Restart) -> str:
    idle = format_duration(restart.idle)
    if restart.after == "finished":
        return f"Reopened, {idle} after it had finished"
    if restart.after:
        return f"Resumed, {idle} after a pause ({restart.after})"
    return f"A new process began, {idle} after the last event"


def _share(rate: float) -> str:
    """Never rounded to all or none, since those mean something else."""
    percent = 100 * rate
    return f"{percent:.0f}%" if rate in (0, 1) else f"{min(max(percent, 0.1), 99.9):.1f}%"


def _change(change: float) -> Child:
    if abs(change) < 0.0005:
        return None
    kind = ".badge.bad" if change <= -_NOTABLE else ".badge.good" if change >= _NOTABLE else ""
    return el(f"span{kind}", f"{100 * change:+.1f} points")
