"""Chooses the pages that a run fetches once more, when it has nothing else to do.

A *second try* of a doubtful page lets a short maintenance window heal within the run. If the whole
site is down for the night, that would only double the load: a few pages of each group go first, and
the rest follow only if one of those heals.

A *spot check* fetches in full a page that a version or a 304 has spared. If those show that a host
lies, all its other spared pages follow.
"""

from collections import Counter
from collections.abc import Mapping

from crawlkit.model.page_results import PageResult, ResultKind
from crawlkit.model.verdicts import DoubtKind, Profile

SECOND_TRIES_FIRST = 5
SPOT_CHECK_SHARE, FEWEST_SPOT_CHECKS, LARGEST_SPOT_CHECK_SHARE = 0.02, 10, 0.2
# A host lies if more than this share of its checked pages have other items or links.
LYING_SHARE = 0.1

_SPOT_CHECK = "spot check"


def group_of(result: PageResult) -> str:
    """Why the result may be fetched again. Pages of one group probably share a fault."""
    if result.doubt_kind:
        age = "new" if result.compared else "known"
        return f"{result.record.callback} {result.doubt_kind} {age}"
    return _SPOT_CHECK if _was_spared(result) else ""


def _was_spared(result: PageResult) -> bool:
    return bool(result.host) and result.has_lied is None


def spot_check_count(spared: int) -> int:
    """How many of that many spared pages are fetched in full."""
    wanted = max(int(SPOT_CHECK_SHARE * spared), FEWEST_SPOT_CHECKS)
    return min(wanted, int(LARGEST_SPOT_CHECK_SHARE * spared))


class Rechecks:
    """Give `count` every result of a run, call `plan`, and then ask `takes` about each again."""

    def __init__(self, profiles: Mapping[str, Profile]) -> None:
        self._profiles = profiles
        # By group, or for spared pages by the run that last fetched them and their host.
        self._waiting: Counter[str] = Counter()
        self._spared: Counter[tuple[int, str]] = Counter()
        self._tried: Counter[str] = Counter()
        self._healed: set[str] = set()
        self._allowed: Counter[str | tuple[int, str]] = Counter()
        # By host: the pages that were fetched in full although their version was as before.
        self.checked: Counter[str] = Counter()
        self._lies: Counter[str] = Counter()

    def count(self, result: PageResult) -> None:
        if result.has_lied is not None:
            self.checked[result.host] += 1
            self._lies[result.host] += result.has_lied
        if result.retry_group:
            self._tried[result.retry_group] += 1
            if result.produced and not result.suspicion:
                self._healed.add(result.retry_group)
        elif self._deserves_second_try(result):
            self._waiting[group_of(result)] += 1
        elif result.host and _was_spared(result):
            self._spared[result.record.fetched_run, result.host] += 1

    def lies(self, host: str) -> bool:
        return self._lies[host] > LYING_SHARE * self.checked[host]

    def plan(self, lying_hosts: set[str]) -> bool:
        """Decide how many pages of each kind to fetch now. Returns whether there are any."""
        for group, waiting in self._waiting.items():
            first = SECOND_TRIES_FIRST - self._tried[group]
            self._allowed[group] = waiting if group in self._healed else first
        checked = self._tried[_SPOT_CHECK]
        left = spot_check_count(self._spared.total() + checked) - checked
        for (run, host), spared in sorted(self._spared.items()):
            self._allowed[run, host] = spared if host in lying_hosts else min(spared, left)
            left -= spared
        return any(count > 0 for count in self._allowed.values())

    def takes(self, result: PageResult) -> bool:
        """Whether to fetch this page again. Each yes uses up a place in the plan."""
        key: str | tuple[int, str] = (result.record.fetched_run, result.host)
        if self._deserves_second_try(result):
            key = group_of(result)
        elif not _was_spared(result):
            return False
        if result.retry_group or self._allowed[key] <= 0:
            return False
        self._allowed[key] -= 1
        return True

    def _deserves_second_try(self, result: PageResult) -> bool:
        kind = result.doubt_kind
        if not (kind and result.is_get) or result.kind is ResultKind.MISSING:
            return False
        if kind in (DoubtKind.REDIRECTED, DoubtKind.PLACEHOLDER):
            return True
        if kind is DoubtKind.SOFT_404:
            return result.gave_something_else  # It was a real page, so this may be a notice.
        profile = self._profiles.get(result.record.callback)
        return profile is not None and profile.is_reliable
