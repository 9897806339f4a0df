"""Puts one request's events into words, for `why`."""

from crawlkit.model import events
from crawlkit.model.events import RequestEvent
from crawlkit.model.request import RequestSpec
from crawlkit.rules.fetching import scope
from crawlkit.text.formatting import format_bytes, local_time


def request_name(spec: RequestSpec) -> str:
    """Name a request by its URL, with its method and session where those are not the default."""
    method = "" if spec.method == "GET" else f"{spec.method} "
    session = f"  (session {spec.sid})" if spec.sid else ""
    return f"{method}{spec.url}{session}"


def drop_explanation(reason: str, detail: str) -> str:
    """Say why a request or link was dropped."""
    if reason == scope.DUPLICATE:
        return f"a duplicate of {detail}, which another request had reached"
    if reason == scope.SEEN:
        return f"it has once=True, and was {detail}"
    return f"{reason}: {detail}" if detail else reason


def step_line(step: RequestEvent) -> str:
    """Describe one step in a request's life: when it was, the answer, and what came of it."""
    if not isinstance(step, events.Attempted):
        verb = "queued again" if isinstance(step, events.RequestReopened) else "queued"
        return f"{local_time(step.at)}  {verb}"
    words = [*_answer(step), _consequence(step)]
    return f"{local_time(step.sent or step.at)}  {', '.join(filter(None, words))}"


def _answer(step: events.Attempted) -> list[str]:
    """Give the status and the cause of a failure, but not twice where the cause is the status."""
    if not step.sent:
        return []
    status = f"HTTP {step.status}" if step.status else ""
    cause = getattr(step, "cause", "")
    return [cause] if status in cause else [status, cause]


def _consequence(step: events.Attempted) -> str:
    match step:
        case events.RequestRedirected():
            return f"redirected to {step.then.current.url}"
        case events.RequestRetried() if step.sent:
            return "to be tried again"
        case events.RequestRetried() if step.queued.pending_failure:
            return "queued again: its host might have been down"
        case events.RequestRetried():
            return f"queued again: {step.cause}"
        case events.RequestParked():
            return "out of retries"
        case events.ErrbackQueued():
            return "passed to its errback"
        case events.RequestFailed() if step.sent:
            return "failed"
        case events.RequestFailed() if step.queued.pending_failure:
            return "failed, since its host proved to be up"
        case events.RequestFailed():
            return f"failed: {step.cause}"
        case events.RequestDropped():
            return f"dropped: {step.reason}"
        case events.PageDone():
            return "the stored page" if step.unchanged else format_bytes(step.page.size)
        case events.PageMissing() if not step.sent:
            return "missing"
    return ""
