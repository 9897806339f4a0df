"""Adds up what a run's pages gave, for each callback and for the run as a whole."""

from collections.abc import Iterable

from crawlkit.model.queued import QueuedRequest
from crawlkit.model.rows import Failure, JobState
from crawlkit.model.verdicts import PageTally, Profile, Quality, Sample, Tally
from crawlkit.rules.tables import Tables

MAX_EXAMPLES = 3
# Items whose keys are data, such as a dict by product id, would otherwise grow a row without end.
MAX_FIELDS = 500

_CHECKSUM_BYTES = 7


def add_page(tables: Tables, queued: QueuedRequest, page: PageTally, times: int) -> None:
    """Count a page in the current run, or with `times` = -1 take it out again."""
    state = tables.state
    state.profile.found += times * page.found
    if queued.start:
        _add_start(state, queued, times, proven=page.proven_start, produced=page.produced)
    profile = tables.profile_to_change(queued.spec.callback)
    if page.produced:
        profile.has_produced = True
    if not page.compared:
        return

    if page.returning:
        profile.current.returning += times
    tally = profile.current.tallies[page.quality]
    tally.pages += times
    tally.items += times * page.items
    if page.produced:
        tally.produced += times
    filled = tally.filled
    for name, count in page.filled.items():
        if name in filled or len(filled) < MAX_FIELDS:
            filled[name] = filled.get(name, 0) + times * count
    if times > 0:
        _keep_examples(profile, queued.spec.url, page)


def _keep_examples(profile: Profile, url: str, page: PageTally) -> None:
    if len(profile.urls) < MAX_EXAMPLES and url not in profile.urls:
        profile.urls.append(url)
    by_field = profile.urls_by_empty_field
    for name, count in page.filled.items():
        if count < page.items and (name in by_field or len(by_field) < MAX_FIELDS):
            urls = by_field.setdefault(name, [])
            if len(urls) < MAX_EXAMPLES and url not in urls:
                urls.append(url)


def add_failure(tables: Tables, failure: Failure, times: int) -> None:
    """Count a failed request in the current run, or with `times` = -1 take it out again."""
    queued = failure.queued
    if queued.start:
        _add_start(tables.state, queued, times, proven=failure.proven_start, produced=False)
    if failure.compared:
        tables.profile_to_change(queued.spec.callback).current.failed += times


def _add_start(
    state: JobState, queued: QueuedRequest, times: int, *, proven: bool, produced: bool
) -> None:
    profile = state.profile
    checksum = profile.seed_sum + times * int.from_bytes(queued.fingerprint[-_CHECKSUM_BYTES:])
    profile.seed_sum = checksum % 256**_CHECKSUM_BYTES
    if produced and not queued.walk:
        profile.productive_starts += times
    if proven:
        profile.proven_starts += times
        if not produced:
            profile.silent_starts += times


def total(samples: Iterable[Sample], qualities: Iterable[Quality] = Quality) -> Tally:
    """The sum of those samples' pages that have one of the qualities."""
    result = Tally()
    for sample in samples:
        for quality in qualities:
            tally = sample.tallies[quality]
            result.pages += tally.pages
            result.produced += tally.produced
            result.items += tally.items
            for name, count in tally.filled.items():
                result.filled[name] = result.filled.get(name, 0) + count
    return result
