"""The changes as a person would count them: items added, removed, and changed field by field."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import attrs

from crawlkit.model.events import ItemStaged
from crawlkit.model.rows import PreparedItem
from crawlkit.model.values import digest, unpack
from crawlkit.replay.archived_items import LiveItem
from crawlkit.replay.findings import Examples
from crawlkit.store.changes import old_values

MOST_EXAMPLES = 3
# Further fields are counted as one. A spider may use scraped text for its fields' names.
MOST_FIELDS = 100
OTHER_FIELDS = "(other fields)"
ABSENT: Any = object()


class _UnpackedItem(NamedTuple):
    key: bytes
    fields: dict[str, Any]


@attrs.define
class Differences:
    """How all the replayed pages' items differ from the job's."""

    volatile: Sequence[str] = ()
    added: Examples = attrs.Factory(lambda: Examples(MOST_EXAMPLES))
    removed: Examples = attrs.Factory(lambda: Examples(MOST_EXAMPLES))
    changed: int = 0
    fields: dict[str, Examples] = attrs.Factory(dict)  # With the values before and after.

    def __bool__(self) -> bool:
        return bool(self.added.count or self.removed.count or self.changed)

    def note(
        self, url: str, removed: Sequence[LiveItem | ItemStaged], added: Sequence[PreparedItem]
    ) -> None:
        """Count the items that one page has lost and gained. A pair of them is one changed item."""
        old = [_UnpackedItem(item.key, unpack(item.data)) for item in removed]
        new = [_UnpackedItem(item.key, unpack(item.data)) for item in added]
        replaced = _pair_up(old, new)
        for place, item in enumerate(new):
            if place in replaced:
                self._note_pair(url, old[replaced[place]].fields, item.fields)
            else:
                self.added.add(url, item.fields)
        for place in sorted(set(range(len(old))) - set(replaced.values())):
            self.removed.add(url, old[place].fields)

    def _note_pair(self, url: str, old: dict[str, Any], new: dict[str, Any]) -> None:
        self.changed += 1
        for name in old_values(old, new, self.volatile):
            has_room = name in self.fields or len(self.fields) < MOST_FIELDS
            group = name if has_room else OTHER_FIELDS
            examples = self.fields.setdefault(group, Examples(MOST_EXAMPLES))
            examples.add(url, (old.get(name, ABSENT), new.get(name, ABSENT)))


def _pair_up(old: list[_UnpackedItem], new: list[_UnpackedItem]) -> dict[int, int]:
    """Map the place of each new item to that of the old one which it most likely replaces."""
    by_key = {item.key: place for place, item in enumerate(old) if item.key}
    pairs = {place: by_key.pop(item.key) for place, item in enumerate(new) if item.key in by_key}
    if len(old) > 1 or len(new) > 1:
        _pair_by_values(old, new, pairs)
    taken = set(pairs.values())
    lone_old = [place for place in range(len(old)) if place not in taken]
    lone_new = [place for place in range(len(new)) if place not in pairs]
    if len(lone_old) == len(lone_new):
        pairs.update(zip(lone_new, lone_old, strict=True))
    return pairs


def _pair_by_values(
    old: list[_UnpackedItem], new: list[_UnpackedItem], pairs: dict[int, int]
) -> None:
    """Add the pairs that share a value which only one old item had."""
    owners = defaultdict(list)
    for place, item in enumerate(old):
        for field in item.fields.items():
            owners[digest(field)].append(place)
    taken = set(pairs.values())
    for place, item in enumerate(new):
        if place in pairs:
            continue
        shared = [owners.get(digest(field), ()) for field in item.fields.items()]
        votes = Counter(places[0] for places in shared if len(places) == 1)
        best = next((owner for owner, _ in votes.most_common() if owner not in taken), None)
        if best is not None:
            pairs[place] = best
            taken.add(best)
