"""Works out which links of a list's page lead to pages of the example's kind."""

from collections import defaultdict
from collections.abc import Hashable

import attrs
from turbohtml import Element

from crawlkit.induction import elements
from crawlkit.induction.example.lists import (
    choose_links,
    levels_to_rows,
    list_key,
    markup_of,
    peers,
    url_shape,
)
from crawlkit.induction.example.pagers import Pager, find_pager
from crawlkit.induction.example.searching import Sighting, ValuesNotFound
from crawlkit.induction.example.site import Site
from crawlkit.induction.ranking import Candidate, cost_of_link
from crawlkit.induction.scopes import Scope, elements_in

_MOST_PROBES = 8  # The pages that are fetched to learn what a group of links leads to.
_LEAST_LIKENESS = 0.5


@attrs.frozen
class Links:
    """The links to follow from a list, with the list's own pager."""

    query: Candidate
    urls: list[str]  # Those of the list's first few pages.
    pager: Pager
    doubts: list[str]


async def find_links(listing: Scope, example: Sighting, site: Site) -> Links:
    """The links of a list's page to the pages that are like the example's."""
    model = await _model_link(listing, example, site)
    unwanted = await _other_kinds(model, listing, example, site)

    def entries(page: Scope) -> dict[Hashable, Element]:
        links = _peer_links(model, page, site)
        return {url: link for link, url in links.items() if _kind(link, url) not in unwanted}

    pager = await find_pager(listing, entries, site)
    wanted = {page: [str(url) for url in entries(page)] for page in pager.pages}
    # A row often has several links to its page. Any of them may be the easiest to select.
    links = site.links(listing)
    models = [link for link, url in links.items() if url == links[model]][:4]
    models += list(entries(listing).values())[-1:]
    best = choose_links(list(dict.fromkeys(models)), wanted)
    selected = frozenset().union(*best.results)
    urls = dict.fromkeys(url for found in wanted.values() for url in found if url in selected)
    doubts = [] if best.score == 1 else ["The query for the links may miss some, or take others."]
    return Links(best.candidates[0], list(urls), pager, doubts)


def _peer_links(model: Element, page: Scope, site: Site) -> dict[Element, str]:
    links = site.links(page)
    return {each: links[each] for each in peers(model, page) if each in links}


def _kind(link: Element, url: str) -> tuple[Hashable, int]:
    """What tells apart the look-alike links of one row: their URLs, or else their order."""
    siblings = link.parent.select(":scope > a") if isinstance(link.parent, Element) else []
    return url_shape(url), siblings.index(link) if link in siblings and len(siblings) <= 4 else 0


async def _is_like_example(url: str, listing: Scope, example: Sighting, site: Site) -> bool:
    """Whether a page has much of the example page's own markup.

    What the list's page has too is the site's frame, which every page has.
    """
    page = await site.page(url)
    if page is None:
        return False
    own = _markup(example.page) - _markup(listing)
    return len(own & _markup(page)) >= _LEAST_LIKENESS * len(own)


def _markup(page: Scope) -> set[tuple[str, str]]:
    return set().union(*map(markup_of, elements_in(page.select("css", "body"))))


async def _model_link(listing: Scope, example: Sighting, site: Site) -> Element:
    """A link of the page's longest list of the example's kind.

    The example's own link may be in a box of offers, or on a later page of the list.
    """
    links = site.links(listing)
    own_urls = {example.url, example.page.response.url}
    shapes = set(map(url_shape, own_urls))
    groups = defaultdict(list)
    for link, url in links.items():
        groups[list_key(link, url)].append(link)
    ranks = {}
    for group in groups.values():
        # The example's own link stands for its group.
        link = min(group, key=lambda each: links[each] not in own_urls)
        is_unlikely = (url_shape(links[link]) not in shapes, elements.is_beside_content(link))
        size = len({links[each] for each in group})
        ranks[link] = (is_unlikely, -size, links[link] not in own_urls, cost_of_link(link))
    ranked = sorted(ranks, key=ranks.__getitem__)
    own = [link for link in ranked if links[link] in own_urls]
    for link in [*ranked[:_MOST_PROBES], *own]:
        if link in own or await _is_like_example(links[link], listing, example, site):
            return link
    raise ValuesNotFound(
        f"{example.url} has the values, but {listing.response.url} links to no page like it.",
        "Start from the page that lists such pages.",
    )


async def _other_kinds(
    model: Element, listing: Scope, example: Sighting, site: Site
) -> set[tuple[Hashable, int]]:
    """The kinds of link that look like the model, but lead to other pages, such as reviews."""
    links = _peer_links(model, listing, site)
    groups = defaultdict(list)
    for link, url in links.items():
        groups[_kind(link, url)].append(link)
    own_kind = _kind(model, links[model])
    own = groups.pop(own_kind)
    own_urls = {links[link] for link in own}
    levels = levels_to_rows(own) if len(own_urls) > 1 else 0
    rows = {list(elements.lineage(link))[levels] for link in own}
    unwanted = set()
    for at, (kind, group) in enumerate(groups.items()):
        urls = [links[link] for link in group if links[link] not in own_urls]
        is_in_own_rows = all(not rows.isdisjoint(elements.lineage(link)) for link in group)
        is_other = kind[0] != own_kind[0] and is_in_own_rows
        if urls and not is_other and at < _MOST_PROBES:
            is_other = not await _is_like_example(urls[0], listing, example, site)
        if is_other:
            unwanted.add(kind)
    return unwanted
