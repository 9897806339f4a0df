"""Finds the pager of a list, in any language, by which link leads to more of its entries."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from urllib.parse import parse_qsl, urlsplit

import attrs
from turbohtml import Element

from crawlkit.induction import elements
from crawlkit.induction.example.lists import choose_links, peers
from crawlkit.induction.example.site import Site
from crawlkit.induction.ranking import Candidate
from crawlkit.induction.scopes import Scope, elements_in
from crawlkit.induction.values import Value, folded

# A page's rows or links, by something that is equal if two pages show the same one.
Entries = Callable[[Scope], Mapping[Hashable, Element]]

_MOST_PAGES = 3
_MOST_TRIES = 6  # The links that are fetched in search of the second page.
_LINKS_AFTER_A_LIST = 12

# What each sign of a link to the next page is worth.
_SIGNS = {
    "looks like the last one": 8,
    "next number": 6,
    "named next": 5,
    "arrow": 1,
    "after the list": 2,
    "numbered URL": 1,
    "same path": 1,
}
# A link with this much is the pager if it has new entries. Others must pass further tests.
_SURE = 5
_LEAST = 2
_ARROW = re.compile("[»›→⟩>▶►]")
# A link that sets one of these shows other entries, but of the same list in another order.
_ORDER_PARAMETER = re.compile(r"sort|order|^dir$", re.IGNORECASE)


@attrs.frozen
class Pager:
    """The first few pages of a list, and the queries for the links between them."""

    pages: list[Scope]
    queries: list[Candidate] = attrs.Factory(list)
    doubts: list[str] = attrs.Factory(list)


@attrs.define
class _Lead:
    """A URL that may be the next page, with the links to it."""

    url: str
    links: list[Element] = attrs.Factory(list)
    signs: set[str] = attrs.Factory(set)

    @property
    def worth(self) -> int:
        return sum(_SIGNS[sign] for sign in self.signs)


async def find_pager(first: Scope, entries: Entries, site: Site) -> Pager:
    """Follow a list from its first page, and choose the query that does so."""
    pages = [first]
    steps: dict[Scope, _Lead] = {}
    doubts = []
    while entries(first) and len(pages) < _MOST_PAGES:
        page, previous = pages[-1], list(steps.values())[-1:]
        leads = _leads(page, len(pages), entries, previous, site)
        for lead in leads[:_MOST_TRIES]:
            if previous and lead.worth < _SURE:
                continue
            following = await site.page(lead.url)
            if following and _continues(pages, following, lead, entries, site):
                steps[page] = lead
                pages.append(following)
                break
            if not following and lead.worth >= _SURE and not steps:
                cause = site.failures[lead.url]
                doubts = [f"The next page, {lead.url!r}, cannot be read: {cause!r}."]
        else:
            break
    if not steps:
        return Pager(pages, doubts=doubts)
    return _choose_queries(pages, steps, site)


def _numbers(url: str) -> list[int]:
    parts = urlsplit(url)
    return [int(digits) for digits in re.findall(r"\d{1,18}", f"{parts.path}?{parts.query}")]


def _skeleton(url: str) -> str:
    return Value(url, is_url=True).skeleton


def _look(link: Element) -> str:
    """What a link shows: its text, or else its icon."""
    return folded(link.text) or f"{link.attr('class')} {link.inner_html.strip()}"


def _number_shown(link: Element) -> int | None:
    """The number of a link such as "2" or "Page 2"."""
    found = re.fullmatch(r"\D{0,12}(\d{1,6})\W*", link.text.strip())
    return int(found[1]) if found else None


def _leads(
    page: Scope, number: int, entries: Entries, previous: list[_Lead], site: Site
) -> list[_Lead]:
    """The links of a list's page with that number that may lead on, the likeliest first."""
    listed = set(entries(page).values())
    here = urlsplit(page.response.url)
    known_looks = {_look(link) for lead in previous for link in lead.links}
    links = site.links(page)
    in_order = elements_in(page.select("css", "*"))
    last = max(at for at, each in enumerate(in_order) if each in listed)
    outside = {link for link in links if listed.isdisjoint(elements.lineage(link))}
    after = [each for each in in_order[last:] if each in outside][:_LINKS_AFTER_A_LIST]
    leads: dict[str, _Lead] = {}
    for link, url in links.items():
        there = urlsplit(url)
        changed = dict(set(parse_qsl(there.query)) - set(parse_qsl(here.query)))
        added = Counter(_numbers(url)) - Counter(_numbers(page.response.url))
        is_numbered = added.total() == 1 or (number + 1 in added and bool(changed))
        signs = {
            "looks like the last one": _look(link) in known_looks and not _number_shown(link),
            "next number": _number_shown(link) == number + 1 and is_numbered,
            "named next": _is_named_next(link),
            "arrow": bool(_ARROW.search(link.text)),
            "after the list": link in after,
            "numbered URL": is_numbered,
            "same path": there.path == here.path,
        }
        shown = {sign for sign, is_shown in signs.items() if is_shown}
        is_sure = number + 1 in added or any(_SIGNS[sign] >= _SURE for sign in shown)
        if link in outside and (is_sure or not any(map(_ORDER_PARAMETER.search, changed))):
            lead = leads.setdefault(url, _Lead(url))
            lead.links.append(link)
            lead.signs |= shown
    likely = [lead for lead in leads.values() if lead.worth >= _LEAST]
    return sorted(likely, key=lambda lead: -lead.worth)


