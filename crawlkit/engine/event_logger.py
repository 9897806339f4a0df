"""Tells the user about events as they are committed."""

import logging
from collections import Counter
from collections.abc import Iterable

from structlog.typing import FilteringBoundLogger

from crawlkit.model import events
from crawlkit.rules.fetching import scope, traps

# Past this, a kind of warning is shown only with -v. The summary still counts them all.
_WARNINGS_OF_A_KIND = 20
# Without -v, only these events can give a message.
_MAY_WARN = {
    events.RequestFailed,
    events.LinkDropped,
    events.RequestDropped,
    events.HostChanged,
    events.TrapFound,
}
# A start request that is dropped for one of these reasons needs no warning.
_EXPECTED_DROPS = (scope.SEEN, scope.TOO_OLD, scope.DUPLICATE, scope.WALK_MISS)
_ADVICE = {
    scope.ROBOTS: "set robots_txt_obey = False if you have the site's permission",
    scope.UNFETCHABLE: "write it in full, from http:// or https://",
    scope.OFFSITE: "add its host to allowed_domains",
    scope.AWAITS_RETRY: "run crawlkit retry",
}


class EventLogger:
    def __init__(self, log: FilteringBoundLogger) -> None:
        self._log = log
        self._verbose = log.is_enabled_for(logging.DEBUG)
        self._warnings: Counter[str] = Counter()
        self._tracebacks: set[str] = set()
        self._down: set[str] = set()

    def report(self, committed: Iterable[events.Event]) -> None:
        for event in committed:
            if self._verbose or type(event) in _MAY_WARN:
                self._report(event)

    def _report(self, event: events.Event) -> None:
        debug = self._log.debug
        match event:
            case events.RequestFailed():
                self._failed(event)
            case events.LinkDropped():
                self._dropped(event.url, event.reason, event.detail, start=event.start)
            case events.RequestDropped():
                self._dropped(event.url, event.reason, event.detail, start=event.queued.start)
            case events.HostChanged():
                self._host_changed(event)
            case events.TrapFound() if not event.trap.cut:
                self._warn(traps.warning_about(event.trap))
            case events.PageDone():
                debug("done", url=event.url, status=event.status, items=event.items)
            case events.PageMissing():
                debug("missing", url=event.url, status=event.status)
            case events.RequestRedirected():
                debug("redirected", url=event.url, status=event.status, to=event.then.current.url)
            case events.RequestRetried():
                debug("will retry", url=event.url, cause=event.cause)
            case events.PageFetched():
                debug("fetched", url=event.url, status=event.page.status)

    def _failed(self, event: events.RequestFailed) -> None:
        fields = {"url": event.queued.spec.url, "cause": event.cause}
        # One bug fails many pages, and its traceback is worth reading once.
        frames = event.traceback.rpartition("\n")[0]
        is_new_traceback = frames and frames not in self._tracebacks
        if is_new_traceback and len(self._tracebacks) < _WARNINGS_OF_A_KIND:
            self._tracebacks.add(frames)
            self._log.warning("failed", **fields, traceback=event.traceback)
        else:
            self._warn("failed", **fields)

    def _dropped(self, url: str, reason: str, detail: str, *, start: bool) -> None:
        fields = {"url": url, "reason": reason, **({"detail": detail} if detail else {})}
        if start and reason not in _EXPECTED_DROPS:
            advice = {"next": _ADVICE[reason]} if reason in _ADVICE else {}
            self._warn("start request dropped", **fields, **advice)
        else:
            self._log.debug("dropped", **fields)

    def _host_changed(self, event: events.HostChanged) -> None:
        host, health = event.host, event.health
        if health.down and host not in self._down:
            self._down.add(host)
            self._warn("host is down, so its requests wait", host=host, cause=health.cause)
        elif not health.down and (host in self._down or health.recovered_at == event.at):
            self._down.discard(host)
            self._log.info("host is back", host=host)
        elif not health.down and health.paused_until > event.at:
            self._warn(
                "host asked us to wait", host=host, seconds=round(health.paused_until - event.at)
            )

    def _warn(self, message: str, **fields: object) -> None:
        self._warnings[message] += 1
        if self._warnings[message] <= _WARNINGS_OF_A_KIND or self._verbose:
            self._log.warning(message, **fields)
        elif self._warnings[message] == _WARNINGS_OF_A_KIND + 1:
            self._log.warning(f"more warnings of {message!r} are shown only with -v")
