"""A replay's report as lines for a person, and as fields for a program."""

from collections.abc import Iterator

from crawlkit.replay.differences import ABSENT
from crawlkit.replay.findings import Examples, Findings
from crawlkit.replay.patching import ReplayReport
from crawlkit.text.formatting import plural, ranked, shortened
from crawlkit.views.printer import SafePrinter, from_difference, one_line

_FIELDS_SHOWN = 12
_VALUE_LENGTH, _ITEM_LENGTH, _CONTEXT = 60, 200, 20
_TITLES = {
    "failed": "Failed with today's code",
    "not_stored": "Not stored",
    "not_reached": "Stored, but no link leads there now",
    "not_compared": "Not compared",
}


def summary_lines(report: ReplayReport, findings: Findings, printer: SafePrinter) -> Iterator[str]:
    """Yield the counts, then examples of each kind of difference, then the pages set apart."""
    differences = report.differences
    yield "Items: " + ", ".join(f"{n:,} {name}" for name, n in _item_counts(report).items())
    fields = sorted(differences.fields.items(), key=lambda pair: -pair[1].count)
    for name, counted in fields[:_FIELDS_SHOWN]:
        yield ""
        yield f"{name} changed in {plural(counted.count, 'item')}:"
        for url, (before, after) in counted.first:
            yield f"  {_change(name, before, after, printer)}  at {url}"
    if rest := {name: counted.count for name, counted in fields[_FIELDS_SHOWN:]}:
        yield from ("", f"Other fields that changed: {ranked(rest)}")
    if differences.changed and not fields:
        yield "No field changed: item_key, content_key or volatile_fields did."
    for verb, counted in (("added", differences.added), ("removed", differences.removed)):
        if counted.count:
            yield from ("", f"{plural(counted.count, 'item')} {verb}:")
        for url, item in counted.first:
            yield f"  {shortened(one_line(printer.value(item)), _ITEM_LENGTH)}  at {url}"
    yield from _page_lines(report, findings, printer)


def _item_counts(report: ReplayReport) -> dict[str, int]:
    return {
        "unchanged": report.unchanged,
        "changed": report.differences.changed,
        "added": report.differences.added.count,
        "removed": report.differences.removed.count,
    }


def _page_lines(report: ReplayReport, findings: Findings, printer: SafePrinter) -> Iterator[str]:
    if report.recovered:
        yield from ("", f"Had failed, and no longer: {plural(report.recovered, 'page')}")
    for title, examples in page_groups(report, findings).items():
        if examples.count:
            yield from ("", f"{_TITLES[title]}: {plural(examples.count, 'page')}")
        for url, cause in examples.first:
            yield f"  {url}  {shortened(printer.hide(cause), _ITEM_LENGTH)}".rstrip()
        if more := examples.count - len(examples.first):
            yield f"  … and {more:,} more"


def page_groups(report: ReplayReport, findings: Findings) -> dict[str, Examples]:
    """The pages whose items are not compared, by the name of each group in JSON."""
    groups = (findings.raised, findings.not_stored, report.unreached, report.not_compared)
    return dict(zip(_TITLES, groups, strict=True))


def _change(name: str, before: object, after: object, printer: SafePrinter) -> str:
    """Show a field's two values."""
    old, new = (
        "(absent)" if value is ABSENT else one_line(printer.field(name, value))
        for value in (before, after)
    )
    return " → ".join(from_difference(old, new, length=_VALUE_LENGTH, context=_CONTEXT))


def summary_fields(
    report: ReplayReport, findings: Findings, printer: SafePrinter
) -> dict[str, object]:
    """The summary for `--json`."""
    differences = report.differences

    def field(name: str, counted: Examples) -> dict[str, object]:
        examples = []
        for url, values in counted.first:
            sides = zip(("before", "after"), values, strict=True)
            present = {side: printer.field(name, v) for side, v in sides if v is not ABSENT}
            examples.append({"url": url, **present})
        return {"count": counted.count, "examples": examples}

    def items(counted: Examples) -> list[object]:
        return [{"url": url, "item": printer.value(item)} for url, item in counted.first]

    pages = page_groups(report, findings)
    return {
        "pages": report.pages,
        "recovered": report.recovered,
        **{name: examples.count for name, examples in pages.items()},
        **_item_counts(report),
        "queued": report.queued,
        "fields": {name: field(name, counted) for name, counted in differences.fields.items()},
        "examples": {
            "added": items(differences.added),
            "removed": items(differences.removed),
            **{
                name: [{"url": url, "cause": cause} for url, cause in examples.first]
                for name, examples in pages.items()
            },
        },
    }
