"""Walking through rising ids, a window at a time."""

import re

from msgspec.structs import replace

from crawlkit.core import scope, tables
from crawlkit.core.admission import drop_link, issue
from crawlkit.core.events import WalkMoved
from crawlkit.core.ledger import Ledger
from crawlkit.core.outcomes import Link, WalkPlan
from crawlkit.core.records import Walk
from crawlkit.core.settings import Settings
from crawlkit.core.tasks import Task, fingerprint
from crawlkit.core.urls import Url, parse_url
from crawlkit.core.values import digest

PLACEHOLDER = re.compile(r"\{0?(:(0[<>]?\d{1,2})?[dxX]?)?\}")
# An error is no miss, so the walk looks past it, but only for this many windows of errors.
_ERROR_WINDOWS = 3


def url_for(template: str, number: int) -> Url | None:
    return parse_url(PLACEHOLDER.sub(lambda match: match[0].format(number), template))


def begin(ledger: Ledger, plan: WalkPlan, pattern: Task, settings: Settings) -> None:
    ask = plan.template
    key = digest([ask.url, ask.callback, ask.sid, plan.start])
    old = ledger.get(tables.WALKS, key)
    if old and old.run == ledger.state.run:
        return
    hit = old.hit if old else plan.start - 1
    template = replace(pattern, ask=ask, walk=key)
    reach = max(old.reach, old.issued) if old else hit
    walk = Walk(template, plan.start, plan.max_misses, ledger.state.run, hit, hit, hit, reach)
    _look_past(ledger, walk, hit, settings)


def hit(ledger: Ledger, task: Task, settings: Settings) -> None:
    walk = _walk_of(ledger, task)
    if walk and task.walk_id > walk.runner_up and task.walk_id != walk.hit:
        runner_up, highest = sorted((walk.hit, task.walk_id))
        errors = walk.errors if highest == walk.hit else 0
        walk = replace(walk, hit=highest, runner_up=runner_up, errors=errors)
        _look_past(ledger, walk, highest, settings)


def missed(ledger: Ledger, task: Task) -> None:
    """Also takes back a hit that has proved to be a miss."""
    if walk := _walk_of(ledger, task):
        walk = replace(walk, hit=walk.runner_up) if walk.hit == task.walk_id else walk
        ledger.emit(WalkMoved(*ledger.stamp(), task.walk, walk, missed=True))


def failed(ledger: Ledger, task: Task, settings: Settings) -> None:
    walk = _walk_of(ledger, task)
    if walk and task.walk_id > walk.hit and walk.errors < _ERROR_WINDOWS * walk.max_misses:
        _look_past(ledger, replace(walk, errors=walk.errors + 1), task.walk_id, settings)


def _walk_of(ledger: Ledger, task: Task) -> Walk | None:
    return ledger.get(tables.WALKS, task.walk) if task.walk else None


def _look_past(ledger: Ledger, walk: Walk, anchor: int, settings: Settings) -> None:
    template, last = walk.template, max(walk.issued, anchor + walk.max_misses)
    ledger.emit(WalkMoved(*ledger.stamp(), template.walk, replace(walk, issued=last)))
    for number in range(walk.issued + 1, last + 1):
        url = url_for(template.ask.url, number)
        if url is None:
            continue
        ask = replace(template.ask, url=url.text)
        link = Link(ask, fingerprint(ask, url))
        if refusal := scope.screen(ask, url, template.depth, settings, ledger.now):
            drop_link(ledger, link, template, refusal)
        # An id that a link has reached is still issued, or the walk would not learn of the hit.
        # Only the ids that were carried over from the last run are its own already.
        elif not (number <= walk.reach and ledger.taken(ledger.known(link.fingerprint))):
            issue(ledger, link, replace(template, walk_id=number))
