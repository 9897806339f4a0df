"""The contents of the report's sections, with one function for each."""

from collections.abc import Callable, Iterator, Mapping
from http import HTTPStatus
from xml.etree.ElementTree import Element

from crawlkit.launch.summary import change_fields
from crawlkit.model.verdicts import RUNS_TO_BELIEVE
from crawlkit.report.charts import bar, pages_over_time, short_time
from crawlkit.report.figures import MAX_FIELDS, OTHERS, Figures, busiest
from crawlkit.report.markup import Child, el, note, table
from crawlkit.report.timeline import OUTCOMES, Restart, Timeline
from crawlkit.spider.stats import Stats
from crawlkit.store.runs import RunSpan
from crawlkit.text.formatting import format_bytes, format_duration, local_time, plural

# Redacts and shortens a text that came from a site or a spider.
Safe = Callable[[str], str]

_MAX_ROWS = 15
_MAX_INCIDENTS = 20
# A fill rate that moves by this much is pointed out.
_NOTABLE_CHANGE = 0.1
_STATUS_PHRASES = {str(status.value): status.phrase for status in HTTPStatus}
# The colour of a status, by the status or its first digit.
_STATUS_COLOURS = {"2": "done", "3": "moved", "404": "missing", "410": "missing"}


def verdict(figures: Figures, safe: Safe) -> Iterator[Child]:
    """Show a run's problems and doubtful pages. A run that has none has no such section."""
    run = figures.span.run
    if run.verdict is None:
        return
    if not run.verdict.accepted:
        yield note("The run is held. If it is right as it is, crawlkit accept publishes it.")
    elif run.verdict.by_user:
        yield note("The run was held, and then published with crawlkit accept.")
    for problem in run.verdict.problems:
        yield _finding("p.bad", safe(problem.text), [safe(url) for url in problem.examples])
    for text in run.verdict.notes:
        yield _finding("p.warn", safe(text), [])
    if run.counts.get("doubtful"):
        text = f"Doubtful: {plural(run.counts['doubtful'], 'page')}."
        yield _finding("p.warn", text, [safe(line) for line in run.verdict.doubtful])
    if run.counts.get("believed"):
        pages = plural(run.counts["believed"], "page")
        text = f"Believed, after the same result in {RUNS_TO_BELIEVE} accepted runs: {pages}."
        yield _finding("p", text, [safe(line) for line in run.verdict.believed])


def _finding(tag: str, text: str, examples: list[str]) -> Element:
    return el("div.finding", el(tag, text), _url_list(examples))


def _url_list(urls: list[str]) -> Element:
    return el("ul.urls", *(el("li", url) for url in urls))


def trend(figures: Figures) -> Iterator[Child]:
    """Compare the recent runs, newest first. A first run has no such section."""
    if len(figures.recent) < 2:
        return
    has_key = bool(figures.job.invocation.item_key)
    counted = ["items", "pages", "doubtful", "failed"]
    changes = list(change_fields(figures.span.run.changes)) if has_key else []
    columns = {"Run": "number", "Started": "time", "Result": "time", "Items delivered": "bars"}
    columns |= {name.capitalize(): "number" for name in (*counted, *changes)}
    most = max(span.run.counts.get("items", 0) for span in figures.recent) or 1
    rows = []
    for span in reversed(figures.recent):
        run = span.run
        result, colour = _result_of(span, figures)
        row: list[Child] = [
            str(span.number),
            local_time(run.started_at),
            el("span", el(f"i.key.{colour}"), result),
            bar([(colour, run.counts.get("items", 0) / most)]),
            *(f"{run.counts.get(name, 0):,}" for name in counted),
        ]
        # What a held or abandoned run delivered is counted in the next accepted run's changes.
        counts = change_fields(run.changes)
        row += [f"{counts[name]:,}" if run.accepted_at else None for name in changes]
        rows.append(row)
    yield table(columns, rows)


