"""Ends crawler traps: families of URLs whose pages have stopped bringing anything new.

A page is *new* if it has a passage that no earlier page of the run had, once the words of its own
URL are taken out. It is *useful* if it is new, or is the first to link to URLs of a shape whose
pages have lately been new, or have been lists of such pages.

The links of a useful page are always followed. Any other link is judged when its turn comes, so the
thousands that a trap has queued cost no request. If its family has had a long streak of useless
pages, it goes to the back of the queue. If that is still so when all else is done, it is dropped.

Which page is the first to say something depends on the order of arrival. So that a quiet night
fetches the same pages as the night before, a page that was fetched is always fetched again, and
one that was cut stays cut until its family or the page that links to it changes.
"""

import re
from collections.abc import Iterable
from itertools import takewhile

from msgspec.structs import replace

from crawlkit.model import schema
from crawlkit.model.events import PageCompared, RequestRetried, TrapFound
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.request import MAX_PRIORITY
from crawlkit.model.results import Outcome, Parsed
from crawlkit.model.settings import Settings
from crawlkit.model.signatures import Family, PageSignature, Shape, Trap, Visit
from crawlkit.rules.fetching import scope
from crawlkit.rules.tables import Tables
from crawlkit.rules.transaction import Transaction
from crawlkit.web.urls import Url, split_url

# The streak that ends a family's links to itself. Links from other families are given longer,
# since a list of real pages may hold a long run of withdrawn ones.
MAX_STREAK = 60
MAX_STREAK_FROM_ELSEWHERE = 300
# A spider that only warns does so later, since a false alarm there has no benefit.
WARNING_STREAK = 100
# A chain of "next" links is followed this far past a new page, however its family has done. Many
# calendars may share a family, and each is to be read past a year of empty months.
LOOKAHEAD = 14

_PROMISING_SCORE = 3
_MAX_SCORE = 10
_TRIAL_PAGES = 5
_MAX_SHAPES_LED_TO = 32
_MAX_NAME_LENGTH = 200
_MAX_SHAPE_DEPTH = 8
_WORD = re.compile(r"[A-Za-z0-9]+")


def family_of(url: Url) -> str:
    """The name of a URL's family, such as `a.example/blog/*` or `a.example/shop?*`.

    It is coarse, so that a trap cannot escape by making new paths or parameters.
    """
    path, has_query, _ = url.target.partition("?")
    first, _, rest = path.strip("/").partition("/")
    section = _WORD.sub(lambda word: word[0] if word[0].isalpha() else "*", first)
    if rest:
        section += "/*"
    elif not has_query and "*" not in section:
        section = "*"
    return f"{url.host}/{section}"[:_MAX_NAME_LENGTH] + ("?*" if has_query else "")


def shape_of(url: Url) -> str:
    """A URL's family, depth and parameter names, which together tell a list from its entries."""
    path, _, query = url.target.partition("?")
    depth = min(path.rstrip("/").count("/"), _MAX_SHAPE_DEPTH)
    names = sorted({pair.partition("=")[0] for pair in query.split("&")})
    return f"{family_of(url)} {depth} {'&'.join(names)[:_MAX_NAME_LENGTH]}"


def trap_name(trap: Trap) -> str:
    """The narrowest pattern that covers a trap's URLs, such as `https://a.example/events?*`."""
    path, has_query, _ = trap.prefix.partition("?")
    if has_query:
        return f"{path}?*"
    return f"{path[: path.rfind('/')]}/*"


def warning_about(trap: Trap) -> str:
    """What a spider that does not stop at traps is told."""
    return (
        f"{trap_name(trap)} looks like a crawler trap: its pages have stopped bringing anything"
        " new. Set stop_at_traps = True, or leave it out with exclude_url_regex."
    )


