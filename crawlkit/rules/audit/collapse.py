"""The audit's first pass: finds what used to tell pages apart, and is now the same on many.

That is an item, its longest field, or the target of a redirect.
"""

from collections import Counter
from collections.abc import Collection

import attrs

from crawlkit.model.page_results import PageResult, ResultKind
from crawlkit.model.verdicts import Baseline, DoubtKind, Profile, Suspicion

# A comparison needs this many pages or items, and so many must share something to be suspected.
ENOUGH = 5
# Past this many groups, those of one page are forgotten. That misses little, since a site serves
# its placeholders at one time, and so they come close together among the results.
_MAX_GROUPS = 200_000

_SHARED_CAUSES = ("it gave the same item as other pages", "it gave the same text as other pages")
SOFT_404_CAUSE = "it gave what the site gives for an unknown id"


def redirect_suspicion(landing: str) -> Suspicion:
    return Suspicion(DoubtKind.REDIRECTED, f"it was redirected to {landing}")


@attrs.define
class _Group:
    """The pages that share one signature or one redirect target."""

    pages: int = 0
    changed: int = 0  # Known pages that gave something else before.
    is_placeholder: bool = False  # An earlier audit has found it to be one.


class Collapses:
    """Give `count` every result of a run. Then it can say which of them are doubtful."""

    def __init__(
        self, baseline: Baseline, max_drop: float | None, soft_404s: Collection[int] = ()
    ) -> None:
        # A callback that has been renamed is added, with the profile that its pages had before.
        self.profiles = dict(baseline.profiles)
        self._max_drop = max_drop
        self._soft_404s = soft_404s
        self._groups: dict[tuple[str, int] | str, _Group] = {}
        self._limit = _MAX_GROUPS
        self._pages: Counter[str] = Counter()
        self._productive: set[str] = set()  # Callbacks.

    def count(self, result: PageResult) -> None:
        callback, old = result.record.callback, result.old_signatures
        self._pages[callback] += 1
        if result.old_callback in self.profiles:
            self.profiles.setdefault(callback, self.profiles[result.old_callback])
        if result.produced:
            self._productive.add(callback)
        if result.landing:
            self._join(result.landing)
        # Equal hashes would otherwise count the page twice.
        for signature in set(result.record.signatures):
            group = self._join((callback, signature))
            if old is not None and signature not in old:
                group.changed += 1
            if result.is_placeholder and result.suspicion:
                group.is_placeholder |= result.suspicion.signature == signature

    def _join(self, key: tuple[str, int] | str) -> _Group:
        group = self._groups.get(key)
        if group is None:
            if len(self._groups) >= self._limit:
                self._groups = {key: old for key, old in self._groups.items() if old.pages > 1}
                self._limit = len(self._groups) + _MAX_GROUPS
            group = self._groups[key] = _Group()
        group.pages += 1
        return group

    def is_unique(self, result: PageResult, position: int) -> bool:
        """Whether no other page has the signature at that position of the result's."""
        signatures = result.record.signatures
        if position >= len(signatures):
            return True  # Its item has nothing but the page's own URL and id.
        group = self._groups.get((result.record.callback, signatures[position]))
        return group is None or group.pages == 1

    def may_become_placeholder(self, result: PageResult) -> bool:
        """Whether a page shares with another what used to differ, as the first few stubs do."""
        profile = self.profiles.get(result.record.callback)
        if profile is None or result.gave_the_same:
            return False
        used_to_differ = enumerate((profile.items_differ, profile.texts_differ))
        return any(differed and not self.is_unique(result, at) for at, differed in used_to_differ)

    def suspicion_of(self, result: PageResult) -> Suspicion | None:
        """Why the result is doubtful, in the light of all the others."""
        page, own = result.record, result.suspicion
        if result.believed or result.is_placeholder or result.kind is ResultKind.SPARED:
            return own
        if result.walk and page.signatures and page.signatures[0] in self._soft_404s:
            return Suspicion(DoubtKind.SOFT_404, SOFT_404_CAUSE, page.signatures[0])
        profile = self.profiles.get(page.callback)
        if profile and not result.is_blank and (shared := self._placeholder(result, profile)):
            return shared
        sharing = self._groups.get(result.landing) if result.landing else None
        if sharing and sharing.pages >= (ENOUGH if result.has_moved else 2):
            return self._shared_redirect(result, sharing)
        is_empty = result.kind in (ResultKind.READ, ResultKind.UNREAD) and not result.produced
        counts = result.compared or (result.walk and result.kind is ResultKind.READ)
        if own is None and is_empty and counts and page.callback in self._productive:
            # A first run can begin in a maintenance window, before its callback has ever worked.
            return Suspicion(DoubtKind.EMPTY, "it produced nothing")
        return own

    def _placeholder(self, result: PageResult, profile: Profile) -> Suspicion | None:
        if self._max_drop is None:
            return None
        page = result.record
        used_to_differ = (profile.items_differ, profile.texts_differ)
        for position, signature in enumerate(page.signatures):
            group = self._groups.get((page.callback, signature))
            is_as_before = signature in (result.old_signatures or ())
            if group is None or is_as_before or not used_to_differ[position]:
                continue
            # A `once` page would never be corrected, so it needs no large share of the pages.
            share = 0 if page.once else self._max_drop
            is_large = group.pages >= ENOUGH and group.pages > share * self._pages[page.callback]
            if is_large or group.changed >= ENOUGH or group.is_placeholder:
                return Suspicion(DoubtKind.PLACEHOLDER, _SHARED_CAUSES[position], signature)
        return None

    def _shared_redirect(self, result: PageResult, sharing: _Group) -> Suspicion:
        """A few URLs may be aliases of one page. A new item that many lead to is a notice."""
        suspicion = redirect_suspicion(result.landing)
        signatures = result.record.signatures
        is_new_item = signatures and signatures != result.old_signatures
        if is_new_item and sharing.pages >= ENOUGH and self.profiles:
            return suspicion._replace(kind=DoubtKind.PLACEHOLDER)
        return suspicion
