"""What is normal for a spider: each callback's recent pages in accepted runs."""

from crawlkit.model.history import ChangeCounts
from crawlkit.model.rows import Invocation, JobState
from crawlkit.model.settings import Settings
from crawlkit.model.values import digest
from crawlkit.model.verdicts import Baseline, ProblemKind, Profile, Quality, Sample, Tally
from crawlkit.rules.profiles import total
from crawlkit.rules.tables import Tables

# A comparison needs this many pages on each side.
ENOUGH_PAGES = 5
# A field is usual, and a callback reliable, at this share.
USUAL_SHARE = 0.9

# Blank pages teach nothing. If a fifth of last night's pages were a maintenance notice, a title
# is still usual tonight.
_INFORMATIVE = (Quality.NORMAL, Quality.DOUBTFUL)


def scope_hash(settings: Settings, start_urls: list[str]) -> str:
    """A hash of all, besides its code and seed list, that decides what a spider finds."""
    scope = [
        start_urls,
        sorted(settings.allowed_domains),
        sorted(settings.handle_statuses),
        settings.max_depth,
        settings.max_age,
        settings.robots_txt_obey,
        settings.follow_refresh,
        settings.ignore_params,
        settings.item_key,
        settings.content_key,
        settings.required_fields,
        settings.volatile_fields,
    ]
    choices = [settings.include_url_regex, settings.exclude_url_regex, settings.render_in_browser]
    scope += [*choices, settings.stop_at_traps, settings.skip_copies]
    return digest(scope).hex()


def differs(old: Invocation | Baseline, new: Invocation) -> bool:
    """Whether the spider's code, its seed list, or a scope or item setting has changed."""
    if (old.source, old.urls_hash) != (new.source, new.urls_hash):
        return True
    # Format 1 did not record the settings.
    return bool(old.scope) and old.scope != new.scope


def is_edited(state: JobState) -> bool:
    """Whether the baseline was made by another spider than the current run's."""
    baseline = state.baseline
    if not baseline.run:
        return False
    return baseline.profile.mixed or differs(baseline, state.invocation)


def expected_fields(state: JobState, callback: str, profile: Profile) -> tuple[str, ...]:
    """The fields without which an item of this callback makes its page doubtful."""
    if not profile.usual_fields or not is_edited(state):
        return profile.usual_fields
    # An edit may drop or rename any field, except one whose loss it was meant to fix.
    lost = {problem.subject for problem in state.open_problems}
    usual = profile.usual_fields
    return tuple(name for name in usual if (ProblemKind.FIELD, callback, name) in lost)


def is_reliable(profile: Profile) -> bool:
    """Whether nearly all of the callback's baseline produced something."""
    pages = produced = 0
    for sample in profile.baseline:
        pages += sum(tally.pages for tally in sample.tallies)
        produced += sum(tally.produced for tally in sample.tallies)
    return pages > 0 and produced / pages >= USUAL_SHARE


def end_run(tables: Tables) -> None:
    """Clear the current run's figures. If it was accepted, they join the baseline first."""
    state = tables.state
    edited = is_edited(state)
    for callback in tables.profiled_callbacks():
        profile = tables.profile_to_change(callback)
        if state.is_accepted:
            _learn(profile, edited=edited, overruled=state.is_overruled)
        profile.current, profile.urls, profile.urls_by_empty_field = Sample(), [], {}
    if state.is_accepted:
        invocation = state.invocation
        state.baseline = Baseline(
            run=state.run,
            profile=state.profile,
            source=invocation.source,
            urls_hash=invocation.urls_hash,
            scope=invocation.scope,
        )
        state.open_problems, state.changes = (), ChangeCounts()


def _learn(profile: Profile, *, edited: bool, overruled: bool) -> None:
    """Add the current run's pages to a callback's baseline, and find its usual fields again."""
    sample = profile.current
    current = total([sample])
    if edited or (overruled and current.pages):
        profile.baseline = []
        if current.pages:
            profile.has_produced = current.produced > 0
        # The new normal includes the pages that were doubtful by the old one.
        sample = Sample()
        sample.tallies[Quality.NORMAL] = current
    if total([sample], _INFORMATIVE).pages:
        profile.baseline.insert(0, sample)
    while total(profile.baseline[:-1], _INFORMATIVE).pages >= ENOUGH_PAGES:
        profile.baseline.pop()

    profile.usual_fields = usual_fields_of(total(profile.baseline, _INFORMATIVE))


def usual_fields_of(tally: Tally) -> tuple[str, ...]:
    """The fields that nearly all of those items have."""
    if not tally.items:
        return ()
    return tuple(name for name, count in tally.filled.items() if count / tally.items >= USUAL_SHARE)
