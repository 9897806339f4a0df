"""What is normal for a callback: the sums over its recent pages in accepted runs."""

from collections.abc import Iterable

from msgspec.structs import replace

from crawlkit.model.verdicts import RUNS_TO_REMOVE, USUAL_SHARE, Baseline, Profile, Sample, Tally
from crawlkit.rules.audit.collapse import ENOUGH
from crawlkit.rules.audit.totals import CallbackTotals, RunTotals

# New pages differ by chance, so their callback's baseline goes back for more of them.
_ENOUGH_NEW_PAGES, _MAX_RUNS_FOR_NEW_PAGES = 50, 10


def like_for_like(profile: Profile, now: CallbackTotals) -> Tally:
    """The part of a callback's baseline with which the current run should be compared.

    The current run leaves out the pages that were doubtful before. If it mostly revisits pages, so
    does the baseline. If its pages are mostly new, like tonight's stories, some of them will be
    doubtful as some of last night's were, so the baseline keeps its own.
    """
    normal = Tally.sum(sample.normal for sample in profile.samples)
    return normal if now.revisits and normal.pages >= ENOUGH else _all_pages(profile.samples)


def next_baseline(run: RunTotals) -> Baseline:
    """What the next run is to be compared with, once this one has been accepted."""
    state, profiles = run.state, dict(run.profiles)
    if state.baseline_run and run.follows_an_edit:
        profiles = {name: _after_edit(run, profile) for name, profile in profiles.items()}
    for name, callback in run.callbacks.items():
        profiles[name] = _next_profile(run, callback, profiles.get(name) or Profile())
    complete_runs = run.baseline.complete_runs + ((state.run,) if state.complete else ())
    # Carried pages may no longer be linked, so the next run is not expected to find their items.
    found_by_links = run.found - run.found_by_carrying
    found = min(run.found, max(found_by_links, run.baseline.found))
    return Baseline(
        edition="" if state.was_edited else state.invocation.edition,
        found=found,
        complete=state.complete,
        complete_runs=complete_runs[1 - RUNS_TO_REMOVE :],
        start_pages=tuple(run.working_starts),
        start_checksum=run.start_checksum,
        profiles=profiles,
    )


def _after_edit(run: RunTotals, profile: Profile) -> Profile:
    """Mark a profile as older than the edit, since the run may not have fetched its pages."""
    comparisons = profile.comparisons if run.state.complete else {}
    return replace(profile, predates_edit=True, comparisons=comparisons)


def _next_profile(run: RunTotals, callback: CallbackTotals, old: Profile) -> Profile:
    starts_again = old.predates_edit or run.state.is_overruled
    # After `accept`, the new normal includes the pages that were doubtful by the old one.
    sample = Sample(normal=callback.sample.all_pages) if run.state.is_overruled else callback.sample
    samples = [] if starts_again else list(old.samples)
    if _informative([sample]).pages:
        samples.insert(0, sample)
    # A quiet night erases nothing: older runs stay until the newer ones have enough pages.
    while _informative(samples[:-1]).pages >= _pages_to_keep(callback, runs=len(samples)):
        samples.pop()

    known, everything = _informative(samples), _all_pages(samples)
    usual = [name for name, count in known.filled.items() if _is_usual(count, known.items)]
    longest_fields = (name for name, _ in callback.longest_fields.most_common() if name)
    profile = Profile(
        samples=samples,
        has_produced=known.produced > 0 or (old.has_produced and not starts_again),
        is_reliable=_is_usual(everything.produced, everything.pages),
        usual_fields=tuple(usual),
        longest_field=next(longest_fields, old.longest_field),
        items_differ=_is_usual(known.unique_items, known.with_items),
        texts_differ=_is_usual(known.unique_texts, known.with_items),
        comparisons=dict(old.comparisons),
        unsteady_fields=old.unsteady_fields,
    )
    for field in run.field_changes(callback):
        if not field.has_mostly_changed:
            profile.comparisons[field.name] = profile.comparisons.get(field.name, 0) + 1
        elif not old.predates_edit and field.name not in profile.unsteady_fields:
            profile.unsteady_fields += (field.name,)
    return profile


def _pages_to_keep(callback: CallbackTotals, runs: int) -> int:
    return ENOUGH if callback.revisits or runs > _MAX_RUNS_FOR_NEW_PAGES else _ENOUGH_NEW_PAGES


def _all_pages(samples: Iterable[Sample]) -> Tally:
    return Tally.sum(sample.all_pages for sample in samples)


def _informative(samples: Iterable[Sample]) -> Tally:
    """If a fifth of last night's pages were a maintenance notice, a title is still usual."""
    return Tally.sum(each for one in samples for each in (one.normal, one.doubtful))


def _is_usual(count: int, out_of: int) -> bool:
    return out_of > 0 and count / out_of >= USUAL_SHARE
