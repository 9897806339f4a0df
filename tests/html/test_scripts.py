"""Objects in JavaScript."""

import random

import pytest

from crawlkit import CrawlkitError
from crawlkit.html import scripts
from crawlkit.html.scripts import js_object
from tests.support.responses import page


def test_an_object_in_a_script_is_read():
    selected = page(
        """<script>track()</script><script>window.log = window.log || [];
        var item = {name: 'a !0, b', ok: !0, no: !1, gone: undefined, sizes: [1, 2,],};
        window["state"] = {"page": 2}; empty = []</script>"""
    ).css("script")
    item = {"name": "a !0, b", "ok": True, "no": False, "gone": None, "sizes": [1, 2]}
    assert selected.js_object() == selected.css("::text").js_object("item") == item
    assert (selected.js_object("state"), selected.js_object("empty")) == ({"page": 2}, [])
    assert selected.js_object("absent") is selected[0].js_object() is None


@pytest.mark.parametrize(
    "script",
    [
        "rows[0] = 1; if (a) { go() } init('}', {a: '<b'})",
        r"""x = JSON.parse("{\"a\": \"<b\"}")""",
        r"""x = JSON.parse('{\x22a\x22: "\x3cb"}')""",
        """x = $.parseJSON('{"a": "<b"}')""",
        'x = JSON.parse(decodeURIComponent("%7B%22a%22%3A%22%3Cb%22%7D"))',
        'y = JSON.parse(atob(data)); x = JSON.parse(atob("eyJhIjoiPGIifQ=="))',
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
    selected = page(f"<script>{before} url = 'http://a/'; state = {value}</script>").css("script")
    assert selected.js_object("state") == {"a": 1}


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
    "0xff": 255,
    "-.5": -0.5,
    "(1_000n)": 1000,
    r"'\ud83c\udf75\u{1F375}\x41\q'": "🍵🍵Aq",
    """JSON.parse('{"a":[1]}')""": {"a": [1]},
    '{"a":{"b":"\'"}}': {"a": {"b": "'"}},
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


@pytest.mark.parametrize(
    "code", ['"/tea/" + id', "4.5 * 100", "a ? {b: 1} : [2]", "/[}'\"]/g", "`${a}}`", "x => {}"]
)
def test_an_expression_comes_back_as_text(code):
    script = f"var state = {{name: 'Sencha', value: {code}, id, ...rest, go() {{}}, cups: 2}};"
    expected = {"name": "Sencha", "value": code, "id": "id", "go": "go() {}", "cups": 2}
    assert js_object([script], "state") == expected


@pytest.mark.parametrize(
    "before",
    [
        "/* until May:\nvar state = {price: 3};\n*/",
        'var help = "try state = {price: 3} first";',
        """go(); // state = {"price": 3}""",
        "/state = {price: 3}'/.test(a); old_state = {price: 3};",
        "if (state == {price: 3}) go(",
    ],
)
def test_a_comment_or_string_is_not_code(before):
    assert js_object([f"{before}\nstate = {{price: 4}};"], "state") == {"price": 4}


@pytest.mark.parametrize(
    ("script", "name"),
    [
        ('app = {"shop": {"cart": [1]}}', "cart"),
        ("window['app'].cart = old = [1]", "app.cart"),
        ("var a = 2, cart = window.cart || [1]", "var cart"),
        ("start({cart: [1]})", "cart"),
    ],
)
def test_a_name_is_a_variable_or_a_property(script, name):
    assert js_object([script], name) == [1]


@pytest.mark.parametrize("value", ["{a: 1 b: 2}", "{a: {b: 1}, c: [1, 2", "[" * 5000 + "]" * 5000])
def test_a_broken_literal_gives_no_part_of_its_data(value):
    assert js_object([f"state = {value}"], "state") is None
    assert js_object([f"state = {value}"]) is None


def test_the_limit_on_code_does_not_count_json(monkeypatch):
    monkeypatch.setattr(scripts, "MAX_CODE_BYTES", 100)
    assert js_object([f"a = {[1] * 100}"]) == [1] * 100
    with pytest.raises(CrawlkitError, match="100 bytes of code"):
        js_object([f"a = {['b'] * 100}"])


def test_a_script_that_is_all_json_is_read():
    assert js_object(['\n{"a": [1.5, "b\nc"]}']) == {"a": [1.5, "b\nc"]}
