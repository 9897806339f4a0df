"""Walks through rising ids, keeping a window of `max_misses` ids open past the highest hit."""

import re

import attrs
from msgspec.structs import replace

from crawlkit.model import schema
from crawlkit.model.events import RequestIssued, WalkMoved
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.request import Fingerprinter, fingerprint
from crawlkit.model.results import CandidateRequest, WalkPlan
from crawlkit.model.rows import Walk
from crawlkit.model.settings import Settings
from crawlkit.model.values import digest
from crawlkit.rules.fetching import admission, scope
from crawlkit.rules.fetching.admission import Origin
from crawlkit.rules.transaction import Transaction
from crawlkit.web.urls import Url, parse_url

# `{}` in a URL, with an optional format for an integer, such as `{:06d}`.
PLACEHOLDER = re.compile(r"\{0?(:(0[<>]?\d{1,2})?[dxX]?)?\}")
# An error is no miss, so the walk looks past it, but only for this many windows of errors.
_ERROR_WINDOWS = 3


def url_for(template: str, number: int) -> Url | None:
    """The URL of one id, or None if that cannot be fetched."""
    return parse_url(PLACEHOLDER.sub(lambda match: match[0].format(number), template))


def begin(txn: Transaction, plan: WalkPlan, origin: Origin, settings: Settings) -> None:
    """Issue a walk's first window. In an incremental job, it goes on after its highest hit."""
    spec = plan.template
    key = digest([spec.url, spec.callback, spec.sid, plan.start])
    old = txn.get(schema.WALKS, key)
    if old and old.run == txn.state.run:
        return  # The start requests are being read again, after a restart.
    hit = old.hit if old else plan.start - 1
    spec = admission.store_large_values(txn, spec)
    walk = Walk(
        template=attrs.evolve(origin, walk=key).request(0, spec, b""),
        start=plan.start,
        max_misses=plan.max_misses,
        run=txn.state.run,
        hit=hit,
        runner_up=hit,
        issued=hit,
        reach=max(old.reach, old.issued) if old else hit,
        has_404s=old.has_404s if old else False,
    )
    _look_past(txn, walk, hit, settings, continued=old is not None)


def hit(txn: Transaction, queued: QueuedRequest, settings: Settings) -> None:
    """Note that an id was a page, and move the window on if it is the highest so far."""
    walk = _walk_of(txn, queued)
    if walk is None or queued.walk_id <= walk.runner_up or queued.walk_id == walk.hit:
        return
    runner_up, highest = sorted((walk.hit, queued.walk_id))
    errors = walk.errors if highest == walk.hit else 0
    walk = replace(walk, hit=highest, runner_up=runner_up, errors=errors)
    _look_past(txn, walk, highest, settings)


def missed(txn: Transaction, queued: QueuedRequest, *, not_found: bool = False) -> None:
    """Note that an id was no page. This also takes back a hit that has proved to be a miss."""
    walk = _walk_of(txn, queued)
    if walk is None:
        return
    if walk.hit == queued.walk_id:
        walk = replace(walk, hit=walk.runner_up)
    if not_found:
        walk = replace(walk, has_404s=True)
    txn.emit(WalkMoved, queued.walk, walk, missed=True)


def failed(txn: Transaction, queued: QueuedRequest, settings: Settings) -> None:
    """Note that an id gave an error. It may be a page, so the walk looks past it."""
    _look_past_error(txn, queued, settings, allowed_errors=0)


def doubted(txn: Transaction, queued: QueuedRequest, settings: Settings) -> None:
    """Note that an id's items lack usual fields, which counts as an error.

    A maintenance page still gives the fields that come from no page, such as the id, so it must
    not lead the walk on for ever. After a redesign, though, the walk must get as far as before.
    """
    _look_past_error(txn, queued, settings, allowed_errors=txn.state.baseline.profile.found)


def _look_past_error(
    txn: Transaction, queued: QueuedRequest, settings: Settings, *, allowed_errors: int
) -> None:
    """`allowed_errors` raises the limit on errors past the highest hit."""
    walk = _walk_of(txn, queued)
    if walk is None or queued.walk_id <= walk.hit:
        return
    if walk.errors < max(allowed_errors, _ERROR_WINDOWS * walk.max_misses):
        _look_past(txn, replace(walk, errors=walk.errors + 1), queued.walk_id, settings)


def _walk_of(txn: Transaction, queued: QueuedRequest) -> Walk | None:
    return txn.get(schema.WALKS, queued.walk) if queued.walk else None


def _look_past(
    txn: Transaction, walk: Walk, anchor: int, settings: Settings, *, continued: bool = False
) -> None:
    """Save the walk, and issue the ids up to `max_misses` past `anchor` that it has not yet."""
    template, last = walk.template, max(walk.issued, anchor + walk.max_misses)
    txn.emit(WalkMoved, template.walk, replace(walk, issued=last), continued=continued)
    origin, fingerprinter = Origin.of(template), Fingerprinter(txn.state.ignored_params)
    for number in range(walk.issued + 1, last + 1):
        url = url_for(template.spec.url, number)
        if url is None:
            continue
        spec = replace(template.spec, url=url.text)
        link = CandidateRequest(*fingerprinter.apply(spec, fingerprint(spec, url)))
        drop_reason = scope.check_scope(spec, url, template.depth, settings, txn.now)
        # An id that a link has reached is still issued, or the walk would not learn of the hit.
        # Only one that was carried over from an earlier run is the walk's own already.
        is_carried = number <= walk.reach and txn.is_duplicate(txn.seen_entry(link.fingerprint))
        if drop_reason:
            admission.drop_link(txn, link, origin, drop_reason)
        elif not is_carried:
            queued = admission.new_request(txn, link, origin)
            txn.emit(RequestIssued, replace(queued, walk_id=number))
