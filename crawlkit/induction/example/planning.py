"""Works out a spider from the values of one item: what it follows, and how it reads each field."""

from collections.abc import Sequence
from functools import cache

import attrs

from crawlkit.induction.elements import later_sibling
from crawlkit.induction.example.fields import Field, choose_field
from crawlkit.induction.example.links import Links, find_links
from crawlkit.induction.example.pagers import Pager, find_pager
from crawlkit.induction.example.places import Place
from crawlkit.induction.example.rows import Row, choose_rows
from crawlkit.induction.example.searching import (
    Examples,
    Sighting,
    ValuesNotFound,
    find_values,
    not_found,
)
from crawlkit.induction.example.site import Site
from crawlkit.induction.ranking import Candidate, spread
from crawlkit.induction.scopes import Occurrence, Scope, elements_in
from crawlkit.induction.steps import tag_step

# How many others each selector is tried on.
_MOST_PAGES = 15
_MOST_ROWS = 60
_MOST_OTHER_LISTS = 2


@attrs.frozen(kw_only=True)
class Plan:
    """What a spider is to do."""

    fields: list[Field]
    key: list[str] = attrs.Factory(list)  # The fields that identify an item, if any do.
    rows: Candidate | None = None  # None if each page gives one item.
    pager: Pager | None = None  # That of the pages with the rows.
    links: Links | None = None  # None if the start page gives items itself.
    doubts: list[str] = attrs.Factory(list)


async def plan_spider(site: Site, url: str, examples: Examples, page_url: str | None) -> Plan:
    """Raises ValuesNotFound if the examples are not on the page at `page_url`, or near `url`."""
    start = await site.named_page(url)
    if page_url:
        example = Sighting.of(page_url, await site.named_page(page_url), examples, start)
        if example.missing:
            raise not_found([example], examples, site)
    else:
        example = await find_values(Sighting.of(url, start, examples, start), examples, site)
    if example.row:
        return await _plan_rows(start, example, example.row, examples, site)
    if example.page.response.url == start.response.url:
        doubt = "It reads only this page. For more, start from a page that lists such pages."
        return attrs.evolve(_plan_pages([example.page], example, examples), doubts=[doubt])
    links = await find_links(start, example, site)
    pages = await _with_others(example.page, links.urls, _MOST_PAGES, site)
    doubts = [] if len(pages) > 1 else ["No other page of this kind was found to try it on."]
    return attrs.evolve(_plan_pages(pages, example, examples), links=links, doubts=doubts)


async def _with_others(first: Scope, urls: list[str], count: int, site: Site) -> list[Scope]:
    """A page, and then up to that many others."""
    pages = {first.response.url: first}
    for url in spread([each for each in urls if site.pages.get(each) is not first], count):
        if page := await site.page(url):
            pages.setdefault(page.response.url, page)
    return list(pages.values())


def _field(name: str, places: Sequence[Place], scopes: list[Scope], examples: Examples) -> Field:
    field = choose_field(name, places, scopes, examples)
    if field is None:
        raise ValuesNotFound(
            f"{scopes[0].response.url} has the value of {name}, but no selector gives just that.",
            "Give all of the text that it is a part of.",
        )
    return field


def _unused(places: list[Place], fields: list[Field]) -> list[Place]:
    """The places that no field reads, if any. Two fields may be equal in the example by chance."""
    taken = [each.place for each in fields if each.place]
    return [each for each in places if not any(map(each.is_same_as, taken))] or places


def _name_for_url(examples: Examples) -> str:
    name = "url"
    while name in examples:
        name = f"page_{name}"
    return name


def _plan_pages(pages: list[Scope], example: Sighting, examples: Examples) -> Plan:
    """The plan for an item from each page."""
    own = [name for name in examples if name not in example.places] or [_name_for_url(examples)]
    fields = [Field(name=name, values=[page.response.url for page in pages]) for name in own]
    for name, places in example.places.items():
        fields.append(_field(name, _unused(places, fields), pages, examples))
    return Plan(fields=fields, key=own[:1])


async def _plan_rows(
    start: Scope, example: Sighting, row: Row, examples: Examples, site: Site
) -> Plan:
    """The plan for an item from each row, of the start page's list or of those it links to."""
    entries = cache(row.entries)
    pager = await find_pager(start, entries, site)
    links, pages = None, pager.pages
    # If the start page has such rows and a pager, the example is only further down its list.
    if example.page.response.url != start.response.url and not pager.queries:
        links = await find_links(start, example, site)
        pages = await _with_others(example.page, links.urls, _MOST_OTHER_LISTS, site)
        pagers = [await find_pager(page, entries, site) for page in pages]
        pager = max(pagers, key=lambda each: len(each.pages))
    rows = {page: row.members(page) for page in [example.page, *pages, *pager.pages]}
    best = choose_rows(row, rows)
    query = best.candidates[0]
    selected = [
        page.at(each)
        for page in rows
        for each in elements_in(page.select(query.language, query.query))
    ]
    others = [each for each in selected if each.element is not row.element]
    sample = [example.page.at(row.element), *spread(others, _MOST_ROWS)]
    fields: list[Field] = []
    for name, places in row.places.items():
        fields.append(_row_field(name, _unused(places, fields), row, sample, examples))
    plan = Plan(
        fields=fields,
        rows=query,
        pager=pager,
        links=links,
        doubts=[] if best.score == 1 else ["The query for the rows may miss some, or take others."],
    )
    keyed = _keyed_by_link(plan, row, sample, selected, examples)
    listed = [key for page in rows for key in entries(page)]
    # A pager's loose query may lead to the first page again, by another URL.
    if keyed or (len(set(listed)) == len(listed) and not (pager.queries and pager.doubts)):
        return keyed or plan
    # A row is on several pages. An item that lacks a field of its key would fail its page.
    if all(all(each.values) for each in plan.fields):
        return attrs.evolve(plan, key=list(row.places))
    doubt = "Some rows are on several pages. To get each once, set an item_key."
    return attrs.evolve(plan, doubts=[*plan.doubts, doubt])


def _row_field(
    name: str, places: Sequence[Place], row: Row, sample: list[Scope], examples: Examples
) -> Field:
    offset = row.offsets[name]
    if not offset:
        return _field(name, places, sample, examples)
    holder = later_sibling(row.element, offset)
    sibling = f"following-sibling::*[{offset}]/self::{tag_step(holder or row.element).xpath}"
    scopes = {
        each: each.at(element)
        for each in sample
        for element in elements_in(each.select("xpath", sibling))
    }
    field = _field(name, places, list(scopes.values()), examples)
    values = dict(zip(scopes, field.values, strict=True))
    return attrs.evolve(field, values=[values.get(each) for each in sample], sibling=sibling)


def _keyed_by_link(
    plan: Plan, row: Row, sample: list[Scope], rows: list[Scope], examples: Examples
) -> Plan | None:
    """The plan with each row's own link as its key, if every row has one that no other has."""
    link = row.own_link
    if link is None:
        return None
    url = sample[0].read(link, "href")
    fields = plan.fields
    key = next((each for each in fields if each.values[0] == url.text), None)
    if key is None:
        place = Place(Occurrence(link, "href", url), url.text, is_url=True)
        key = attrs.evolve(_field(_name_for_url(examples), [place], sample, examples), doubts=[])
        fields = [key, *fields]
    hits = [key.query and key.reading.read(key.query, each) for each in rows]
    distinct_rows = {row.identity(each.element) for each in rows if each.element is not None}
    if not all(hits) or len({hit.value for hit in hits if hit}) < len(distinct_rows):
        return None
    return attrs.evolve(plan, fields=fields, key=[key.name])
