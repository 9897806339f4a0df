"""The history of one request: how it ended, what led to it, each attempt, and what it gave."""

from collections.abc import Iterable

import attrs

from crawlkit.launch.waiting_hosts import wait_of
from crawlkit.model import events, schema
from crawlkit.model.events import Event, LinkDropped, PageDone, PageFetched, RequestEvent
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.request import RequestSpec
from crawlkit.model.rows import Failure, JobState, RequestStatus, SeenEntry
from crawlkit.model.verdicts import RUNS_TO_BELIEVE, RUNS_TO_REMOVE
from crawlkit.rules.fetching import scope
from crawlkit.rules.fetching.admission import MAX_FAILED_RUNS
from crawlkit.rules.items.delivery import SAME_CONTENT, SAME_KEY, UNCHANGED
from crawlkit.rules.tables import Tables
from crawlkit.store.interfaces import JobReader
from crawlkit.text.formatting import format_bytes, local_time, plural, ranked
from crawlkit.views.attempts import drop_explanation, request_name, step_line
from crawlkit.views.lookup import SeenUrl
from crawlkit.views.printer import SafePrinter, one_line
from crawlkit.views.trail import MAX_LINKS, MAX_STEPS, ancestry, results_of, steps_up_to

_GivenItem = events.ItemEmitted | events.ItemStaged

# Of a long route or list of attempts, only the beginning and the end are shown.
_FIRST_SHOWN = 8
_LAST_SHOWN = 16
_ITEM_LENGTH = 300
_TAKEN_BACK = "  (taken back later)"
_REPLACED = "  (not its current version)"
_ITEM_DROPS = {
    UNCHANGED: "an earlier run delivered it unchanged",
    SAME_KEY: "an earlier item of the run had its item_key",
    SAME_CONTENT: "another item had the same content_key text",
}
_STATUS_WORDS = {
    RequestStatus.REDIRECT_TARGET: "A redirect led through it",
    RequestStatus.PENDING: "Pending",
    RequestStatus.DONE: "Done",
    RequestStatus.MISSING: "Missing",
    RequestStatus.FAILED: "Failed",
    RequestStatus.DROPPED: "Dropped",
    RequestStatus.FILTERED: "Not queued",
}


