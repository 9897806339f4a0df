"""What is normal for a callback: the sums over its recent pages in accepted runs."""

from collections.abc import Iterable

from crawlkit.model.verdicts import Profile, Sample, Tally
from crawlkit.rules.audit.collapse import ENOUGH

# A field is usual, a callback reliable, and its items all different, at this share.
USUAL_SHARE = 0.9
# Items whose keys are data, such as a dict by product id, would otherwise grow a row without end.
MAX_FIELDS = 500


def add_filled(tally: Tally, filled: dict[str, int]) -> None:
    """Add to a tally's counts by field."""
    totals = tally.filled
    for name, count in filled.items():
        if name in totals:
            totals[name] += count
        elif len(totals) < MAX_FIELDS:
            totals[name] = count


def total(tallies: Iterable[Tally]) -> Tally:
    result = Tally()
    for tally in tallies:
        for name in Tally.__struct_fields__:
            if name != "filled":
                setattr(result, name, getattr(result, name) + getattr(tally, name))
        add_filled(result, tally.filled)
    return result


def all_pages(samples: Iterable[Sample]) -> Tally:
    return total(each for one in samples for each in (one.normal, one.doubtful, one.worthless))


def _informative(samples: Iterable[Sample]) -> Tally:
    """If a fifth of last night's pages were a maintenance notice, a title is still usual."""
    return total(each for one in samples for each in (one.normal, one.doubtful))


def like_for_like(profile: Profile, *, revisits: bool) -> Tally:
    """The part of a callback's baseline with which the current run should be compared.

    The current run leaves out the pages that were doubtful before. If it mostly revisits pages, so
    does the baseline. If its pages are mostly new, like tonight's stories, some of them will be
    doubtful as some of last night's were, so the baseline keeps its own.
    """
    normal = total(sample.normal for sample in profile.samples)
    return normal if revisits and normal.pages >= ENOUGH else all_pages(profile.samples)


def learn(profile: Profile, sample: Sample, *, starts_again: bool) -> Profile:
    """A callback's profile once an accepted run's pages have been added, less its values' part."""
    samples = [] if starts_again else list(profile.samples)
    if _informative([sample]).pages:
        samples.insert(0, sample)
    # A quiet night erases nothing: older runs stay until the newer ones have enough pages.
    while _informative(samples[:-1]).pages >= ENOUGH:
        samples.pop()

    known, everything = _informative(samples), all_pages(samples)
    usual = [name for name, count in known.filled.items() if _is_usual(count, known.items)]
    return Profile(
        samples=samples,
        has_produced=known.produced > 0 or (profile.has_produced and not starts_again),
        is_reliable=_is_usual(everything.produced, everything.pages),
        usual_fields=tuple(usual),
        longest_field=profile.longest_field,
        items_differ=_is_usual(known.unique_items, known.with_items),
        texts_differ=_is_usual(known.unique_texts, known.with_items),
        comparisons=dict(profile.comparisons),
        unsteady_fields=profile.unsteady_fields,
    )


def _is_usual(count: int, out_of: int) -> bool:
    return out_of > 0 and count / out_of >= USUAL_SHARE
