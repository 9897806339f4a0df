"""Formats events for `log`, as JSON fields or as one line of text.

A field is shown only if its type is known here, so that a new kind of event cannot leak raw data.
"""

from crawlkit.model import events, large_values
from crawlkit.model.events import Event
from crawlkit.model.pages import StoredPage
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.rows import Health, Invocation, RedirectTarget, Walk
from crawlkit.model.values import unpack
from crawlkit.model.verdicts import Doubt, Verdict
from crawlkit.text.formatting import iso_time, local_time
from crawlkit.text.redaction import MASK
from crawlkit.views.printer import SECRET_SETTINGS, SafePrinter, one_line
from crawlkit.web.headers import header

JsonFields = dict[str, object]

# A line of text leaves these fields to --json.
_JSON_ONLY = frozenset(
    {"seq", "kind", "at", "time", "sent", "headers", "meta", "cb_kwargs", "traceback", "type"}
    | {"referer", "first_seen", "changed_at", "error_type", "error_message"}
    | {"utc_offset"}
)
# It shows these first, and without their names.
_UNNAMED = ("status", "method", "url")
# It shows these only when a request is first met, since they never change.
_ORIGIN_FIELDS = ("parent", "depth", "callback")
_MAX_VALUE_LENGTH = 300


def event_fields(event: Event, printer: SafePrinter) -> JsonFields:
    """Flatten an event into JSON fields. The caller redacts their texts."""
    fields: JsonFields = {
        "seq": event.seq,
        "kind": type(event).__name__,
        "time": iso_time(event.at),
    }
    # A field has the same name in JSON as in the log.
    stored_names = event.__struct_encode_fields__
    for name, stored_name in zip(event.__struct_fields__, stored_names, strict=True):
        if name not in events.HIDDEN_FIELDS:
            fields.update(_flattened(stored_name, getattr(event, name), printer))
    match event:
        case events.ItemEvent() | events.ItemStaged():
            fields["item"] = printer.value(event.item)
        case events.ResultRecorded(result=result):
            page = result.record
            fields.update(request=page.request, found=page.found, withheld=len(result.staged))
        case events.DoubtSet(doubt=Doubt() as doubt):
            fields.update(url=doubt.queued.spec.url, request=doubt.queued.id, cause=doubt.cause)
        case events.RequestRedirected():
            fields["to"] = event.then.current.url
        case events.RobotsRead():
            fields["text"] = f"<{len(event.text):,} characters>"
    return fields


def _flattened(name: str, value: object, printer: SafePrinter) -> JsonFields:
    """Turn one field of an event into any number of JSON fields."""
    match value:
        case str() | int() | float():
            return {name: value}
        case dict() if name == "counts":
            return {name: value}
        case QueuedRequest() if name != "then":  # `then` repeats the request after the attempt.
            return _request_fields(value, printer)
        case StoredPage():
            content_type = (header(value.headers, b"content-type") or b"").decode("latin-1")
            return {"status": value.status, "size": value.size, "type": content_type}
        case Invocation():
            return _invocation_fields(value)
        case Health():
            return {
                "down": value.down,
                "cause": value.cause,
                "streak": len(value.consecutive_failures),
                "probes": value.probes,
                "paused_until": iso_time(value.paused_until) if value.paused_until else None,
            }
        case Verdict():
            return {
                "accepted": value.accepted,
                "by_user": value.by_user,
                "problems": value.problem_texts,
            }
        case Walk():
            return {"url": value.template.spec.url, "hit": value.hit, "issued": value.issued}
        case RedirectTarget():
            queued = value.queued
            return {"url": queued.current.url, "request": queued.id, "shared": value.shared}
    return {}


def _request_fields(queued: QueuedRequest, printer: SafePrinter) -> JsonFields:
    spec = queued.current
    optional = {
        "asked": queued.spec.url if queued.redirect_target else None,
        "sid": spec.sid,
        "referer": spec.referer,
        "priority": spec.priority,
        "once": spec.once,
        "dont_filter": spec.dont_filter,
        "published": spec.published,
        "errback": spec.errback,
        "proxy": MASK if spec.proxy else None,
        # Any header may be a site's own kind of password.
        "headers": {name: MASK for name, _ in spec.headers},
        "body": MASK if spec.body else None,
        "meta": _packed_value(spec.meta, printer),
        "cb_kwargs": _packed_value(spec.cb_kwargs, printer),
        "large_meta": [_packed_value(entry, printer) for entry in spec.large_meta],
        "large_cb_kwargs": [_packed_value(entry, printer) for entry in spec.large_cb_kwargs],
    }
    return {
        "method": spec.method,
        "url": spec.url,
        "request": queued.id,
        "parent": queued.parent,
        "depth": queued.depth,
        "callback": spec.callback,
        **{name: value for name, value in optional.items() if value},
    }


def _packed_value(packed: bytes, printer: SafePrinter) -> object:
    """Show a `meta` or `cb_kwargs`. A large one, which many requests may share, is only named."""
    seq = large_values.stored_at(packed)
    if seq:
        return f"<the large value in event {seq}>"
    return printer.value(unpack(packed)) if packed else None


def _invocation_fields(invocation: Invocation) -> JsonFields:
    secret = {*SECRET_SETTINGS, *invocation.arguments}
    settings = invocation.overrides.items()
    return {
        "name": invocation.name,
        "arguments": dict.fromkeys(invocation.arguments, MASK),
        "settings": {name: MASK if name in secret else text for name, text in settings},
        "plugins": invocation.plugins,
    }


def event_line(event: Event, printer: SafePrinter) -> str:
    """Format an event as one redacted line, without its empty fields."""
    fields = event_fields(event, printer)
    if not isinstance(event, events.RequestIssued | events.LinkDropped):
        for name in _ORIGIN_FIELDS:
            fields.pop(name, None)
    words = [f"{event.seq:>7}  {local_time(event.at)}  {type(event).__name__:17}"]
    for name in _UNNAMED:
        value = fields.pop(name, None)
        if value and value != "GET":
            words.append(printer.text(str(value)))
    for name, value in fields.items():
        if value and name not in _JSON_ONLY:
            words.append(f"{name}={_value_text(value, printer)}")
    return " ".join(words).rstrip()


def _value_text(value: object, printer: SafePrinter) -> str:
    """Write a number or a single word as it is, and anything else as JSON."""
    if isinstance(value, int | float):
        return str(value)
    if isinstance(value, str) and " " not in value:
        return printer.text(value, _MAX_VALUE_LENGTH)
    return printer.text(one_line(printer.hidden(value)), _MAX_VALUE_LENGTH)
