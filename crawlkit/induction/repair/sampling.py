"""Chooses the old pages from which a repair learns."""

from collections import defaultdict
from itertools import chain, islice, zip_longest
from typing import NamedTuple

from crawlkit.model.request import NO_CALLBACK, SITEMAP_CALLBACK
from crawlkit.model.values import digest, unpack
from crawlkit.replay.archive import Archive, PageVersion
from crawlkit.rules.items.prepare import is_empty

PAGES_PER_CALLBACK = 30
# Pages are of one kind if their items have the same fields filled. Each kind gets this many places
# in the sample before any gets more, so that a rare field is seen both present and absent.
_PAGES_PER_KIND = 4
_MOST_KINDS = 50


class _Choice(NamedTuple):
    """A page that may be sampled. These sort newest run first, and then in a fixed random order."""

    age: int
    order: bytes
    seq: int


def sample_pages(archive: Archive) -> list[PageVersion]:
    """For each callback, some of the pages that it read well."""
    by_callback: dict[str, dict[frozenset[str], list[_Choice]]] = defaultdict(dict)
    for version in archive.versions.values():
        callback = version.queued.spec.callback
        # A doubtful page may show the new design already, and would pass for one without the field.
        is_trusted = not version.raised and (version.cleared or not version.doubtful)
        has_body = version.page is not None and version.page.body
        if not is_trusted or not has_body or callback in (NO_CALLBACK, SITEMAP_CALLBACK):
            continue
        kinds, kind = by_callback[callback], _filled_fields(archive, version)
        if kind not in kinds and len(kinds) >= _MOST_KINDS:
            kind = frozenset()
        choices = kinds.setdefault(kind, [])
        choices.append(_Choice(-version.run, digest(version.queued.fingerprint), version.seq))
        if len(choices) > 2 * PAGES_PER_CALLBACK:
            choices[:] = sorted(choices)[:PAGES_PER_CALLBACK]
    chosen = [seq for kinds in by_callback.values() for seq in _choose(list(kinds.values()))]
    return [archive.versions[seq] for seq in sorted(chosen)]


def _choose(kinds: list[list[_Choice]]) -> list[int]:
    """Take a few pages of each kind in turn, and then the best of the rest."""
    ranked = [sorted(choices) for choices in kinds]
    in_turns = chain.from_iterable(zip_longest(*(each[:_PAGES_PER_KIND] for each in ranked)))
    rest = sorted(choice for each in ranked for choice in each[_PAGES_PER_KIND:])
    choices = chain(filter(None, in_turns), rest)
    return [choice.seq for choice in islice(choices, PAGES_PER_CALLBACK)]


def _filled_fields(archive: Archive, version: PageVersion) -> frozenset[str]:
    emitted = archive.items.emitted_by(version.queued, version.run)
    items = emitted or archive.items.repeated_by(version.queued)
    fields = unpack(items[0].data) if items else {}
    return frozenset(name for name, value in fields.items() if not is_empty(value))