def _result_of(span: RunSpan, figures: Figures) -> tuple[str, str]:
    """Name a run's result, and the colour that shows it."""
    run = span.run
    if run.accepted_at:
        return "accepted", "done"
    if run.verdict and not run.verdict.accepted:
        return "held", "failed"
    if run.finished_at:
        return "finished", "done"
    return ("unfinished" if span.number == figures.job.run else "abandoned"), "missing"


def timeline(figures: Figures, stats: Stats, safe: Safe) -> Iterator[Child]:
    """Chart the pages over time, and list the restarts and outages."""
    line = figures.timeline
    if sum(counts["done"] for counts in line.bars) < stats.pages_count:
        yield note("Compaction has removed some of this run's events, so charts leave them out.")
    yield note(f"A bar is {short_time(line.bar_seconds)}. Time spent stopped is left out.")
    yield el("div.chart", pages_over_time(line))
    keys = (*OUTCOMES.values(), "outage", "restart")
    yield el("p.legend", *(el("span", el(f"i.key.{kind}"), kind) for kind in keys))
    incidents = sorted(_incidents(line, safe))
    rows = [
        (format_duration(offset), local_time(at), el("span", el(f"i.key.{kind}"), text))
        for offset, at, kind, text in incidents[:_MAX_INCIDENTS]
    ]
    if rows:
        yield table({"At": "number", "Time": "time", "What happened": "text"}, rows)
    if len(incidents) > len(rows):
        yield note("There were more. crawlkit log --kind HostChanged,SpiderStarted has all.")


def _incidents(line: Timeline, safe: Safe) -> Iterator[tuple[float, float, str, str]]:
    """Give each restart's and outage's offset in the run, time, kind and description."""
    for restart in line.restarts:
        yield restart.offset, restart.at, "restart", _restart_text(restart)
    for outage in line.outages:
        length = format_duration(line.end_of(outage) - outage.offset)
        if outage.end is None:
            length += " so far"
        text = f"{safe(outage.host)} was {safe(outage.cause)} ({length})"
        yield outage.offset, outage.at, "outage", text


def _restart_text(restart: Restart) -> str:
    idle = format_duration(restart.idle)
    if restart.after == "finished":
        return f"Reopened, {idle} after it had finished"
    if restart.after:
        return f"Resumed, {idle} after a pause ({restart.after})"
    return f"A new process began, {idle} after the last event"


def fields(figures: Figures, safe: Safe) -> Iterator[Child]:
    """Show each field's fill rate beside the earlier run's. Notable falls come first."""
    current, previous = figures.fields, figures.previous_fields
    if not current.items:
        yield note("The log has no items of this run.")
        return
    if previous and not previous.items:  # `compact --drop-items` has taken them.
        previous = None
    against = f", against the {previous.items:,} of run {previous.run}" if previous else ""
    yield note(f"The share of the {plural(current.items, 'item')} that have a value{against}.")
    columns = {"Field": "name", "Fill rate": "wide", f"Run {current.run}": "number"}
    names = list(current.filled)
    changes: dict[str, float] = {}
    if previous:
        columns |= {f"Run {previous.run}": "number", "Change": "number"}
        names = list({**current.filled, **previous.filled})
        changes = {name: current.rate(name) - previous.rate(name) for name in names}
        names.sort(key=lambda name: changes[name] if changes[name] <= -_NOTABLE_CHANGE else 0.0)
    rows = []
    for name in names:
        bars = el("div", bar([("done", current.rate(name))]))
        row: list[Child] = [safe(name), bars, _percentage(current.rate(name))]
        if previous:
            bars.append(el("div.earlier", bar([("missing", previous.rate(name))])))
            row += [_percentage(previous.rate(name)), _points(changes[name])]
        rows.append([*row, current.examples.get(name)])
    yield table({**columns, "Example": "example"}, rows)
    if current.overflowed:
        yield note(f"Only the first {MAX_FIELDS} fields are counted.")


def _percentage(rate: float) -> str:
    """Format a share. It is never rounded to 0% or 100%, which mean none and all."""
    if rate in (0, 1):
        return f"{rate:.0%}"
    return f"{min(max(rate, 0.001), 0.999):.1%}"