@attrs.frozen
class RequestHistory:
    """Writes the lines of `crawlkit why`."""

    store: JobReader
    state: JobState
    printer: SafePrinter

    async def describe(self, seen: SeenUrl) -> list[str]:
        """Describe a request's latest fate, the last time it was parsed, and any `self.fetch`."""
        entry = seen.entry
        last = await self._event(entry.last)
        lines: list[str] = []
        if isinstance(last, RequestEvent):
            lines = await self._describe_request(seen, last)
        elif isinstance(last, LinkDropped):
            lines = await self._describe_dropped_link(last)
        elif entry.last or not entry.fetched:
            lines = await self._describe_compacted(seen)
        if entry.done and entry.done != entry.last:
            lines += await self._describe_earlier_page(entry.done)
        if entry.fetched:
            lines += await self._describe_direct_fetch(seen, is_all=not lines)
        return lines

    async def _event(self, seq: int) -> Event | None:
        return await self.store.event(seq) if seq else None

    async def _run_of(self, seq: int) -> int:
        return await self.store.read(lambda tables: tables.run_at(seq))

    async def _entry(self, fingerprint: bytes) -> SeenEntry:
        return await self.store.read(lambda tables: tables.seen_entry(fingerprint))

    async def _failure(self, fingerprint: bytes) -> Failure | None:
        return await self.store.read(lambda tables: tables.get(schema.FAILED, fingerprint))

    async def _describe_request(self, seen: SeenUrl, last: RequestEvent) -> list[str]:
        name = request_name(last.queued.spec)
        if last.queued.fingerprint == seen.fingerprint:
            lines = [name]
        else:
            # The URL is a redirect's hop or target, so tell of the request that was redirected.
            lines = [seen.url, f"  Reached by a redirect from {name}"]
            entry = await self._entry(last.queued.fingerprint)
            latest = await self._event(entry.last)
            if isinstance(latest, RequestEvent) and latest.queued.id == last.queued.id:
                last = latest
        queued = last.queued
        lines += _indented(await self._outcome(last))
        lines += _indented([*await self._removal_check(last), *await self._doubt(queued)])
        lines += await self._route(queued.parent, queued.spec, _origin(queued))
        if not isinstance(last, events.PageSpared):
            lines += await self._attempts(last)
        if isinstance(last, PageDone) or (isinstance(last, events.Attempted) and queued.ending):
            lines += await self._results(last)
        if isinstance(last, events.RequestFailed) and last.traceback:
            lines += ["", *self.printer.lines_of(last.traceback)]
        return lines

    async def _outcome(self, last: RequestEvent) -> list[str]:
        """Say how the request ended, or that it is pending."""
        run = await self._run_of(last.seq)
        match last:
            case PageDone():
                line = f"Done in run {run}: {last.queued.spec.callback}() {await self._gave(last)}."
            case events.PageSpared():
                line = f"Spared in run {run}: its version is as it was, so it was not fetched."
            case events.PageMissing():
                errback = last.queued.spec.errback
                ran = f"{errback}()" if errback else "no callback"
                line = f"Missing in run {run}: HTTP {last.status}, so {ran} ran."
            case events.RequestDropped():
                line = f"Dropped in run {run}: {drop_explanation(last.reason, last.detail)}"
            case events.RequestFailed():
                return [f"Failed in run {run}: {last.cause}", *await self._next_try(last, run)]
            case _:
                return await self._pending(last, run)
        return [line, *self._not_linked_since(run)]

    async def _gave(self, done: PageDone) -> str:
        """Say how many items a page's callback delivered, or that they are withheld."""
        result = await self.store.read(lambda tables: tables.result_with_id(done.queued.id))
        if result and result.staged:
            return f"gave {plural(len(result.staged), 'withheld item')}"
        return f"delivered {plural(done.items, 'new item' if self.state.incremental else 'item')}"

    async def _removal_check(self, last: RequestEvent) -> list[str]:
        """Say what a later run learnt by asking for the page, once nothing linked to it."""
        fingerprint = last.queued.fingerprint
        page = await self.store.read(lambda tables: tables.get(schema.PAGES, fingerprint))
        if page is None or page.checked_run <= await self._run_of(last.seq):
            return []
        checked = f"Run {page.checked_run} checked it for removal"
        if page.gone:
            return [f"{checked}: it is gone, or has moved for good."]
        return [
            f"{checked}, and did not find it gone.",
            f"Such a page's items are removed after {RUNS_TO_REMOVE} accepted runs with no link.",
        ]

    async def _doubt(self, queued: QueuedRequest) -> list[str]:
        """Say whether the page's result is doubtful or believed, and what follows from that."""
        doubt = await self.store.read(lambda tables: tables.get(schema.DOUBTS, queued.page_id))
        if doubt is None:
            return []
        if doubt.believed:
            return [
                f"Believed, after {RUNS_TO_BELIEVE} accepted runs with this result: {doubt.cause}",
                "crawlkit retry asks for it again.",
            ]
        runs = (
            f"It will be believed after {RUNS_TO_BELIEVE} accepted runs with this result"
            f" ({doubt.accepted_runs} so far)."
        )
        return [f"Doubtful: {doubt.cause}", runs, self._who_retries()]

    def _not_linked_since(self, run: int) -> list[str]:
        if run == self.state.run:
            return []
        verb = "had no link to it" if self.state.finished else "has had no link to it yet"
        return [f"Run {self.state.run} {verb}."]

    async def _next_try(self, failed: events.RequestFailed, run: int) -> list[str]:
        if run < self.state.frontier_epoch:  # A plain run forgets the failures before it.
            return self._not_linked_since(run)
        entry = await self._entry(failed.queued.fingerprint)
        if self.state.incremental and entry.failed_runs >= MAX_FAILED_RUNS:
            return [f"It has failed in {entry.failed_runs} runs, so it waits for crawlkit retry."]
        return [self._who_retries()]

    def _who_retries(self) -> str:
        carried = ", and so does the next run" if self.state.incremental else ""
        return f"crawlkit retry tries it again{carried}."

    async def _pending(self, last: RequestEvent, run: int) -> list[str]:
        """Say what a request that has not ended is waiting for."""
        if run < self.state.frontier_epoch:
            abandoned = f"Abandoned: it was pending when run {run} was given up."
            return [abandoned, *self._not_linked_since(run)]
        queued = last.then if isinstance(last, events.Requeued) else last.queued
        host, now = queued.url.host, self.store.now()
        wait, pending = await self.store.read(
            lambda tables: (wait_of(tables, queued, now), tables.host(host).pending)
        )
        lines = [f"Pending: it is among {plural(pending, 'request')} queued for {host}."]
        if queued.pending_failure:
            lines.append("It is out of retries, and fails unless its host proves to be down.")
        elif queued.due and queued.due > now:
            lines.append(f"Its next attempt is due at {local_time(queued.due)}.")
        if wait:
            lines.append(f"That host {wait.reason}")
        if not await self.store.workers():
            lines.append("No process is running the job. Run it again to continue.")
        return lines

    async def _route(self, parent: int, spec: RequestSpec, origin: str) -> list[str]:
        """List the pages that led to a request. `origin` says where it came from if none did."""
        found = await ancestry(self.store, parent)
        route = [request_name(queued.spec) for queued in found.pages]
        for index, queued in enumerate(found.pages):
            is_shown = index < _FIRST_SHOWN or index >= len(route) - _LAST_SHOWN
            if is_shown:
                route[index] += await self._redirect_note(queued)
        if parent and not route and spec.referer:  # The parent's events were compacted away.
            route.append(spec.referer)
        route.append(request_name(spec))
        if found.whole:
            route[0] += f"  ({_origin(found.pages[0]) if found.pages else origin})"
        elif len(found.pages) == MAX_LINKS:
            route.insert(0, f"… {plural(found.pages[0].depth, 'earlier page')}")
        else:
            route.insert(0, _compacted("links"))
        arrows = [route[0], *(f"-> {url}" for url in route[1:])]
        return _section("Route", _abridged(arrows, "page"))

    async def _redirect_note(self, queued: QueuedRequest) -> str:
        """Say where a page on the route was redirected, if it was."""
        entry = await self._entry(queued.fingerprint)
        done = await self._event(entry.done)
        if not isinstance(done, PageDone) or done.queued.id != queued.id:
            return ""
        target = done.queued.redirect_target
        return f", redirected to {target.url}" if target else ""

    async def _attempts(self, last: RequestEvent) -> list[str]:
        steps = await steps_up_to(self.store, last)
        lines = [step_line(step) for step in steps]
        if not isinstance(steps[0], events.RequestIssued | events.PageSpared):
            lines.insert(0, "… earlier steps" if len(steps) == MAX_STEPS else _compacted("steps"))
        return _section("Attempts", _abridged(lines, "step"))

    async def _results(self, done: events.Attempted) -> list[str]:
        """List a callback's or errback's first items, and count its other items and its links."""
        results = await results_of(self.store, done)
        shown: list[_GivenItem] = [*results.items, *results.staged]
        fates = await self.store.read(lambda tables: [_fate(tables, event) for event in shown])
        items = []
        for event, fate in zip(shown, fates, strict=True):
            update = "  (an update)" if event.update else ""
            items.append(self._item_line(event.item) + update + fate)
        if _TAKEN_BACK in fates or _REPLACED in fates:
            items.append("crawlkit log --url URL shows any that took their place.")
        published, duplicates = len(results.items), 0
        if isinstance(done, PageDone):
            published, duplicates = done.items, done.duplicates
        not_shown = published - len(results.items) - len(results.staged)
        if not_shown > 0:
            items.append(f"… and {not_shown:,} more" if items else _compacted("items"))
        for reason, count in results.dropped_items.most_common(_FIRST_SHOWN):
            items.append(f"{count:,} dropped: {_ITEM_DROPS.get(reason, reason)}")
        dropped = {f"dropped ({reason})": n for reason, n in results.dropped_links.items()}
        links = ranked({"queued": results.queued, "already known": duplicates, **dropped})
        return [*_section("Items", items), *_section("Links", [links] if links else [])]

    def _item_line(self, item: object) -> str:
        return self.printer.text(one_line(self.printer.value(item)), _ITEM_LENGTH)

    async def _describe_dropped_link(self, link: LinkDropped) -> list[str]:
        run = await self._run_of(link.seq)
        verb = "Skipped" if link.reason == scope.SEEN else "Dropped"
        why = drop_explanation(link.reason, link.detail)
        outcome = [f"{verb} in run {run}, with no attempt: {why}", *self._not_linked_since(run)]
        failure = await self._failure(link.fingerprint)
        if failure:
            outcome.append(f"It last failed in run {failure.run}: {failure.cause}")
        origin = "a start request" if link.start else "submitted by a plugin"
        route = await self._route(link.parent, RequestSpec(link.url), origin)
        return [link.url, *_indented(outcome), *route]

    async def _describe_compacted(self, seen: SeenUrl) -> list[str]:
        """Say what the tables still know of a request whose events compaction has removed."""
        entry = seen.entry
        outcome = _STATUS_WORDS[entry.status]
        if entry.run:
            outcome += f" in run {entry.run}"
        failure = await self._failure(seen.fingerprint)
        lines = [seen.url, f"  {outcome}: {failure.cause}" if failure else f"  {outcome}."]
        if entry.fetched_at:
            lines.append(f"  That was at {local_time(entry.fetched_at)}.")
        lines.append("  Its route and attempts are no longer in the log, which was compacted.")
        if failure and failure.traceback:
            lines += ["", *self.printer.lines_of(failure.traceback)]
        return lines

    async def _describe_earlier_page(self, seq: int) -> list[str]:
        """Describe the last time that a page was parsed, if something else has happened since."""
        done = await self._event(seq)
        if not isinstance(done, PageDone):
            return []
        lines = [step_line(done)]
        if done.queued.redirect_target:
            lines.append(f"by a redirect from {request_name(done.queued.spec)} to {done.url}")
        title = f"Last parsed in run {await self._run_of(seq)}"
        return [*_section(title, lines), *await self._results(done)]

    async def _describe_direct_fetch(self, seen: SeenUrl, *, is_all: bool) -> list[str]:
        """Describe the latest `self.fetch` of a URL. `is_all` means that no link led to it."""
        fetched = await self._event(seen.entry.fetched)
        run = await self._run_of(seen.entry.fetched)
        name = seen.url
        if is_all:
            lines = [f"Fetched by self.fetch() in run {run}, so no link led to it."]
        else:
            lines = [f"It was also fetched by self.fetch(), in run {run}."]
        if isinstance(fetched, PageFetched):
            page = fetched.page
            name = request_name(RequestSpec(fetched.url, fetched.method))
            moved = f" from {page.url}" if page.url != fetched.url else ""
            answer = f"HTTP {page.status}{moved}, {format_bytes(page.size)}"
            requests = plural(fetched.requests, "request")
            lines.append(f"{local_time(fetched.at)}  {answer}, {requests}")
        return [name if is_all else "", *_indented(lines)]


