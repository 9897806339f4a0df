"""What a repair found, as lines for a person and as fields for a program."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence

import attrs

from crawlkit.induction.repair.checking import CheckedQuery
from crawlkit.induction.repair.judging import QueryStatus
from crawlkit.induction.repair.repairing import RepairReport
from crawlkit.induction.repair.replacing import Finalist
from crawlkit.induction.repair.source import SourceFile, SourceSpan
from crawlkit.induction.repair.trials import Agreement, Attempt, Trial
from crawlkit.text.formatting import plural, shortened
from crawlkit.views.printer import SafePrinter, one_line

_AGREEING_EXAMPLES, _DIFFERING_EXAMPLES = 2, 2
_VALUE_LENGTH = 60


@attrs.frozen
class PageCounts:
    """On how many pages a query was tried, and on how many it gave what the old one had."""

    tried: int
    agreed: int
    absent: int  # Those of `agreed` where there was rightly no value.

    @classmethod
    def of(cls, trial: Trial) -> "PageCounts":
        by_page = defaultdict(list)
        for attempt in trial.attempts:
            by_page[attempt.case.url].append(attempt)
        # A page of rows agrees if most of its rows do: some prices change every night.
        agreeing = [
            attempts
            for attempts in by_page.values()
            if sum(attempt.agrees for attempt in attempts) > len(attempts) / 2
        ]
        absent = [page for page in agreeing if not any(each.case.old_values for each in page)]
        return cls(tried=len(by_page), agreed=len(agreeing), absent=len(absent))


def with_status(checked: Sequence[CheckedQuery], status: QueryStatus) -> list[CheckedQuery]:
    return [each for each in checked if each.decision.status is status]


def replacements(checked: Sequence[CheckedQuery]) -> dict[SourceFile, dict[SourceSpan, str]]:
    """The new query for each repaired string, by file."""
    by_file: dict[SourceFile, dict[SourceSpan, str]] = defaultdict(dict)
    for each in with_status(checked, QueryStatus.REPAIRED):
        by_file[each.query.site.file][each.query.site.span] = each.decision.trial.query
    return dict(by_file)


def file_name(file: SourceFile) -> str:
    return os.path.relpath(file.path)


def diff_lines(checked: Sequence[CheckedQuery]) -> list[str]:
    files = replacements(checked)
    return [line for file, changes in files.items() for line in file.diff(changes, file_name(file))]


def report_lines(report: RepairReport, printer: SafePrinter) -> Iterator[str]:
    """Say what was compared, and describe each query that is not intact."""
    count = len(report.checked)
    queries = "1 query" if count == 1 else f"{count:,} queries"
    yield (
        f"Checked {queries} on {plural(report.pages, 'page')} of run {report.run}."
        f" Today's copies: {report.stored:,} stored, {report.fetched:,} fetched."
    )
    groups = {"Not available today": report.unavailable, "The spider fails on": report.raised}
    for title, examples in groups.items():
        if examples.count:
            yield f"{title}: {plural(examples.count, 'page')}"
            yield from (f"  {url}  {cause}" for url, cause in examples.first)
    for checked in report.checked:
        if checked.decision.is_new_query:
            yield f"Not checked, since it finds nothing in the old pages: {checked.query.text}"
    for checked in report.checked:
        if checked.decision.status is not QueryStatus.INTACT:
            yield ""
            yield from _query_lines(checked, printer)
    yield ""


def _query_lines(checked: CheckedQuery, printer: SafePrinter) -> Iterator[str]:
    """Describe one query that is repaired or left."""
    query, decision = checked.query, checked.decision
    place = f"{file_name(query.site.file)}:{query.site.line}"
    if decision.status is QueryStatus.REPAIRED and decision.best:
        yield f"{place}  {query.text}  →  {decision.best.trial.query}"
        yield f"  {_verification(decision.best)}"
    else:
        yield f"{place}  {query.text}  is left as it is"
        yield f"  {_symptom(decision.current)} {decision.reason}"
        if decision.best:
            counts = PageCounts.of(decision.best.trial)
            pages = f"{counts.agreed} of {plural(counts.tried, 'page')}"
            yield f"  Best query: {decision.best.trial.query}  It agreed on {pages}."
    for attempt in _examples(checked):
        before = _show([value.text for value in attempt.case.old_values], printer)
        after = _show([value.text for value in attempt.values], printer)
        change = before if attempt.agreement is Agreement.SAME else f"{before} → {after}"
        yield f"    {change}  at {attempt.case.url}"


def _symptom(current: Trial) -> str:
    if not current.filled:
        return "It matches nothing now."
    is_inner = current.filled[0].case.scope.element is not None
    total = plural(len(current.filled), "row" if is_inner else "page")
    if current.lost > len(current.filled) / 2:
        return f"It finds nothing on {current.lost} of {total}."
    return f"It gives other values on {len(current.filled) - current.found} of {total}."


def _verification(best: Finalist) -> str:
    counts = PageCounts.of(best.held_out)
    if not best.held_out.filled:
        match = "exactly" if best.trial.counts[Agreement.SAME] else "nearly"
        return f"It matches the old values {match}, but is unverified: only one page had any."
    pages = f"{counts.agreed} of {plural(counts.tried, 'page')}"
    absent = f", including {counts.absent} where it rightly finds nothing" if counts.absent else ""
    return f"Verified: it agreed on {pages} that it was not induced from{absent}."


def _examples(checked: CheckedQuery) -> list[Attempt]:
    """A few cases where the best query agrees, and a few where it does not."""
    decision = checked.decision
    trial = decision.current
    if best := decision.best:
        trial = best.held_out if best.held_out.filled else best.trial
    agreeing = [each for each in trial.filled if each.agrees]
    differing = [each for each in trial.attempts if not each.agrees]
    return [*agreeing[:_AGREEING_EXAMPLES], *differing[:_DIFFERING_EXAMPLES]]


def _show(texts: list[str], printer: SafePrinter) -> str:
    if not texts:
        return "nothing"
    first = shortened(one_line(printer.value(texts[0])), _VALUE_LENGTH)
    return first if len(texts) == 1 else f"{first} and {len(texts) - 1:,} more"


def report_fields(report: RepairReport) -> dict[str, object]:
    """The report for `--json`."""
    return {
        "run": report.run,
        "pages": report.pages,
        "stored": report.stored,
        "fetched": report.fetched,
        "unavailable": report.unavailable.count,
        "queries": [_query_fields(checked) for checked in report.checked],
        "diff": "".join(f"{line}\n" for line in diff_lines(report.checked)),
    }


def _query_fields(checked: CheckedQuery) -> dict[str, object]:
    query, decision = checked.query, checked.decision
    fields: dict[str, object] = {
        "file": file_name(query.site.file),
        "line": query.site.line,
        "query": query.text,
        "status": decision.status.value,
    }
    if decision.status is QueryStatus.INTACT:
        return fields
    if best := decision.best:
        is_verified = bool(best.held_out.filled)
        counts = PageCounts.of(best.held_out if is_verified else best.trial)
        fields |= {"new_query": best.trial.query, "verified": is_verified, **attrs.asdict(counts)}
    if decision.reason:
        fields["reason"] = decision.reason
    fields["examples"] = [
        {
            "url": attempt.case.url,
            "before": [value.text for value in attempt.case.old_values],
            "after": [value.text for value in attempt.values],
        }
        for attempt in _examples(checked)
    ]
    return fields
