"""The changes as a person would count them: items added, removed, and changed field by field."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import attrs

from crawlkit.model.results import PreparedItem
from crawlkit.model.values import digest, unpack
from crawlkit.replay.archive import Standing
from crawlkit.replay.changes import Change

Fields = dict[str, Any]

MOST_EXAMPLES = 3
MOST_FIELDS = 100
OTHER_FIELDS = "(other fields)"
ABSENT: Any = object()


@attrs.define
class Tally:
    count: int = 0
    # A URL, then the item, or a field's value before and after.
    examples: list[tuple[Any, ...]] = attrs.Factory(list)

    def add(self, *example: Any) -> None:
        self.count += 1
        if len(self.examples) < MOST_EXAMPLES:
            self.examples.append(example)


@attrs.define
class Differences:
    volatile: Sequence[str] = ()
    added: Tally = attrs.Factory(Tally)
    removed: Tally = attrs.Factory(Tally)
    changed: int = 0
    fields: dict[str, Tally] = attrs.Factory(dict)

    def __bool__(self) -> bool:
        return bool(self.added.count or self.removed.count or self.changed)

    def note(self, change: Change) -> None:
        url = change.copy.page.url
        added = [item for item, _ in change.added]
        old, new = [unpack(i.data) for i in change.removed], [unpack(i.data) for i in added]
        partners = _partners(change.removed, added, old, new)
        for n, item in enumerate(new):
            if n in partners:
                self._note_pair(url, old[partners[n]], item)
            else:
                self.added.add(url, item)
        for n in sorted(set(range(len(old))) - set(partners.values())):
            self.removed.add(url, old[n])

    def _note_pair(self, url: str, old: Fields, new: Fields) -> None:
        self.changed += 1
        for name in {**old, **new}:
            before, after = old.get(name, ABSENT), new.get(name, ABSENT)
            if name in self.volatile or (name in old and name in new and _same(before, after)):
                continue
            has_room = name in self.fields or len(self.fields) < MOST_FIELDS
            tally = self.fields.setdefault(name if has_room else OTHER_FIELDS, Tally())
            tally.add(url, before, after)


def _same(one: object, other: object) -> bool:
    """Python takes 1, 1.0 and True for equal, and an output does not."""
    return one == other if type(one) is type(other) is str else digest(one) == digest(other)


def _partners(
    removed: Sequence[Standing], added: Sequence[PreparedItem], old: list[Fields], new: list[Fields]
) -> dict[int, int]:
    """For each of one page's new items, the old one that it most likely replaces."""
    by_key = {item.key: n for n, item in enumerate(removed) if item.key}
    partners = {n: by_key.pop(item.key) for n, item in enumerate(added) if item.key in by_key}
    taken = set(partners.values())
    if len(old) > 1 or len(new) > 1:
        owners = defaultdict(list)
        for n, item in enumerate(old):
            for field in item.items():
                owners[digest(field)].append(n)
        for n, item in enumerate(new):
            # Only a value that one item alone had says which item this was.
            shared = [] if n in partners else [owners.get(digest(field)) for field in item.items()]
            votes = Counter(found[0] for found in shared if found and len(found) == 1)
            if best := [m for m, _ in votes.most_common() if m not in taken]:
                partners[n] = best[0]
                taken.add(best[0])
    lone_old = [n for n in range(len(old)) if n not in taken]
    lone_new = [n for n in range(len(new)) if n not in partners]
    if len(lone_old) == len(lone_new):
        partners.update(zip(lone_new, lone_old, strict=True))
    return partners