def _points(change: float) -> Child:
    """Format the change in a share, as a badge if it is notable."""
    if abs(change) < 0.0005:
        return None
    text = f"{100 * change:+.1f} points"
    if abs(change) < _NOTABLE_CHANGE:
        return el("span", text)
    return el("span.badge.bad" if change < 0 else "span.badge.good", text)


def failures(figures: Figures, stats: Stats, safe: Safe) -> Element:
    """List the causes of failure, commonest first, with example URLs."""
    groups = [group for group in figures.causes.values() if group.count > 0]
    if not groups:
        failed = stats.failed_requests_count
        return note("Their causes are no longer in the log." if failed else "Nothing failed.")
    groups.sort(key=lambda group: -group.count)
    rows = []
    for group in groups:
        similar = el("span.note", " and similar") if group.varies else None
        urls = _url_list([safe(url) for url in group.urls.values()])
        share = bar([("failed", group.count / groups[0].count)])
        rows.append((el("div", safe(group.text), similar, urls), share, f"{group.count:,}"))
    return table({"Cause": "text", "Share": "wide", "Requests": "number"}, rows)


def statuses(figures: Figures, stats: Stats, safe: Safe) -> Element:
    """Count the answers by HTTP status."""
    rows = {}
    for code, count in sorted(stats.statuses.items()):
        colour = _STATUS_COLOURS.get(code) or _STATUS_COLOURS.get(code[0], "failed")
        rows[f"{code} {_STATUS_PHRASES.get(code, '')}"] = (colour, count)
    unanswered = sum(host["unanswered"] for host in figures.hosts.values())
    if unanswered:
        rows["No answer"] = ("failed", unanswered)
    return _bar_table("Status", "Answers", rows, safe) if rows else note("Nothing was sent.")


def dropped(stats: Stats, safe: Safe) -> Element:
    """Count the dropped requests and items by reason."""
    counts = {f"Request: {reason}": n for reason, n in stats.dropped_requests.items()}
    counts |= {f"Item: {reason}": n for reason, n in stats.dropped_items.items()}
    ranked = sorted(counts.items(), key=lambda pair: -pair[1])
    rows = {reason: ("missing", count) for reason, count in ranked[:_MAX_ROWS]}
    rest = sum(count for _, count in ranked[_MAX_ROWS:])
    if rest:
        rows["Other reasons"] = ("missing", rest)
    return _bar_table("Reason", "Count", rows, safe) if rows else note("Nothing was dropped.")


def _bar_table(title: str, unit: str, rows: Mapping[str, tuple[str, int]], safe: Safe) -> Element:
    """Draw a table with a bar in each row. `rows` gives each label its colour and count."""
    most = max(count for _, count in rows.values()) or 1
    cells = [
        (safe(label), bar([(colour, count / most)]), f"{count:,}")
        for label, (colour, count) in rows.items()
    ]
    return table({title: "text", "Share": "wide", unit: "number"}, cells)


def hosts(figures: Figures, safe: Safe) -> Element:
    """Count the requests, outcomes and bytes of the busiest hosts."""
    shown, outcomes = busiest(figures.hosts, _MAX_ROWS), list(OUTCOMES.values())
    if not shown:
        return note("The log has no requests of this run.")
    most = max(sum(counts[outcome] for outcome in outcomes) for counts in shown.values()) or 1
    columns = {"Host": "name", "Share": "wide"}
    columns |= {name.capitalize(): "number" for name in ("requests", *outcomes, "size")}
    rows: list[list[Child]] = [
        [
            "All other hosts" if name == OTHERS else safe(name),
            bar([(outcome, counts[outcome] / most) for outcome in outcomes]),
            *(f"{counts[column]:,}" for column in ("requests", *outcomes)),
            format_bytes(counts["bytes"]),
        ]
        for name, counts in shown.items()
    ]
    return table(columns, rows)
