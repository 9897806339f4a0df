"""Writes a plan as Python, and as a report. A site's text is only ever a string literal in it."""

import textwrap
from collections.abc import Iterable, Iterator

from crawlkit.induction.example.fields import Field
from crawlkit.induction.example.links import Links
from crawlkit.induction.example.pagers import Pager
from crawlkit.induction.example.planning import Plan
from crawlkit.induction.ranking import Candidate
from crawlkit.text.formatting import labelled_rows, plural, shortened
from crawlkit.views.printer import one_line

_INDENT = "    "
_ITEMS_SHOWN = 3
_VALUE_LENGTH = 70
_TEXT_HELPER = '''def text(found):
    """The text of the first match as a browser shows it, or None."""
    return found[:1].get_text() or None


'''


def literal(text: str) -> str:
    """Write text as a Python literal, in double quotes where it holds none itself."""
    if '"' in text or not text.isprintable() or text.endswith("\\"):
        return repr(text)
    return f'r"{text}"' if "\\" in text else f'"{text}"'


def helpers_of(plan: Plan) -> str:
    """The functions before the spider's class."""
    is_used = any(each.reading.is_text and not each.reading.pattern for each in plan.fields)
    return _TEXT_HELPER if is_used else ""


def callbacks_of(plan: Plan) -> str:
    """The methods of the spider's class."""
    scope = "row" if plan.rows else "response"
    fields = [line for field in plan.fields for line in _field_lines(field, scope)]
    items = ["yield {", *_indented(fields), "}"]
    if plan.rows:
        items = [f"for row in {_query('response', plan.rows)}:", *_indented(items)]
    body = [*_comments(plan.doubts), *items, *_pager_lines(plan.pager)]
    if plan.links is None:
        return _method("parse", body)
    name = "parse_list" if plan.rows else "parse_item"
    follow = _follow(plan.links.query, f", callback=self.{name}")
    start = [*_comments(plan.links.doubts), follow, *_pager_lines(plan.links.pager)]
    return _method("parse", start) + "\n" + _method(name, body)


def _method(name: str, body: list[str]) -> str:
    lines = [f"def {name}(self, response: Response):", *_indented(body)]
    return "".join(f"{line}\n" for line in _indented(lines))


def _indented(lines: Iterable[str]) -> list[str]:
    return [_INDENT + line for line in lines]


def _comments(doubts: list[str]) -> list[str]:
    lines = (line for doubt in doubts for line in textwrap.wrap(f"Check: {doubt}", 80))
    return [f"# {line}" for line in lines]


def _query(scope: str, query: Candidate) -> str:
    return f"{scope}.{query.language}({literal(query.query)})"


def _follow(query: Candidate, options: str = "") -> str:
    return f"yield from response.follow_all({query.language}={literal(query.query)}{options})"


def _pager_lines(pager: Pager | None) -> list[str]:
    return [*_comments(pager.doubts), *map(_follow, pager.queries)] if pager else []


def _field_lines(field: Field, scope: str) -> list[str]:
    if field.sibling:
        scope += f".xpath({literal(field.sibling)})"
    value = "response.url"
    if field.query:
        value = field.reading.code(_query(scope, field.query), literal(field.reading.pattern))
    return [*_comments(field.doubts), f"{literal(field.name)}: {value},"]


def report_lines(plan: Plan) -> Iterator[str]:
    """What the spider does, a few of its items, how often it had each field, and the doubts."""
    unit, tried = "row" if plan.rows else "page", len(plan.fields[0].values)
    pagers = [each for each in (plan.links and plan.links.pager, plan.pager) if each]
    source = f"each row of {'the linked lists' if plan.links else 'the list'}"
    if not plan.rows:
        source = "each linked page of this kind" if plan.links else "this page"
    paging = ", and follows the pager" if any(each.queries for each in pagers) else ""
    yield f"It gives an item for {source}{paging or ('. No pager was found' if pagers else '')}."
    for at in range(min(tried, _ITEMS_SHOWN)):
        values = {each.name: each.values[at] for each in plan.fields}
        yield "  " + one_line(
            {name: v and shortened(v, _VALUE_LENGTH) for name, v in values.items()}
        )
    yield f"Tried on {plural(tried, unit)}:"
    counts = {
        each.name: [f"in {sum(map(bool, each.values))}", *map("Check: {}".format, each.doubts)]
        for each in plan.fields
        if each.query
    }
    yield from labelled_rows(counts)
    parts: list[Plan | Links | Pager | None] = [plan, plan.links, *pagers]
    yield from (f"Check: {doubt}" for each in parts if each for doubt in each.doubts)
