"""Fills and encodes a form by the HTML standard's rules."""

import mimetypes
import re
from collections.abc import Iterator, Mapping, Sequence
from hashlib import blake2b
from pathlib import Path
from typing import Any
from urllib.parse import quote_plus

import attrs
from parsel import Selector
from w3lib.encoding import resolve_encoding

from crawlkit.html.document import parse_document
from crawlkit.model.errors import CrawlkitError
from crawlkit.web.urls import sending_codec

_URLENCODED, _MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
_PLAIN = "text/plain"
# The tree does not show where `</form>` stood, so a mark is put before it.
_END_TAG, _END_MARK = re.compile(r"</form\b", re.IGNORECASE), "<wbr form-end>"
_FORMS_AND_CONTROLS = (
    "//*[self::form or self::input or self::button or self::select or self::textarea"
    " or self::wbr[@form-end]][not(ancestor::template)]"
)
_IN_DISABLED_FIELDSET = "ancestor-or-self::*[parent::fieldset[@disabled]]"
_LINE_BREAK = re.compile(r"\r\n?|\n")
_SPACES = re.compile(r"[ \t\n\f\r]+")
# Python's names for the encodings whose names in the Encoding Standard differ by more than case.
_WEB_NAMES = {"cp932": "Shift_JIS", "cp949": "EUC-KR", "cp950": "Big5", "gb18030": "gb18030"}


@attrs.frozen
class Upload:
    name: str = ""
    content: bytes = b""


Entry = tuple[str, str | Upload]


@attrs.frozen
class Submission:
    """What a form sends. For a GET, `body` is the query."""

    action: str
    method: str
    content_type: str
    body: bytes


def fill_form(
    text: str, css: str, data: Mapping[str, Any], click: str | bool, encoding: str
) -> Submission:
    page = parse_document(_END_TAG.sub(rf"{_END_MARK}\g<0>", text), "text/html")
    owners = dict(_owners(page.root))
    page.xpath("//wbr[@form-end]").drop()
    form = _find_form(page, css, owners)
    controls = _without_rivals([control for control, owner in owners.items() if owner is form])
    button = _button(controls, data, click, page)
    encoding = _encoding_of(form, encoding)
    entries: list[Entry] = [
        (name, value.replace(_END_MARK, "") if isinstance(value, str) else value)
        for control in controls
        for name, value in _entries(control, button, encoding)
    ]
    entries = _with_data(entries, data, controls)

    def setting(name: str) -> str:
        own = form.get(name, "")
        return str(own if button is None else button.get(f"form{name}", own))

    action, kind = setting("action").strip(), setting("enctype").lower()
    if setting("method").lower() != "post":
        return Submission(action, "GET", "", _urlencoded(entries, encoding))
    if kind == _MULTIPART:
        return Submission(action, "POST", *_multipart(entries, encoding))
    if kind == _PLAIN:
        lines = "".join(f"{name}={_as_text(value)}\n" for name, value in entries)
        return Submission(action, "POST", _PLAIN, _encoded(lines, encoding))
    return Submission(action, "POST", _URLENCODED, _urlencoded(entries, encoding))


def _find_form(page: Selector, css: str, owners: Mapping[Any, Any]) -> Any:
    for match in page.css(css):
        if owners.get(match.root) is not None:
            return owners[match.root]
        if forms := match.xpath("ancestor-or-self::form[1]") or match.xpath(".//form"):
            return forms[0].root
    names = [
        f"form#{form.get('id')}" if form.get("id") else f"form[action={form.get('action', '')!r}]"
        for form in page.root.iter("form")
    ]
    found = f"It has: {', '.join(names[:10])}." if names else "It has none."
    raise CrawlkitError(f"No form on the page matches {css!r}. {found}")


def _owners(root: Any) -> Iterator[tuple[Any, Any]]:
    """Each control with its form, which has all that lies between its tags, however they nest."""
    by_id = {form.get("id"): form for form in reversed(list(root.iter("form")))}
    open_form = None
    for element in root.xpath(_FORMS_AND_CONTROLS):
        if element.tag == "form":
            open_form = element if open_form is None else open_form
        elif element.tag == "wbr":
            open_form = None
        elif (named := element.get("form")) is not None:
            yield element, by_id.get(named)
        elif open_form is None:
            yield element, next(element.iterancestors("form"), None)
        else:
            yield element, open_form


def _without_rivals(controls: Sequence[Any]) -> list[Any]:
    """Of the radio buttons that claim to be checked, the last is."""
    radios = [control for control in controls if _kind(control) == "radio"]
    last = {radio.get("name"): radio for radio in radios if radio.get("checked") is not None}
    return [c for c in controls if _kind(c) != "radio" or last.get(c.get("name")) is c]


def _kind(control: Any) -> str:
    kind: str = control.get("type", "").lower()
    if control.tag == "button":
        return kind if kind in ("button", "reset") else "submit"
    return kind if control.tag == "input" else str(control.tag)


def _is_disabled(control: Any) -> bool:
    return control.get("disabled") is not None or any(
        part is not part.getparent().find("legend") for part in control.xpath(_IN_DISABLED_FIELDSET)
    )


def _button(
    controls: Sequence[Any], data: Mapping[str, Any], click: str | bool, page: Selector
) -> Any:
    buttons = [control for control in controls if _kind(control) in ("submit", "image")]
    if isinstance(click, str):
        for match in page.css(click):
            if match.root in buttons:
                return match.root
        raise CrawlkitError(f"No submit button of the form matches {click!r}.")
    if not click:
        return None
    # To give a button's name and value is to choose it. Otherwise it is the one that Enter presses.
    named = [button for button in buttons if data.get(button.get("name")) is not None]
    exact = [button for button in named if button.get("value") == data[button.get("name")]]
    return next(iter(exact or named or buttons), None)


