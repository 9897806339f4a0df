"""Walking through rising ids, a window at a time."""

import re

from msgspec.structs import replace

from crawlkit.model import schema
from crawlkit.model.events import WalkMoved
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.request import fingerprint
from crawlkit.model.results import CandidateRequest, WalkPlan
from crawlkit.model.rows import Walk
from crawlkit.model.settings import Settings
from crawlkit.model.values import digest
from crawlkit.rules import scope
from crawlkit.rules.admission import drop_link, issue
from crawlkit.rules.transaction import Transaction
from crawlkit.web.urls import Url, parse_url

PLACEHOLDER = re.compile(r"\{0?(:(0[<>]?\d{1,2})?[dxX]?)?\}")
# An error is no miss, so the walk looks past it, but only for this many windows of errors.
_ERROR_WINDOWS = 3


def url_for(template: str, number: int) -> Url | None:
    return parse_url(PLACEHOLDER.sub(lambda match: match[0].format(number), template))


def begin(txn: Transaction, plan: WalkPlan, origin: QueuedRequest, settings: Settings) -> None:
    spec = plan.template
    key = digest([spec.url, spec.callback, spec.sid, plan.start])
    old = txn.get(schema.WALKS, key)
    if old and old.run == txn.state.run:
        return
    hit = old.hit if old else plan.start - 1
    template = replace(origin, spec=spec, walk=key)
    reach = max(old.reach, old.issued) if old else hit
    walk = Walk(template, plan.start, plan.max_misses, txn.state.run, hit, hit, hit, reach)
    _look_past(txn, walk, hit, settings)


def hit(txn: Transaction, queued: QueuedRequest, settings: Settings) -> None:
    walk = _walk_of(txn, queued)
    if walk and queued.walk_id > walk.runner_up and queued.walk_id != walk.hit:
        runner_up, highest = sorted((walk.hit, queued.walk_id))
        errors = walk.errors if highest == walk.hit else 0
        walk = replace(walk, hit=highest, runner_up=runner_up, errors=errors)
        _look_past(txn, walk, highest, settings)


def missed(txn: Transaction, queued: QueuedRequest) -> None:
    """Also takes back a hit that has proved to be a miss."""
    if walk := _walk_of(txn, queued):
        walk = replace(walk, hit=walk.runner_up) if walk.hit == queued.walk_id else walk
        txn.emit(WalkMoved, queued.walk, walk, missed=True)


def failed(txn: Transaction, queued: QueuedRequest, settings: Settings) -> None:
    walk = _walk_of(txn, queued)
    if walk and queued.walk_id > walk.hit and walk.errors < _ERROR_WINDOWS * walk.max_misses:
        _look_past(txn, replace(walk, errors=walk.errors + 1), queued.walk_id, settings)


def _walk_of(txn: Transaction, queued: QueuedRequest) -> Walk | None:
    return txn.get(schema.WALKS, queued.walk) if queued.walk else None


def _look_past(txn: Transaction, walk: Walk, anchor: int, settings: Settings) -> None:
    template, last = walk.template, max(walk.issued, anchor + walk.max_misses)
    txn.emit(WalkMoved, template.walk, replace(walk, issued=last))
    for number in range(walk.issued + 1, last + 1):
        url = url_for(template.spec.url, number)
        if url is None:
            continue
        spec = replace(template.spec, url=url.text)
        link = CandidateRequest(spec, fingerprint(spec, url))
        if drop_reason := scope.check_scope(spec, url, template.depth, settings, txn.now):
            drop_link(txn, link, template, drop_reason)
        # An id that a link has reached is still issued, or the walk would not learn of the hit.
        # Only the ids that were carried over from the last run are its own already.
        elif not (number <= walk.reach and txn.is_duplicate(txn.seen_entry(link.fingerprint))):
            issue(txn, link, replace(template, walk_id=number))