def reason_to_cut(tables: Tables, queued: QueuedRequest, settings: Settings) -> str:
    """Why a request whose turn has come is not to be sent, or "" if it is."""
    if not settings.stop_at_traps or not queued.parent_page or queued.due is not None:
        return ""
    parent, earlier = _parent_visit(tables, queued), tables.get(schema.VISITS, queued.fingerprint)
    was_fetched = earlier and not earlier.cut
    if parent is None or was_fetched or _is_exempt(queued.url, settings):
        return ""

    name = family_of(queued.url)
    family = _family(tables, name, queued.url)
    stays_cut = earlier and not (parent.changed or family.changed)
    if not stays_cut and _is_worth_following(tables, parent, queued.url, family):
        return ""
    return (
        f"the pages of {name} had stopped bringing anything new."
        " --include REGEX lifts that for some URLs, and -s stop_at_traps=False for all"
    )


def _is_worth_following(tables: Tables, parent: Visit, url: Url, family: Family) -> bool:
    if parent.is_new or any(shape.lists >= _PROMISING_SCORE for shape in _led_to(tables, parent)):
        return True
    if parent.lookahead and family_of(url) == parent.family:
        return True
    # In a directory, all the lists come before the first of the pages that they lead to.
    shape = tables.get(schema.SHAPES, shape_of(url).encode()) or Shape()
    if family_of(url) != parent.family or shape.pages < _TRIAL_PAGES:
        return family.streak < MAX_STREAK_FROM_ELSEWHERE
    return family.streak < MAX_STREAK


def _is_exempt(url: Url, settings: Settings) -> bool:
    return settings.include_url_regex is not None and scope.is_included(url, settings)


def is_at_the_back(queued: QueuedRequest) -> bool:
    return queued.spec.priority == -MAX_PRIORITY


def send_to_the_back(txn: Transaction, outcome: Outcome, cause: str) -> None:
    """Queue a request again, behind all the others of its host."""
    queued = outcome.lease.queued
    then = replace(
        queued.without_redirects(),
        spec=replace(queued.spec, priority=-MAX_PRIORITY),
        due=None,
        lifo=False,
        previous=txn.next_seq,
    )
    txn.emit(RequestRetried, queued, outcome.sent, outcome.status, then, cause)


def note_cut(txn: Transaction, queued: QueuedRequest) -> None:
    """Count a request that was dropped for `reason_to_cut`."""
    name, url = family_of(queued.url), queued.url.bare[:_MAX_NAME_LENGTH]
    known = txn.get(schema.TRAPS, name.encode()) or Trap(url)
    trap = Trap(_common_prefix(known.prefix, url), known.cut + 1)
    txn.emit(TrapFound, queued.fingerprint, name, trap)


def compare_page(
    txn: Transaction,
    queued: QueuedRequest,
    parsed: Parsed,
    signature: PageSignature,
    settings: Settings,
) -> None:
    """Note whether a page has brought anything new. Its links must not have been queued yet."""
    earlier = txn.get(schema.VISITS, queued.fingerprint)
    if earlier and earlier.run == txn.state.run and earlier.digest == signature.digest:
        return  # A second try, which would find all its passages taken.

    url, parent = split_url(queued.spec.url), _parent_visit(txn, queued)
    name = family_of(url)
    unseen = [passage for passage in signature.passages if not txn.get(schema.PASSAGES, passage)]
    own_links, first_links = [], {}
    if not unseen:
        own_links = [link for link in _unseen_links(txn, parsed) if family_of(link) == name]
        # A sitemap may have queued these already, and still lack the end of the list.
        links = signature.links.items()
        first_links = {key: link for key, link in links if not txn.get(schema.PASSAGES, key)}
    shapes = [shape_of(split_url(link)) for link in first_links.values()]
    visit = Visit(
        run=txn.state.run,
        digest=signature.digest,
        changed=earlier is None or earlier.digest != signature.digest,
        family=name,
        is_new=bool(unseen),
        leads_to=tuple(dict.fromkeys(shapes))[:_MAX_SHAPES_LED_TO],
        lookahead=_lookahead(parent, len(own_links)),
    )
    led_to = _led_to(txn, visit)
    is_list = any(shape.content >= _PROMISING_SCORE for shape in led_to)
    is_useful = visit.is_new or any(shape.lists >= _PROMISING_SCORE for shape in led_to)

    families = _families_after(txn, url, visit, parent, is_useful=is_useful)
    shape_name = shape_of(url)
    old = txn.get(schema.SHAPES, shape_name.encode()) or Shape()
    shape = Shape(
        content=_score(old.content, visit.is_new),
        lists=_score(old.lists, visit.is_new or is_list),
        pages=min(old.pages + 1, _TRIAL_PAGES),
    )
    txn.emit(
        PageCompared,
        queued.fingerprint,
        families,
        shapes={shape_name: shape} if shape != old else {},
        passages=b"".join([*unseen, *first_links]),
        visit=visit if settings.stop_at_traps else None,
    )
    if not settings.stop_at_traps and own_links and not is_useful:
        _warn_once(txn, queued, name, own_links[0], settings)