def _entries(control: Any, button: Any, encoding: str) -> Iterator[Entry]:
    name, kind, value = control.get("name", ""), _kind(control), control.get("value")
    # A script would have enabled the button by the time that anyone pressed it.
    if control is not button and (
        kind in ("submit", "image", "button", "reset") or _is_disabled(control)
    ):
        return
    if kind == "image":
        yield from ((f"{name}.{axis}" if name else axis, "0") for axis in "xy")
    elif not name:
        return
    elif kind == "select":
        yield from ((name, _option_value(option)) for option in _selected(control))
    elif kind in ("checkbox", "radio"):
        if control.get("checked") is not None:
            yield name, "on" if value is None else value
    elif kind == "file":
        yield name, Upload()
    elif kind == "textarea":
        yield name, (control.text or "").removeprefix("\n")
    elif kind == "hidden" and name.lower() == "_charset_":
        yield name, _web_name(encoding)
    elif kind == "submit" and control.tag == "input" and value is None:
        yield name, "Submit"
    elif kind in ("hidden", "submit"):
        yield name, value or ""
    else:
        text = _LINE_BREAK.sub("", value or "")
        yield name, text.strip() if kind in ("email", "url") else text


def _selected(select: Any) -> list[Any]:
    def enabled(option: Any) -> bool:
        return not option.xpath("@disabled | parent::optgroup/@disabled")

    options = list(select.iter("option"))
    chosen = [option for option in options if option.get("selected") is not None]
    if select.get("multiple") is None:
        is_list_box = re.match(r"\s*0*(?:[2-9]|1\d)", select.get("size", ""))
        chosen = chosen[-1:] or ([] if is_list_box else list(filter(enabled, options))[:1])
    return list(filter(enabled, chosen))


def _option_value(option: Any) -> str:
    return str(option.get("value", _SPACES.sub(" ", option.text_content()).strip(" ")))


def _with_data(
    entries: Sequence[Entry], data: Mapping[str, Any], controls: Sequence[Any]
) -> list[Entry]:
    """A given value takes the place of the form's own. Those that have none go last."""
    boxes = {c.get("name"): c.get("value", "on") for c in controls if _kind(c) == "checkbox"}
    given = {name: _given(name, value, boxes.get(name)) for name, value in data.items()}
    result: list[Entry] = []
    for name, value in entries:
        result += given.pop(name, []) if name in data else [(name, value)]
    return result + [entry for rest in given.values() for entry in rest]


def _given(name: str, given: object, ticked: str | None) -> list[Entry]:
    entries: list[Entry] = []
    for value in given if isinstance(given, list | tuple) else [given]:
        if isinstance(value, bool):
            value = str(value).lower() if ticked is None else ticked if value else None
        if isinstance(value, Path):
            entries.append((name, Upload(value.name, value.read_bytes())))
        elif isinstance(value, bytes | Selector | Mapping):
            raise TypeError(f"The field {name!r} takes text, not a {type(value).__name__}.")
        elif value is not None:
            entries.append((name, str(value)))
    return entries


def _encoding_of(form: Any, page_encoding: str) -> str:
    labels = form.get("accept-charset", "").replace(",", " ").split()
    return sending_codec(next(filter(None, map(resolve_encoding, labels)), page_encoding))


def _web_name(encoding: str) -> str:
    if encoding in _WEB_NAMES:
        return _WEB_NAMES[encoding]
    name = encoding.upper().replace("_", "-").replace("ISO", "ISO-")
    return name.replace("CP", "windows-") if name != "CP866" else "IBM866"


def _encoded(text: str, encoding: str) -> bytes:
    return _LINE_BREAK.sub("\r\n", text).encode(encoding, "xmlcharrefreplace")


def _as_text(value: str | Upload) -> str:
    return value.name if isinstance(value, Upload) else value


def _urlencoded(entries: Sequence[Entry], encoding: str) -> bytes:
    def quoted(text: str) -> str:
        return quote_plus(_encoded(text, encoding), safe="*").replace("~", "%7E")

    return "&".join(f"{quoted(name)}={quoted(_as_text(value))}" for name, value in entries).encode()


def _multipart(entries: Sequence[Entry], encoding: str) -> tuple[str, bytes]:
    def quoted(text: str) -> bytes:
        return _encoded(text, encoding).replace(b"\r\n", b"%0D%0A").replace(b'"', b"%22")

    parts = []
    for name, value in entries:
        head = b'Content-Disposition: form-data; name="%s"' % quoted(name)
        if isinstance(value, Upload):
            kind = mimetypes.guess_type(value.name)[0] or "application/octet-stream"
            head += b'; filename="%s"\r\nContent-Type: %s' % (quoted(value.name), kind.encode())
        content = value.content if isinstance(value, Upload) else _encoded(value, encoding)
        parts.append(b"%s\r\n\r\n%s\r\n" % (head, content))
    # Not random, so that equal submissions are duplicates, and replay finds their pages.
    boundary = blake2b(b"".join(parts), digest_size=16).hexdigest()
    line = f"--{boundary}".encode()
    body = b"".join(b"%s\r\n%s" % (line, part) for part in parts) + line + b"--\r\n"
    return f"{_MULTIPART}; boundary={boundary}", body
