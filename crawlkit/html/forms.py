"""Fills in a form by the HTML standard's rules."""

import re
from bisect import bisect
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import parsel
import turbohtml
from turbohtml import Element, TokenType
from w3lib.encoding import resolve_encoding

from crawlkit.html.css import compile_css
from crawlkit.html.document import HtmlDocument
from crawlkit.html.form_encoding import (
    LINE_BREAK,
    URLENCODED,
    FormEntry,
    Upload,
    encode_entries,
    web_name,
)
from crawlkit.model.errors import CrawlkitError
from crawlkit.web.urls import sending_codec

_CONTROLS = "input, button, select, textarea"
_SUBMIT_KINDS = ("submit", "image")
_BUTTON_KINDS = (*_SUBMIT_KINDS, "button", "reset")
_SPACES = re.compile(r"[ \t\n\f\r]+")
_SIZE_OVER_ONE = re.compile(r"\s*0*(?:[2-9]|1\d)")
_MAX_FORMS_NAMED = 10


@attrs.frozen
class FormSubmission:
    """What a form sends. For a GET, `body` is the query."""

    action: str
    method: str
    content_type: str
    body: bytes


def fill_form(
    page: HtmlDocument, css: str, data: Mapping[str, Any], click: str | bool
) -> FormSubmission:
    """Returns what the form that `css` selects would send, with `data` typed in."""
    owners = _form_owners(page)
    form = _find_form(page, css, owners)
    if form in page.template_nodes:
        controls = form.select(_CONTROLS)
    else:
        controls = [control for control, owner in owners.items() if owner == form]
    controls = _without_unchecked_radios(controls)
    button = _pressed_button(page, controls, data, click)
    encoding = _sending_encoding(form, page.encoding)
    entries = [entry for control in controls for entry in _entries(control, button, encoding)]
    entries = _with_data(entries, data, controls)

    def setting(name: str) -> str:
        """Returns the form's attribute, unless the button overrides it, as `formaction` does."""
        own = form.attr(name)
        return (own if button is None else button.attr(f"form{name}", own)) or ""

    is_post = setting("method").lower() == "post"
    enctype = setting("enctype").lower() if is_post else URLENCODED
    content_type, body = encode_entries(entries, enctype, encoding)
    return FormSubmission(
        action=setting("action").strip(),
        method="POST" if is_post else "GET",
        content_type=content_type,
        body=body,
    )


def _select(page: HtmlDocument, css: str) -> list[Element]:
    """Runs a spider's selector, and keeps the elements among its results."""
    found = page.run(compile_css(css), page.root, {})
    return [result for result in found if isinstance(result, Element)]


def _find_form(page: HtmlDocument, css: str, owners: Mapping[Element, Element | None]) -> Element:
    """Returns the form that is selected, or whose field is, or that lies inside what is."""
    for match in _select(page, css):
        form = owners.get(match) or match.closest("form") or match.select_one("form")
        if form is not None:
            return form
    names = [_describe(form) for form in page.select("form")[:_MAX_FORMS_NAMED]]
    found = f"It has: {', '.join(names)}." if names else "It has none."
    raise CrawlkitError(f"No form on the page matches {css!r}. {found}")


def _describe(form: Element) -> str:
    if form.attr("id"):
        return f"form#{form.attr('id')}"
    return f"form[action={form.attr('action', '')!r}]"


def _form_owners(page: HtmlDocument) -> dict[Element, Element | None]:
    """Returns each control's form, with the controls in document order.

    A form owns what lies between its tags in the source. That may be outside its element: the
    parser leaves the form in `<table><form><tr>` empty.
    """
    forms = page.select("form")
    by_id = {form.attr("id"): form for form in reversed(forms)}
    # Positions inside <noscript> are relative to it, so there only nesting counts.
    starts = [(form.position, form) for form in forms if not form.closest("noscript")]
    ends = [(position, None) for position in _end_tag_positions(page.text)]
    tags: list[Any] = sorted([*starts, *ends], key=lambda tag: tag[0] or (0, 0))
    positions = [position or (0, 0) for position, _ in tags]

    owners = {}
    for control in page.select(_CONTROLS):
        if control.attr("form") is not None:
            owners[control] = by_id.get(control.attr("form"))
            continue
        tags_before = bisect(positions, control.position or (0, 0))
        open_form = tags[tags_before - 1][1] if tags_before else None
        if open_form is None or control.closest("noscript"):
            open_form = control.closest("form")
        owners[control] = open_form
    return owners


def _end_tag_positions(text: str) -> Iterator[tuple[int, int]]:
    """Yields the line and column of each `</form>` outside templates, which the tree lacks."""
    template_depth = 0
    for token in turbohtml.tokenize(text, capture_attributes=False):
        is_end_tag = token.type == TokenType.END_TAG
        if token.tag == "template":
            template_depth = max(template_depth - 1, 0) if is_end_tag else template_depth + 1
        elif token.tag == "form" and is_end_tag and not template_depth:
            yield token.line, token.col


def _kind(control: Element) -> str:
    """Returns an input's type, a button's, or else the control's tag."""
    declared = (control.attr("type") or "").lower()
    if control.tag == "button":
        return declared if declared in ("button", "reset") else "submit"
    return declared if control.tag == "input" else control.tag


