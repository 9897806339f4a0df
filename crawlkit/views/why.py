"""The story of one request: how it ended, what led to it, each attempt, and what it gave."""

from collections.abc import Iterator

import attrs

from crawlkit.model import events, schema
from crawlkit.model.events import Event, LinkDropped, PageDone, PageFetched, RequestEvent
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.request import RequestSpec
from crawlkit.model.rows import JobState, RequestStatus
from crawlkit.rules import scope
from crawlkit.rules.admission import MAX_FAILED_RUNS, SAME_CONTENT, SAME_KEY, UNCHANGED
from crawlkit.store.interfaces import JobReader
from crawlkit.text.formatting import format_bytes, plural
from crawlkit.views.hosts import wait_of
from crawlkit.views.lookup import SeenUrl
from crawlkit.views.printer import SafePrinter, local_time, one_line, ranked
from crawlkit.views.runs import run_at
from crawlkit.views.trail import MAX_LINKS, MAX_STEPS, ancestry, steps_up_to, yield_of

_FIRST_SHOWN, _LAST_SHOWN = 8, 16
_ITEM_LENGTH = 300
_ITEM_DROPS = {
    UNCHANGED: "an earlier run delivered it unchanged",
    SAME_KEY: "an earlier item of the run had its item_key",
    SAME_CONTENT: "another item had the same content_key text",
}
_FOLDED = {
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
    store: JobReader
    job: JobState
    printer: SafePrinter

    async def describe(self, seen: SeenUrl) -> list[str]:
        known = seen.entry
        last = await self._event(known.last)
        lines: list[str] = []
        if isinstance(last, RequestEvent):
            lines = await self._of_request(seen, last)
        elif isinstance(last, LinkDropped):
            lines = await self._of_link(last)
        elif known.last or not known.fetched:
            lines = await self._of_folded(seen)
        if known.done and known.done != known.last:
            lines += await self._earlier_page(known.done)
        if known.fetched:
            lines += await self._of_fetch(seen, heading=not lines)
        return lines

    async def _event(self, seq: int) -> Event | None:
        return await self.store.event(seq) if seq else None

    async def _run(self, seq: int) -> int:
        return await self.store.read(lambda tables: run_at(tables, seq))

    async def _of_request(self, seen: SeenUrl, last: RequestEvent) -> list[str]:
        key = last.queued.fingerprint
        if key == seen.fingerprint:
            lines = [_named(last.queued.spec)]
        else:
            lines = [seen.url, f"  Reached by a redirect from {_named(last.queued.spec)}"]
            latest = await self._event(
                await self.store.read(lambda tables: tables.seen_entry(key).last)
            )
            if isinstance(latest, RequestEvent) and latest.queued.id == last.queued.id:
                last = latest
        run = await self._run(last.seq)
        lines += _indented(await self._ending(last, run))
        lines += await self._route(last.queued.parent, last.queued.spec, _origin(last.queued))
        steps = await steps_up_to(self.store, last)
        told = [f"{local_time(_time_of(step))}  {_step(step)}" for step in steps]
        if not isinstance(steps[0], events.RequestIssued):
            told.insert(0, "… earlier steps" if len(steps) == MAX_STEPS else _compacted("steps"))
        lines += _section("Attempts", _abridged(told, "step"))
        if isinstance(last, PageDone):
            lines += await self._gave(last)
        elif isinstance(last, events.RequestFailed) and last.traceback:
            lines += ["", *self.printer.lines_of(last.traceback)]
        return lines

    async def _ending(self, last: RequestEvent, run: int) -> list[str]:
        match last:
            case PageDone():
                items = plural(last.items, "new item" if self.job.incremental else "item")
                lines = [f"Done in run {run}: {last.queued.spec.callback}() delivered {items}."]
            case events.PageMissing():
                lines = [f"Missing in run {run}: HTTP {last.status}, so no callback ran."]
            case events.RequestDropped():
                lines = [f"Dropped in run {run}: {_refusal(last.reason, last.detail)}"]
            case events.RequestFailed():
                return [f"Failed in run {run}: {last.cause}", await self._next_try(last, run)]
            case _:
                return await self._pending(last, run)
        return [*lines, *self._since(run)]

    def _since(self, run: int) -> list[str]:
        yet = "has had no link to it yet" if not self.job.finished else "had no link to it"
        return [f"Run {self.job.run} {yet}."] if run < self.job.run else []

    async def _next_try(self, last: events.RequestFailed, run: int) -> str:
        if run < self.job.frontier_epoch:
            return self._since(run)[0]
        key = last.queued.fingerprint
        runs = await self.store.read(lambda tables: tables.seen_entry(key).failed_runs)
        if self.job.incremental and runs >= MAX_FAILED_RUNS:
            return f"It has failed in {runs} runs, so it waits for crawlkit retry."
        carried = ", and so does the next run" if self.job.incremental else ""
        return f"crawlkit retry tries it again{carried}."

    async def _pending(self, last: RequestEvent, run: int) -> list[str]:
        if run < self.job.frontier_epoch:
            return [f"Abandoned: it was pending when run {run} was given up.", *self._since(run)]
        queued, now = (
            last.then if isinstance(last, events.Requeued) else last.queued,
            self.store.now(),
        )
        name = queued.url.host
        wait, queue = await self.store.read(
            lambda tables: (wait_of(tables, queued, now), tables.host(name).pending)
        )
        lines = [f"Pending: it is among {plural(queue, 'request')} queued for {name}."]
        if queued.pending_failure:
            lines.append("It is out of retries, and fails unless its host proves to be down.")
        elif queued.due and queued.due > now:
            lines.append(f"Its next attempt is due at {local_time(queued.due)}.")
        if wait:
            lines.append(f"That host is {wait.state} {wait.why}")
        if not await self.store.workers():
            lines.append("No process is running the job. Run it again to continue.")
        return lines

    async def _route(self, parent: int, spec: RequestSpec, origin: str) -> list[str]:
        """`origin` says where a request with no parent came from."""
        found = await ancestry(self.store, parent)
        path = [_named(queued.spec) for queued in found.pages]
        for n, queued in enumerate(found.pages):
            if n < _FIRST_SHOWN or n >= len(path) - _LAST_SHOWN:
                path[n] += await self._landing(queued)
        if not path and parent and spec.referer:
            path.append(spec.referer)
        path.append(_named(spec))
        if found.whole:
            path[0] += f"  ({_origin(found.pages[0]) if found.pages else origin})"
        elif len(found.pages) == MAX_LINKS:
            path.insert(0, f"… {plural(found.pages[0].depth, 'earlier page')}")
        else:
            path.insert(0, _compacted("links"))
        return _section("Route", _abridged([path[0], *(f"-> {url}" for url in path[1:])], "page"))

    async def _landing(self, queued: QueuedRequest) -> str:
        seq = await self.store.read(lambda tables: tables.seen_entry(queued.fingerprint).done)
        done = await self._event(seq)
        moved = (
            isinstance(done, PageDone)
            and done.queued.id == queued.id
            and done.queued.redirect_target
        )
        return f", redirected to {moved.url}" if moved else ""

    async def _gave(self, done: PageDone) -> list[str]:
        found = await yield_of(self.store, done)
        taken_back = await self.store.read(
            lambda tables: [tables.retracted(item.seq) for item in found.items]
        )
        items = [
            self.printer.text(one_line(self.printer.value(event.item)), _ITEM_LENGTH)
            + ("  (an update)" if event.update else "")
            + ("  (taken back by replay --commit)" if retracted else "")
            for event, retracted in zip(found.items, taken_back, strict=True)
        ]
        if any(taken_back):
            items.append("crawlkit log --url URL shows any that took their place.")
        if (unshown := done.items - len(found.items)) > 0:
            items.append(f"… and {unshown:,} more" if items else _compacted("items"))
        for reason, count in found.dropped_items.most_common(_FIRST_SHOWN):
            items.append(f"{count:,} dropped: {_ITEM_DROPS.get(reason, reason)}")
        dropped = {f"dropped ({reason})": n for reason, n in found.dropped_links.items()}
        links = ranked({"queued": found.queued, "already known": done.duplicates, **dropped})
        return [*_section("Items", items), *_section("Links", [links] if links else [])]

    async def _of_link(self, link: LinkDropped) -> list[str]:
        run, verb = await self._run(link.seq), "Skipped" if link.reason == scope.SEEN else "Dropped"
        ending = f"{verb} in run {run}, with no attempt: {_refusal(link.reason, link.detail)}"
        lines = [link.url, *_indented([ending, *self._since(run)])]
        if failure := await self.store.read(
            lambda tables: tables.get(schema.FAILED, link.fingerprint)
        ):
            lines.append(f"  It last failed in run {failure.run}: {failure.cause}")
        origin = "a start request" if link.start else "submitted by a plugin"
        return lines + await self._route(link.parent, RequestSpec(link.url), origin)

    async def _of_folded(self, seen: SeenUrl) -> list[str]:
        known = seen.entry
        ending = _FOLDED[known.status] + (f" in run {known.run}" if known.run else "")
        failure = await self.store.read(lambda tables: tables.get(schema.FAILED, seen.fingerprint))
        lines = [seen.url, f"  {ending}: {failure.cause}" if failure else f"  {ending}."]
        if known.fetched_at:
            lines.append(f"  That was at {local_time(known.fetched_at)}.")
        lines.append("  Its route and attempts are no longer in the log, which was compacted.")
        if failure and failure.traceback:
            lines += ["", *self.printer.lines_of(failure.traceback)]
        return lines

    async def _earlier_page(self, seq: int) -> list[str]:
        done = await self._event(seq)
        if not isinstance(done, PageDone):
            return []
        title = f"Last parsed in run {await self._run(seq)}"
        told = [f"{local_time(_time_of(done))}  {_step(done)}"]
        if done.queued.redirect_target:
            told.append(f"by a redirect from {_named(done.queued.spec)} to {done.url}")
        return [*_section(title, told), *await self._gave(done)]

    async def _of_fetch(self, seen: SeenUrl, *, heading: bool) -> list[str]:
        fetched, run = await self._event(seen.entry.fetched), await self._run(seen.entry.fetched)
        name, told = seen.url, [f"Fetched by self.fetch() in run {run}, so no link led to it."]
        if not heading:
            told = [f"It was also fetched by self.fetch(), in run {run}."]
        if isinstance(fetched, PageFetched):
            page, name = fetched.page, _named(RequestSpec(fetched.url, fetched.method))
            moved = f" from {page.url}" if page.url != fetched.url else ""
            answer = f"HTTP {page.status}{moved}, {format_bytes(page.size)}"
            told.append(
                f"{local_time(fetched.at)}  {answer}, {plural(fetched.requests, 'request')}"
            )
        return [name if heading else "", *_indented(told)]


def _named(spec: RequestSpec) -> str:
    method = "" if spec.method == "GET" else f"{spec.method} "
    return f"{method}{spec.url}" + (f"  (session {spec.sid})" if spec.sid else "")


def _origin(queued: QueuedRequest) -> str:
    if queued.walk:
        return "an id of an IdWalk"
    return "a start request" if queued.start else "submitted by a plugin"


def _refusal(reason: str, detail: str) -> str:
    if reason == scope.DUPLICATE:
        return f"a duplicate of {detail}, which another request had reached"
    if reason == scope.SEEN:
        return f"it has once=True, and was {detail}"
    return f"{reason}: {detail}" if detail else reason


def _time_of(step: RequestEvent) -> float:
    return (step.sent if isinstance(step, events.Attempted) else 0.0) or step.at


def _step(step: RequestEvent) -> str:
    if not isinstance(step, events.Attempted):
        return "queued again" if isinstance(step, events.RequestReopened) else "queued"
    status = f"HTTP {step.status}" if step.status and step.sent else ""
    cause = getattr(step, "cause", "") if step.sent else ""
    words = [cause] if status in cause else [status, cause]
    match step:
        case events.RequestRedirected():
            words.append(f"redirected to {step.then.current.url}")
        case events.RequestRetried():
            words.append(
                "to be tried again" if step.sent else "queued again: its host was in doubt"
            )
        case events.RequestHeld():
            words.append("out of retries")
        case events.RequestFailed() if not step.sent and step.queued.pending_failure:
            words.append("failed, since its host proved to be up")
        case events.RequestFailed():
            words.append("failed" if step.sent else f"failed: {step.cause}")
        case events.RequestDropped():
            words.append(f"dropped: {step.reason}")
        case PageDone():
            words.append("the stored page" if step.unchanged else format_bytes(step.page.size))
    return ", ".join(filter(None, words))


def _compacted(things: str) -> str:
    return f"… {things} that are no longer in the log, which was compacted"


def _abridged(lines: list[str], noun: str) -> list[str]:
    hidden = len(lines) - _FIRST_SHOWN - _LAST_SHOWN
    if hidden < 2:
        return lines
    return [*lines[:_FIRST_SHOWN], f"… {plural(hidden, f'more {noun}')}", *lines[-_LAST_SHOWN:]]


def _section(title: str, lines: list[str]) -> list[str]:
    return ["", title, *_indented(lines)] if lines else []


def _indented(lines: list[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)
