"""Objects in JavaScript."""

import random

import pytest

from tests.support.responses import page


def test_an_object_in_a_script_is_read():
    scripts = page(
        """<script>track()</script><script>window.log = window.log || [];
        var item = {name: 'a !0, b', ok: !0, no: !1, gone: undefined, sizes: [1, 2,],};
        window["state"] = {"page": 2}; empty = []</script>"""
    ).css("script")
    item = {"name": "a !0, b", "ok": True, "no": False, "gone": None, "sizes": [1, 2]}
    assert scripts.js_object() == scripts.css("::text").js_object("item") == item
    assert (scripts.js_object("state"), scripts.js_object("empty")) == ({"page": 2}, [])
    assert scripts.js_object("absent") is scripts[0].js_object() is None


@pytest.mark.parametrize(
    "script",
    [
        "rows[0] = 1; if (a) { go() } init('}', {a: '<b'})",
        r"""x = JSON.parse("{\"a\": \"<b\"}")""",
        r"""x = JSON.parse('{\x22a\x22: "\x3cb"}')""",
        "(function () { // it's [1]\n return {a: `<b` /* } */} })()",
    ],
)
def test_code_around_an_object_is_skipped(script):
    assert page(f"<script>{script}</script>").css("script").js_object() == {"a": "<b"}


@pytest.mark.parametrize(
    "before", ["// state = {old: 1}\n", "state = {};", "window.state = {}</script><script>"]
)
@pytest.mark.parametrize("value", ["{a: 1}", "Object.freeze({a: 1})"])
def test_a_named_object_is_the_one_with_the_data(before, value):
    scripts = page(f"<script>{before} url = 'http://a/'; state = {value}</script>").css("script")
    assert scripts.js_object("state") == {"a": 1}


def test_constants_in_minified_code_are_not_strings():
    script = page("<script>d={a:null,b:undefined,c:!0,d:[true,false,!1,void 0],e:1}</script>")
    expected = {"a": None, "b": None, "c": True, "d": [True, False, False, None], "e": 1}
    assert script.css("script").js_object() == expected


SCALARS = {
    "!0": True,
    "null": None,
    "false": False,
    "1": 1,
    "-2.5": -2.5,
    ".5": 0.5,
    "1e3": 1000,
    "0": 0,
    "''": "",
    '"null"': "null",
    r"'it\'s'": "it's",
    "'a\"b'": 'a"b',
    "'//}'": "//}",
    r"'\\'": "\\",
    r'"\u00e9\n"': "é\n",
    "'绿茶'": "绿茶",
    r'"a\'b"': "a'b",
    r"'\"'": '"',
}


def random_literal(rng, depth):
    """Returns minified JavaScript and its value."""
    if depth == 0:
        return rng.choice(list(SCALARS.items()))
    members = [random_literal(rng, rng.randrange(depth)) for _ in range(rng.randint(1, 4))]
    if rng.random() < 0.5:
        return f"[{','.join(text for text, _ in members)}]", [value for _, value in members]
    named = dict(zip(["a", "$b", "null_c", "4"], members, strict=False))
    pairs = ",".join(f"{name}:{text}" for name, (text, _) in named.items())
    return f"{{{pairs}}}", {name: value for name, (_, value) in named.items()}


def test_random_minified_literals_keep_their_values():
    rng = random.Random(1)
    for _ in range(500):
        text, value = random_literal(rng, 3)
        assert page(f"<script>var x={text};go()</script>").css("script").js_object() == value, text