def _fate(tables: Tables, item: _GivenItem) -> str:
    """Mark an item that is not, or is no longer, among the job's current items."""
    result = tables.result_with_id(item.request)
    if result and item.seq in result.staged:
        return "  (withheld)"
    if tables.retracted(item.seq):
        return _TAKEN_BACK
    record = tables.get(schema.ITEMS, item.key) if item.key else None
    if record is None:
        return ""
    if record.is_removed:
        return "  (removed later)"
    return "" if record.digest == item.digest else _REPLACED


def _origin(queued: QueuedRequest) -> str:
    """Say where a request with no parent came from."""
    if queued.walk:
        return "an id of an IdWalk"
    return "a start request" if queued.start else "submitted by a plugin"


def _compacted(things: str) -> str:
    return f"… {things} that are no longer in the log, which was compacted"


def _abridged(lines: list[str], noun: str) -> list[str]:
    """Replace the middle of a long list by a count of what is left out."""
    left_out = len(lines) - _FIRST_SHOWN - _LAST_SHOWN
    if left_out < 2:
        return lines
    return [*lines[:_FIRST_SHOWN], f"… {plural(left_out, f'more {noun}')}", *lines[-_LAST_SHOWN:]]


def _section(title: str, lines: list[str]) -> list[str]:
    return ["", title, *_indented(lines)] if lines else []


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]