def _is_named_next(link: Element) -> bool:
    """Markup is in English on sites of every language."""
    texts = [link.text[:20], *(link.attr(name) or "" for name in ("rel", "aria-label", "title"))]
    texts += [each.attr("alt") or "" for each in link.select("img")]
    words = elements.words_in(" ".join(texts)) | elements.name_words(link)
    if isinstance(link.parent, Element) and len(link.parent.select("a")) == 1:
        words |= elements.name_words(link.parent)
    return "next" in words


def _continues(pages: list[Scope], page: Scope, lead: _Lead, entries: Entries, site: Site) -> bool:
    """Whether a page has more of the list that some pages began."""
    seen = {key for each in pages for key in entries(each)}
    found = entries(page).keys()
    if not found - seen or found >= seen:
        return False  # It is a filter, or a longer first page.
    if lead.worth >= _SURE:
        return True
    looks = {_look(link) for link in lead.links}
    repeated = {url for link, url in site.links(page).items() if _look(link) in looks}
    skeleton = _skeleton(lead.url)
    if any(url != lead.url and _skeleton(url) == skeleton for url in repeated):
        return True  # The same link leads on from there.
    # A category has a title of its own, and a menu's link to it is on its own page too.
    in_menu = any(_look(each) in looks for link in lead.links for each in peers(link, page))
    return not in_menu and found.isdisjoint(seen) and _title(pages[0]) <= _title(page)


def _title(page: Scope) -> set[str]:
    texts = page.select("css", "title::text, h1 ::text")
    return set(re.findall(r"[^\W\d]+", " ".join(each.get() for each in texts)))


def _choose_queries(pages: list[Scope], steps: Mapping[Scope, _Lead], site: Site) -> Pager:
    first, second = pages[0], steps[pages[0]]
    # What follows the last page that was fetched is known only if the list ended there.
    known = pages[:-1] if len(pages) == _MOST_PAGES else pages
    wanted = {page: [steps[page].url] if page in steps else [] for page in known}
    skeleton = _skeleton(second.url)
    # A link to a later page does no harm. One to ?page=1 would give the first page's rows again.
    later = {
        url
        for page in known
        for url in site.links(page).values()
        if _skeleton(url) == skeleton and _numbers(url) >= _numbers(second.url)
    }
    best = choose_links(second.links, wanted, harmless=later)
    queries = [best.candidates[0]]
    # A pager that shows ten numbers at a time has an arrow for the next ten.
    if all(_number_shown(link) for link in second.links):
        links = site.links(first)
        numbered = {url for link, url in links.items() if _number_shown(link)}
        for url in sorted((later - numbered) & set(links.values()), key=_numbers)[:1]:
            arrows = [link for link in links if links[link] == url]
            queries += choose_links(arrows, {first: [url]}).candidates[:1]
    doubts = ["The pager's query gave other links than the next page's."] if best.score < 1 else []
    return Pager(pages, queries, doubts)