def _has(element: Element, attribute: str) -> bool:
    return element.attr(attribute) is not None


def _without_unchecked_radios(controls: Sequence[Element]) -> list[Element]:
    """Keeps one radio button of each name: the last that claims to be checked."""
    checked = {
        control.attr("name"): control
        for control in controls
        if _kind(control) == "radio" and _has(control, "checked")
    }
    return [
        control
        for control in controls
        if _kind(control) != "radio" or checked.get(control.attr("name")) == control
    ]


def _pressed_button(
    page: HtmlDocument, controls: Sequence[Element], data: Mapping[str, Any], click: str | bool
) -> Element | None:
    """Returns the button that `click` selects, or that `data` names, or that Enter would press."""
    buttons = [control for control in controls if _kind(control) in _SUBMIT_KINDS]
    if isinstance(click, str):
        for match in _select(page, click):
            if match in buttons:
                return match
        raise CrawlkitError(f"No submit button of the form matches {click!r}.")
    if not click:
        return None
    given = {button: data.get(button.attr("name") or "") for button in buttons}
    by_name = [button for button in buttons if given[button] is not None]
    by_value = [button for button in by_name if button.attr("value") == given[button]]
    return next(iter(by_value or by_name or buttons), None)


def _entries(control: Element, button: Element | None, encoding: str) -> Iterator[FormEntry]:
    """Yields the names and values that one control sends."""
    name, kind, value = control.attr("name") or "", _kind(control), control.attr("value")
    # The pressed button counts even if it is disabled: a script would have enabled it by then.
    if control != button and (kind in _BUTTON_KINDS or control.matches(":disabled")):
        return
    if kind == "image":
        prefix = f"{name}." if name else ""
        yield f"{prefix}x", "0"
        yield f"{prefix}y", "0"
    elif not name:
        return
    elif kind == "select":
        yield from ((name, _option_value(option)) for option in _selected_options(control))
    elif kind in ("checkbox", "radio"):
        if _has(control, "checked"):
            yield name, "on" if value is None else value
    elif kind == "file":
        yield name, Upload()
    elif kind == "textarea":
        yield name, control.text
    elif kind == "hidden" and name.lower() == "_charset_":
        yield name, web_name(encoding)
    elif kind == "submit" and control.tag == "input" and value is None:
        yield name, "Submit"
    elif kind in ("hidden", "submit"):
        yield name, value or ""
    else:
        text = LINE_BREAK.sub("", value or "")
        yield name, text.strip() if kind in ("email", "url") else text


def _selected_options(select: Element) -> list[Element]:
    """Returns the options that a `<select>` sends."""
    options = select.select("option")
    enabled = select.select("option:not([disabled], optgroup[disabled] > *)")
    chosen = [option for option in options if _has(option, "selected")]
    if not _has(select, "multiple"):
        # A drop-down list always shows one option. A list box may have none selected.
        is_list_box = _SIZE_OVER_ONE.match(select.attr("size") or "")
        default = [] if is_list_box else enabled[:1]
        chosen = chosen[-1:] or default
    can_be_sent = set(enabled)
    return [option for option in chosen if option in can_be_sent]


def _option_value(option: Element) -> str:
    value = option.attr("value")
    return _SPACES.sub(" ", option.text).strip(" ") if value is None else value


def _with_data(
    entries: Sequence[FormEntry], data: Mapping[str, Any], controls: Sequence[Element]
) -> list[FormEntry]:
    """Puts the spider's values in place of the form's own. Names that the form lacks go last."""
    checkbox_values = {
        control.attr("name"): control.attr("value", "on")
        for control in controls
        if _kind(control) == "checkbox"
    }
    unplaced = {
        name: _given_entries(name, value, checkbox_values.get(name)) for name, value in data.items()
    }
    result: list[FormEntry] = []
    for name, value in entries:
        if name in data:
            result += unplaced.pop(name, [])
        else:
            result.append((name, value))
    return result + [entry for remaining in unplaced.values() for entry in remaining]


def _given_entries(name: str, given: object, checkbox_value: str | None) -> list[FormEntry]:
    """Converts one of the spider's values. `checkbox_value` is None unless it is for a checkbox."""
    entries: list[FormEntry] = []
    for value in given if isinstance(given, list | tuple) else [given]:
        if isinstance(value, bool) and checkbox_value is not None:
            value = checkbox_value if value else None
        elif isinstance(value, bool):
            value = str(value).lower()

        if isinstance(value, Path):
            entries.append((name, Upload(value.name, value.read_bytes())))
        elif isinstance(value, bytes | parsel.Selector | Mapping):
            raise TypeError(f"The field {name!r} takes text, not a {type(value).__name__}.")
        elif value is not None:
            entries.append((name, str(value)))
    return entries


def _sending_encoding(form: Element, page_encoding: str) -> str:
    """Returns the first encoding in `accept-charset` that exists, or else the page's."""
    labels = (form.attr("accept-charset") or "").replace(",", " ").split()
    known = filter(None, map(resolve_encoding, labels))
    return sending_codec(next(known, page_encoding))