def _families_after(
    tables: Tables, url: Url, visit: Visit, parent: Visit | None, *, is_useful: bool
) -> dict[str, Family]:
    """The rows of FAMILIES that a page changes."""
    names = [visit.family]
    if tables.get(schema.FAMILIES, visit.family.encode()) is None:
        names.append(_first_pages_of(url))
    if visit.is_new and parent and not parent.is_new:
        names.append(parent.family)  # It has led somewhere after all.

    rows = {}
    for name in names:
        old = tables.get(schema.FAMILIES, name.encode())
        family = old or Family()
        new = Family(0 if is_useful else family.streak + 1, family.changed or visit.changed)
        if new != old:
            rows[name] = new
    return rows


def _warn_once(
    txn: Transaction, queued: QueuedRequest, name: str, link: Url, settings: Settings
) -> None:
    is_trap = _family(txn, name, link).streak >= WARNING_STREAK and not _is_exempt(link, settings)
    if is_trap and txn.get(schema.TRAPS, name.encode()) is None:
        prefix = _common_prefix(queued.url.bare, link.bare)[:_MAX_NAME_LENGTH]
        txn.emit(TrapFound, queued.fingerprint, name, Trap(prefix))


def _family(tables: Tables, name: str, url: Url) -> Family:
    """A family's row. One that has had no page is judged by the first pages of the others.

    Otherwise a site that invents a new section in each link would never be cut.
    """
    own = tables.get(schema.FAMILIES, name.encode())
    return own or tables.get(schema.FAMILIES, _first_pages_of(url).encode()) or Family()


def _first_pages_of(url: Url) -> str:
    """The name of the row that counts the first page of each of a host's families."""
    return url.host


def _parent_visit(tables: Tables, queued: QueuedRequest) -> Visit | None:
    """This run's visit to the page that linked to a request. A sitemap, for one, has none."""
    visit = tables.get(schema.VISITS, queued.parent_page) if queued.parent_page else None
    return visit if visit and visit.run == tables.state.run else None


def _unseen_links(tables: Tables, parsed: Parsed) -> list[Url]:
    """The URLs that a page is the first to link to."""
    return [
        split_url(link.spec.url)
        for link in parsed.links
        if not link.drop_reason and not tables.is_duplicate(tables.seen_entry(link.fingerprint))
    ]


def _led_to(tables: Tables, visit: Visit) -> Iterable[Shape]:
    return [tables.get(schema.SHAPES, name.encode()) or Shape() for name in visit.leads_to]


def _lookahead(parent: Visit | None, own_links: int) -> int:
    """How far a chain may go on from a page with so many unseen links into its own family."""
    if parent is None or parent.is_new:
        return LOOKAHEAD if own_links <= 2 else 0  # Its first page links both back and forward.
    return max(parent.lookahead - 1, 0) if own_links <= 1 else 0


def _score(score: int, is_earned: bool) -> int:
    return min(score + 1, _MAX_SCORE) if is_earned else max(score - 1, 0)


def _common_prefix(one: str, other: str) -> str:
    equal = takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))
    return "".join(character for character, _ in equal)
