"""Looks for the page that has all of the examples' values."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from urllib.parse import unquote

import attrs

from crawlkit.induction import elements
from crawlkit.induction.example.lists import list_key
from crawlkit.induction.example.places import UNCERTAIN, find_places, nearest_text
from crawlkit.induction.example.rows import Places, Row, costs_of, find_row
from crawlkit.induction.example.site import Site
from crawlkit.induction.ranking import cost_of_link
from crawlkit.induction.scopes import Scope
from crawlkit.induction.values import Value, folded
from crawlkit.model.errors import CrawlkitError
from crawlkit.text.formatting import plural, shortened

_MOST_LINKED_PAGES = 50

Examples = Mapping[str, str]  # What the person typed, by the field's name.


class ValuesNotFound(CrawlkitError):
    """No page has all the values, or no query gives them. Each argument is a line to print."""


@attrs.frozen(slots=False, eq=False)
class Sighting:
    """The places where one page has the values."""

    url: str  # As it was requested.
    page: Scope
    places: Places  # Without a field whose value is the page's own URL.
    start: Scope

    @classmethod
    def of(cls, url: str, page: Scope, examples: Examples, start: Scope) -> "Sighting":
        own = {url, page.response.url}
        urls = {name: page.response.urljoin(text) for name, text in examples.items() if "/" in text}
        names = [name for name in examples if urls.get(name) not in own]
        places = {name: find_places(examples[name], page) for name in names or examples}
        return cls(url, page, places, start)

    @property
    def missing(self) -> list[str]:
        return [name for name, found in self.places.items() if not found]

    @cached_property
    def is_about_the_item(self) -> bool:
        """Whether its only main heading is one of the values, and none is only in a teaser."""
        places = (place for found in self.places.values() for place in found)
        in_heading = any(each.element.closest("h1") and each.cost < 1 for each in places)
        if not in_heading or len(self.page.select("css", "h1")) > 1:
            return False
        holders = ([each.element for each in found] for found in self.places.values())
        return not any(all(map(elements.is_in_teaser, each)) for each in holders)

    @cached_property
    def row(self) -> Row | None:
        """The row of a list that has the values, unless it is only a breadcrumb or the like."""
        row = None if self.is_about_the_item else find_row(self.places, self.page)
        if row is None:
            return None
        is_worse = row.cost >= sum(costs_of(self.places)) + UNCERTAIN
        if self.is_certain and (is_worse or elements.is_beside_content(row.element)):
            return None
        if len(row.members(self.start)) > 1:
            return row
        # An item's own page has short lists too, such as its tags. A lone value must be a title.
        is_titled = row.own_link is not None and cost_of_link(row.own_link) < 0
        is_an_item = len(self.places) > 1 or is_titled
        return row if is_an_item and row.count_alike(self.page) > 2 else None

    @property
    def is_certain(self) -> bool:
        return self.is_about_the_item or max(costs_of(self.places)) < UNCERTAIN


async def find_values(first: Sighting, examples: Examples, site: Site) -> Sighting:
    """The first page if it lists the item or is about it, or else the best linked page."""
    if not first.missing and (first.row or first.is_about_the_item):
        return first
    sightings = [first]
    for url in _likeliest_links(first, examples, site)[:_MOST_LINKED_PAGES]:
        if page := await site.page(url):
            sightings.append(found := Sighting.of(url, page, examples, first.page))
            # A row may be a teaser on another item's page, so the item's own page is looked for.
            if not found.missing and found.is_certain and not found.row:
                return found
    complete = [each for each in sightings if not each.missing]
    if not complete:
        raise not_found(sightings, examples, site)
    return min(complete, key=lambda each: (not each.row, sum(costs_of(each.places))))


def _likeliest_links(first: Sighting, examples: Examples, site: Site) -> list[str]:
    """A page's URLs: those near a value or like one, and then those of its longest lists."""
    links = site.links(first.page)
    near = set()
    for place in (place for found in first.places.values() for place in found if len(found) < 5):
        around = (each.select("a[href]") or [each] for each in elements.lineage(place.element))
        near.update(next((found for found in around if found[0] in links), [])[:3])
    wanted = [Value(typed) for typed in examples.values()]
    kinds = {link: list_key(link, url) for link, url in links.items()}
    sizes = Counter(kinds.values())
    ranks = {}
    for link, url in links.items():
        slug = unquote(url).rstrip("/").rpartition("/")[2].replace("-", "").replace("_", "")
        shown = Value(folded(link.text)[:200]).grams | Value(slug).grams
        overlap = max(len(value.grams & shown) / len(value.grams) for value in wanted)
        clue = (link in near) + (overlap if overlap >= 0.4 else 0)
        ranks[link] = (-clue, elements.is_beside_content(link), -sizes[kinds[link]])
    return list(dict.fromkeys(links[link] for link in sorted(links, key=ranks.__getitem__)))


def not_found(sightings: list[Sighting], examples: Examples, site: Site) -> ValuesNotFound:
    return ValuesNotFound(*_nearest_misses(sightings, examples, site))


def _nearest_misses(sightings: list[Sighting], examples: Examples, site: Site) -> Iterator[str]:
    best = min(sightings, key=lambda each: len(each.missing))
    pages = [best.page, *(each.page for each in sightings)]
    yield f"No page has all the values. Looked at {plural(len(sightings), 'page')}."
    if found := [name for name in examples if name not in best.missing]:
        yield f"  {', '.join(found)}: at {best.url}"
    for name in best.missing:
        typed = examples[name]
        if elsewhere := next((each for each in sightings if name not in each.missing), None):
            yield f"  {name}: not there, but at {elsewhere.url}"
        elif scripted := next((each for each in pages if _is_in_script(typed, each)), None):
            yield f"  {name}: only in a script, at {scripted.response.url}"
            yield "    Read it with js_object(), or use a browser: see docs/browser.md."
        elif nearest := nearest_text(typed, pages):
            text, url = nearest
            yield f"  {name}: nowhere. The nearest is {shortened(text, 200)!r}, at {url}"
        else:
            yield f"  {name}: nowhere, and nothing is like it."
    for url, cause in list(site.failures.items())[:3]:
        yield f"  Not read: {url}: {cause}"
    yield "Copy the values from one page as it shows them, and name that page with --page URL."


def _is_in_script(typed: str, page: Scope) -> bool:
    scripts = (folded(each.get()) for each in page.select("css", "script::text"))
    return len(typed) > 3 and any(folded(typed) in script for script in scripts)
