import json
import re

import pytest

from crawlkit import CrawlkitError
from tests.net.origin import Origin, answer, ask_chromium
from tests.support.responses import page

FIELDS = """
<input name=text value="a b&amp;c=~*é中€😀&#10;"><input name=empty><input value=nameless>
<input type=HIDDEN name=token value=" x&#10;y "><input type=hidden name=_charset_>
<input type=email name=mail value=" a@b.test "><input type=odd name='q"uote' value=1>
<input type=checkbox name=box checked><input type=checkbox name=box value=2 checked>
<input type=checkbox name=off><input type=radio name=none value=1>
<input type=radio name=r value=1 checked><input type=radio name=r value=2 checked>
<select name=first><option disabled>no<option> one
  two <option>three</select>
<select name=last><option selected>1<option selected value="">2</select>
<select name=many multiple><option selected>1<option>2<optgroup><option selected>3</select>
<select name=list size=3><option>1</select><select name=bare></select>
<select name=prompt><option selected disabled>Choose<option>1</select>
<textarea name=area>
line
<b></form>&amp;</textarea>
<input name=disabled disabled value=1><input name=readonly readonly value=1>
<fieldset disabled><legend><input name=legend value=1></legend><input name=no></fieldset>
<template><input name=no></template><input name=no form=other><input type=file name=file>
<input type=reset name=no><input type=button name=no><button type=button name=no></button>
<button name=go value=1></button><input type=submit name=go value=2>
"""
POST = "<form method=post action=/sent"
FORMS = {
    "get": f'<form action="../sent?old=1#top">{FIELDS}</form>',
    "post": f'<form method=PoSt action=" /sent?kept=中 ">{FIELDS}</form>',
    "multipart": f"{POST} enctype=multipart/form-data>{FIELDS}</form>",
    "plain": f"{POST} enctype=text/plain>{FIELDS}</form>",
    "accept-charset": f'{POST} accept-charset="nope, Shift_JIS">{FIELDS}</form>',
    "no-action": '<base href="/base/"><form method=post><input name=a><button></button></form>',
    "base": '<base href="/base/"><form action=sent method=put><input type=submit name=s></form>',
    "no-fields": "<form action=/sent?old=1><button></button></form>",
    "image": f"{POST}><input type=image name=map></form>",
    "button-decides": "<form action=/no><input name=a><button formaction=/sent formmethod=post>",
    "outside": f"<input name=a form=f>{POST} id=f><button></button></form><input name=b form=f>",
    "table": f"<table>{POST}><tr><td><input name=a></table><input name=b><button></button></form>",
    "closed-by-div": f"<div>{POST}></div><input name=a><button></button></form><input name=no>",
    "nested": f"{POST}><input name=a><form action=/no><button></button></form><input name=no>",
}
CASES = {
    **{name: (source, "utf-8") for name, source in FORMS.items()},
    **{
        f"{name}-{encoding}": (FORMS[name], encoding)
        for name in ("get", "post", "multipart")
        for encoding in ("big5", "shift_jis", "windows-1252", "iso-8859-2", "utf-16")
    },
    "post-gbk": (FORMS["post"].replace("€", ""), "gbk"),
}


def served(case):
    source, encoding = CASES[case]
    return source.encode(encoding, "xmlcharrefreplace"), f"text/html; charset={encoding}"


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    """What it sent for each case, when the first submit button was pressed."""
    sent, opened = {}, []

    def respond(hit):
        case = hit.target.split("/")[1]
        if case in CASES and case not in opened:
            opened.append(case)
            body, kind = served(case)
            return answer(body, b"Content-Type: " + kind.encode())
        if hit.target != "/favicon.ico":
            sent[opened[-1]] = hit
        return answer(b"ok", b"Content-Type: text/html")

    script = f"""for (const name of {json.dumps(list(CASES))}) {{
            const frame = document.createElement("iframe");
            const loading = act => new Promise(loaded => {{ frame.onload = loaded; act() }});
            frame.src = `/${{name}}/a/b?q=1`;
            await loading(() => document.body.append(frame));
            const buttons = "button:not([type]), [type=submit], [type=image]";
            await loading(() => frame.contentDocument.querySelector(buttons).click());
            frame.remove();
        }}
        return 0"""
    with Origin() as origin:
        origin.respond = respond
        ask_chromium(origin, script, tmp_path_factory.mktemp("profile"))
        return origin.url, sent


