"""A replay's outcome as lines for a person, and as fields for a program."""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from crawlkit.replay.differences import ABSENT, Tally
from crawlkit.replay.findings import Examples, Findings
from crawlkit.replay.replaying import Outcome
from crawlkit.text.formatting import plural
from crawlkit.views.printer import SafePrinter, one_line, ranked, shortened

_FIELDS_SHOWN = 12
_VALUE_LENGTH, _ITEM_LENGTH, _CONTEXT = 60, 200, 20


def summary_lines(outcome: Outcome, findings: Findings, screen: SafePrinter) -> Iterator[str]:
    differences = outcome.differences
    counts = {
        "unchanged": outcome.same,
        "changed": differences.changed,
        "added": differences.added.count,
        "removed": differences.removed.count,
    }
    yield "Items: " + ", ".join(f"{count:,} {name}" for name, count in counts.items())
    fields = sorted(differences.fields.items(), key=lambda pair: -pair[1].count)
    for name, tally in fields[:_FIELDS_SHOWN]:
        yield ""
        yield f"{name} changed in {plural(tally.count, 'item')}:"
        for url, before, after in tally.examples:
            yield f"  {_change(name, before, after, screen)}  at {url}"
    if rest := {name: tally.count for name, tally in fields[_FIELDS_SHOWN:]}:
        yield from ("", f"Other fields that changed: {ranked(rest)}")
    if differences.changed and not fields:
        yield "No field changed: item_key, content_key or volatile_fields did."
    for verb, tally in (("added", differences.added), ("removed", differences.removed)):
        if tally.count:
            yield from ("", f"{plural(tally.count, 'item')} {verb}:")
        for url, item in tally.examples:
            yield f"  {shortened(one_line(screen.value(item)), _ITEM_LENGTH)}  at {url}"
    if outcome.recovered:
        yield from ("", f"Had failed, and no longer: {plural(outcome.recovered, 'page')}")
    for title, examples in _pages(outcome, findings).items():
        if examples.count:
            yield from ("", f"{_TITLES[title]}: {plural(examples.count, 'page')}")
        for url, cause in examples.first:
            yield f"  {url}  {shortened(screen.hide(cause), _ITEM_LENGTH)}".rstrip()
        if more := examples.count - len(examples.first):
            yield f"  … and {more:,} more"


_TITLES = {
    "failed": "Failed with today's code",
    "not_stored": "Not stored",
    "not_reached": "Stored, but no link leads there now",
    "not_compared": "Replayed, but not compared",
}


def _pages(outcome: Outcome, findings: Findings) -> dict[str, Examples]:
    groups = (findings.raised, findings.not_stored, outcome.unreached, outcome.left_alone)
    return dict(zip(_TITLES, groups, strict=True))


def _masked(name: str, value: object, screen: SafePrinter) -> object:
    """The field's name may mark it as a secret."""
    masked: Any = screen.value({name: value})
    return next(iter(masked.values()))


def _change(name: str, before: object, after: object, screen: SafePrinter) -> str:
    """Long values are shown from just before the place where they part."""
    texts = [
        "(absent)" if value is ABSENT else one_line(_masked(name, value, screen))
        for value in (before, after)
    ]
    shared = takewhile(lambda pair: pair[0] == pair[1], zip(*texts, strict=False))
    start = sum(1 for _ in shared) - _CONTEXT
    if start > 0 and max(map(len, texts)) > _VALUE_LENGTH:
        texts = [f"…{text[start:]}" for text in texts]
    return " → ".join(shortened(text, _VALUE_LENGTH) for text in texts)


def summary_fields(outcome: Outcome, findings: Findings, screen: SafePrinter) -> dict[str, object]:
    differences = outcome.differences

    def field(name: str, tally: Tally) -> dict[str, object]:
        examples = []
        for url, *values in tally.examples:
            sides = zip(("before", "after"), values, strict=True)
            present = {side: _masked(name, v, screen) for side, v in sides if v is not ABSENT}
            examples.append({"url": url, **present})
        return {"count": tally.count, "examples": examples}

    def items(tally: Tally) -> list[object]:
        return [{"url": url, "item": screen.value(item)} for url, item in tally.examples]

    pages = _pages(outcome, findings)
    return {
        "pages": outcome.pages,
        "recovered": outcome.recovered,
        **{name: examples.count for name, examples in pages.items()},
        "unchanged": outcome.same,
        "changed": differences.changed,
        "added": differences.added.count,
        "removed": differences.removed.count,
        "queued": outcome.queued,
        "fields": {name: field(name, tally) for name, tally in differences.fields.items()},
        "examples": {
            "added": items(differences.added),
            "removed": items(differences.removed),
            **{
                name: [{"url": url, "cause": cause} for url, cause in examples.first]
                for name, examples in pages.items()
            },
        },
    }