def without_boundary(kind, body):
    kind, _, boundary = kind.partition("; boundary=")
    return kind, body.replace(boundary.encode(), b"") if boundary else body


@pytest.mark.parametrize("case", CASES)
def test_it_sends_what_chromium_sends(chromium, case):
    origin, sent = chromium
    theirs, ours = sent[case], page(*served(case), f"{origin}/{case}/a/b?q=1").submit()
    assert (ours.method, ours.url) == (theirs.method, origin + theirs.target)
    assert without_boundary(ours.headers.get("content-type", ""), ours.body) == without_boundary(
        theirs.headers.get("content-type", ""), theirs.body
    )
    for name in ("origin", "referer"):
        assert ours.headers.get(name) == theirs.headers.get(name)


SHOP = page(
    """<form id=search action=/find><input name=q></form>
    <div class=box><form method=post action=/buy>
      <input type=hidden name=token value=t><input name=count value=1>
      <input type=checkbox name=gift value=yes><input type=checkbox name=news checked>
      <button name=do value=save></button><button id=pay name=do value=pay formaction=/pay></button>
    </form></div>""",
    meta={"a": 1},
    sid="buyer",
)


@pytest.mark.parametrize(
    ("data", "body"),
    [
        ({"count": 2}, "token=t&count=2&news=on&do=save"),
        ({"count": None, "more": [1, "é"]}, "token=t&news=on&do=save&more=1&more=%C3%A9"),
        ({"gift": True, "news": False, "x": True}, "token=t&count=1&do=save&gift=yes&x=true"),
    ],
)
def test_data_replaces_removes_and_adds(data, body):
    assert SHOP.submit("form[method=post]", data).body.decode() == body


@pytest.mark.parametrize("css", [".box", "[name=token]", "#pay"])
def test_a_form_is_found_by_what_is_in_it_or_around_it(css):
    assert SHOP.submit(css).url == "http://site.test/buy"


def test_a_button_is_chosen_by_selector_or_value_or_not_at_all():
    clicked = SHOP.submit(".box", click="#pay")
    assert clicked == SHOP.submit(".box", {"do": "pay"})
    assert (clicked.url, clicked.body[-6:]) == ("http://site.test/pay", b"do=pay")
    assert b"do=" not in SHOP.submit(".box", click=False).body


def test_it_inherits_as_follow_does():
    request = SHOP.submit(".box", callback="paid", headers={"X-A": "b"})
    assert (request.callback, request.sid, dict(request.meta)) == ("paid", "buyer", {"a": 1})
    assert {"X-A", "Content-Type", "Referer"} <= set(request.headers)


def test_a_file_is_uploaded_and_an_equal_upload_is_a_duplicate(tmp_path):
    (file := tmp_path / "a.txt").write_bytes(b"one\ntwo")
    form = page("<form method=post enctype=multipart/form-data><input type=file name=f>")
    request = form.submit("form", {"f": file})
    assert b'filename="a.txt"\r\nContent-Type: text/plain\r\n\r\none\ntwo\r\n' in request.body
    assert request.fingerprint == form.submit("form", {"f": file}).fingerprint


@pytest.mark.parametrize(
    ("submit", "message"),
    [
        (lambda: SHOP.submit("#login"), "It has: form#search, form[action='/buy']."),
        (lambda: page("<p>Blocked").submit(), "It has none"),
        (lambda: SHOP.submit("#search", click="#pay"), "No submit button"),
        (lambda: page("<form action='javascript:go()'>").submit(), "cannot be fetched"),
        (lambda: SHOP.submit({"q": "tea"}), "a selector first"),
        (lambda: SHOP.submit("form", {"q": SHOP.css("input")}), "'q' takes text"),
    ],
)
def test_mistakes_are_named(submit, message):
    with pytest.raises((CrawlkitError, TypeError), match=re.escape(message)):
        submit()
