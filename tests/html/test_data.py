"""Text, Markdown, tables, articles, structured data, scripts and prices."""

import json
import random
import subprocess
import sys
from decimal import Decimal

import pytest

from crawlkit import CrawlkitError, Selector
from crawlkit.html.article import _import_trafilatura
from crawlkit.html.prices import parse_price
from tests.support.responses import page

PROSE = "The kettle came to the boil slowly, and the whole room waited for it without a word. " * 6


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("<p>One.</p><p>T<b>w</b>o\n  <br>three", "One.\n\nTwo\nthree"),
        ("<title>t</title>a<script>b</script><style>c</style><noscript>d</noscript>", "a"),
        ("a<p hidden>b</p><i style='DISPLAY: none'>c</i><svg><title>d</title></svg>", "a"),
        ("<ol><li>a<li>b</ol>", "a\nb"),
        ("<table><tr><th>Name<th>Size<tr><td>a<td>b</table>", "Name Size\na b"),
        ("<button>Buy</button><button>Save</button>", "Buy Save"),
        ("<pre>if a:\n    b</pre>", "if a:\n    b"),
        ("<pre><span>a<br></span><div>b</div><div>c<br></div>d</pre>", "a\nb\nc\nd"),
        ("<math><semantics><mi>x</mi><annotation>\\tex</annotation></semantics></math>", "x"),
    ],
)
def test_text_is_what_a_browser_shows(markup, text):
    assert page(markup).get_text() == text


def test_text_of_a_selection():
    shop = page("<title>A &amp; B</title><table><tr><td> a\n b <td hidden>c</table><p>1 &lt;i")
    assert shop.css("title").get_text() == "A & B"
    assert shop.css("td").get_text() == "a b\n\nc"
    assert shop.css("p::text").get_text() == "1 <i"
    assert shop.css("h1").get_text() == shop.css("h1").markdown() == ""
    assert len(shop.css("td")) == 2  # Rendering changes a copy.
    assert page("a  <b\nc", "text/plain").get_text() == "a  <b\nc"


def test_markdown_has_absolute_links_and_no_password():
    guide = page(
        """<base href=/d/><h1>Tea<a href=#tea>¶</a></h1>
        <p><a href="x y">more</a> <a href="javascript:go()">go</a>
        <img src=../i.png alt=cup><img src="data:image/png;base64,AAAA"><script>track()</script>""",
        url="http://u:p@site.test/",
    )
    links = "[more](http://site.test/d/x%20y) go ![cup](http://site.test/i.png)"
    assert guide.markdown() == f"# Tea\n\n{links}"
    assert guide.css("p").markdown() == links


@pytest.mark.parametrize(
    ("markup", "markdown"),
    [
        ("<h2>1.&nbsp;Tea</h2><b>Hot&nbsp;</b>water", "## 1. Tea\n\n**Hot** water"),
        ("<i>isn’t</i> <b>Grüße:</b> <del>5 €</del>", "*isn’t* **Grüße:** ~~5 €~~"),
        ("<b>a</b><strong>b <b>c</b><br></strong>d<i></i>", "**ab c**  \nd"),
        ("<table><tr><th><b>a|b</b></table>", "| **a\\|b** |\n| --- |"),
        ("2<sup>31</sup>", "2^31^"),
        ("<h1></h1>a<a href=/x><svg></svg></a><img data-src=b.png>", "a"),
        (
            "<table><caption>Teas</caption><tr><th colspan=2 onclick=go()>Tea"
            "<tr><td rowspan=2><b>a</b><td>1<tr><td>2<td>x</table>",
            "Teas\n\n| Tea |  |  |\n| --- | --- | --- |\n| **a** | 1 |  |\n|  | 2 | x |",
        ),
        (
            "<table><tr><td>Menu<td><h1>Tea</h1><p>Hot.<tr><td>Legal",
            "Menu\n\n# Tea\n\nHot.\n\nLegal",
        ),
        ("<table><tr><th>Code<tr><td><pre>if a:\n  b</pre>", "Code\n\n```\nif a:\n  b\n```"),
        (
            "<table><tr><td><p>Top<table><tr><th>A<tr><td>1</table></table>",
            "Top\n\n| A |\n| --- |\n| 1 |",
        ),
    ],
)
def test_markdown_has_no_raw_html_and_keeps_blocks(markup, markdown):
    assert page(markup).markdown() == markdown


@pytest.mark.parametrize("rows", [500, 5000])
def test_a_table_of_huge_spans_is_paragraphs_in_markdown(rows):
    assert page("<table>" + "<tr><th colspan=1000>a" * rows).markdown().split() == ["a"] * rows


def test_html_inside_json_and_feeds_is_rendered():
    markup = "<p>One</p><a href='/x'>two</a>"
    feed = page(f"<rss><description><![CDATA[{markup}]]></description></rss>")
    for found in (page(json.dumps({"a": markup})).jmespath("a"), feed.css("description")):
        assert found.get_text() == "One\n\ntwo"
        assert found.markdown() == "One\n\n[two](http://site.test/x)"


ROWS = [{"Name": "Green", "Size": "S"}, {"Name": "Green", "Size": "L"}]
HEAD, BODY = "<tr><th>Name<th>Size", "<tr><td rowspan=2>Green<td>S<tr><td>L"


@pytest.mark.parametrize(
    "table",
    [
        HEAD + BODY,
        HEAD.replace("th", "td") + BODY,
        f"<caption>Teas</caption><thead>{HEAD}</thead><tbody>{BODY}",
        f"<tr><th colspan=2>Teas</tr><tr><td><td></tr>{HEAD}<tr></tr>{BODY}<tr><td>&nbsp;",
        f"{HEAD}<tr><td>Green<td>S{HEAD}<tr><th>Green<td>L",
        "<tr><th>\n Name <th><b>Size</b>" + BODY.replace("S", "<p>S<script>x</script>"),
    ],
)
def test_every_spelling_of_a_table_gives_the_same_rows(table):
    response = page(f"<div><table>{table}</table></div>")
    assert response.css("table").table() == response.css("div").table() == ROWS
    assert response.css("table > tbody").table() == ROWS


@pytest.mark.parametrize(
    ("table", "rows"),
    [
        ("<tr><th>A<th>A<th><tr><td>1<br>2<td>3", [{"A": "1 2", "A_2": "3", "column_3": ""}]),
        (
            "<tr><th rowspan=2>Tea<th colspan=2>Price<tr><th>net<th>gross<tr><td>a<td>1<td>2",
            [{"Tea": "a", "Price net": "1", "Price gross": "2"}],
        ),
        ("<tr><th>UPC<td>1<tr><th>Tax<td>2", [{"UPC": "1"}, {"Tax": "2"}]),
        ("<tr><th>A<td>1<tr><th colspan=2>More<tr><th>B<td>2", [{"A": "1"}, {"B": "2"}]),
        ("<tr><th>A<tr><td><table><tr><td>1<td>2</table>", [{"A": "1 2"}]),
        ("<tr><th>A<th hidden>Id<tr><td>1<td hidden>7", [{"A": "1"}]),
        (HEAD, []),
        ("", []),
    ],
)
def test_no_cell_is_lost_to_its_header(table, rows):
    assert page(f"<table>{table}</table>").css("body > table").table() == rows


def test_a_table_of_huge_spans_is_refused():
    with pytest.raises(CrawlkitError, match="spans"):
        page("<table>" + "<tr><td colspan=1000>a" * 5000).css("table").table()


STORY = f"""<title>Tea</title><meta name=author content="Ada King">
<meta property=article:published_time content=2020-03-04T10:00:00Z>
<nav><a href=/>Home</a> <a href=/jobs>Careers</a></nav>
<article><h1>Tea</h1><p>{PROSE}</p><p class=ad>See <a href=more>more</a> of this.</p></article>"""


def test_an_article_has_its_text_and_metadata():
    story = page(STORY)
    article = story.article()
    assert (article.title, article.author, article.published) == ("Tea", "Ada King", "2020-03-04")
    assert PROSE.strip() in article.text and "Careers" not in article.text
    assert "[more](http://site.test/a/more)" in article.markdown
    assert "javascript" not in page(STORY.replace("=more", "=javascript:go()")).article().markdown
    story.css(".ad").drop()
    assert "more" not in story.article().text
    assert page("").article().text == ""


def test_an_article_without_the_extra_names_it(monkeypatch):
    _import_trafilatura.cache_clear()
    monkeypatch.setitem(sys.modules, "trafilatura", None)
    with pytest.raises(CrawlkitError, match=r"crawlkit\[article\]"):
        page(STORY).article()


@pytest.mark.parametrize(
    ("markup", "tag"),
    [
        ("<nav>Home</nav><main>Tea</main>", "main"),
        ("<nav>Home</nav><section role=main>Tea</section>", "section"),
        (STORY, "article"),
        (f"<nav>Home</nav><div><p>{PROSE}<p>{PROSE}</div><footer>Legal</footer>", "div"),
        (f"<article><p>{PROSE}</article><article><p>{PROSE}</article>", "body"),
        ("<p>Tea", "body"),
        (f"<p>Tea</p><div hidden><p>{PROSE}<p>{PROSE}</div>", "body"),
        (f"<nav><h1>Menu</h1></nav><section><h2>Tea</h2><div><p>{PROSE}<p>{PROSE}", "section"),
    ],
    ids=range(8),
)
def test_the_main_content_is_found_or_else_the_body(markup, tag):
    assert page(markup).main_content().node.tag == tag


def json_ld(text):
    return f'<script type="application/ld+json">{text}</script>'


def test_structured_data_has_one_shape():
    graph = [{"@type": ["Thing", "Product"], "name": "Tea &amp; cake", "url": "?a&copy=1"}]
    shop = page(
        json_ld(json.dumps({"@context": "https://schema.org", "@graph": graph}))
        + """<meta property=og:title content=Tea><meta property=og:image content=/1.png>
        <meta property=og:image content=/2.png><meta property=product:price:amount content=4>
        <div itemscope itemtype=https://schema.org/Product><h1 itemprop=name> Rice\n bag</h1>
        <p itemprop=offers itemscope itemtype=http://schema.org/Offer><a itemprop=url href=/r>"""
    )
    offer = {"@type": "Offer", "url": "http://site.test/r"}
    products = [
        {**graph[0], "name": "Tea & cake"},
        {"@type": "Product", "name": "Rice bag", "offers": offer},
    ]
    tags = {"title": "Tea", "image": "http://site.test/1.png", "product:price:amount": "4"}
    assert shop.structured() == [*products, {"@type": "OpenGraph", **tags}]
    assert shop.structured("Product") == shop.structured("https://schema.org/product") == products
    assert (shop.structured("Offer"), shop.structured("Book")) == ([offer], [])


@pytest.mark.parametrize(
    "block",
    [
        '[{"@type": "Book", "name": "a\nb"}]',
        '{"@type": "Book", "name": "a\\nb",};',
        '//<![CDATA[\n{"@type": "Book", /* c */ "name": "a\\nb"}\n//]]>',
        '<!-- {"@graph": {"@type": "Book", "name": "a\\nb"}} -->',
    ],
)
def test_sloppy_json_ld_is_read_and_junk_is_skipped(block):
    junk = json_ld("") + json_ld("{oops") + json_ld("3") + json_ld("[" * 5000)
    assert page(junk + json_ld(block)).structured() == [{"@type": "Book", "name": "a\nb"}]


@pytest.mark.parametrize(
    "block",
    [
        '{"@type": "A"}\n{"@type": "B"}',
        '{"@type": "A"}, {"@type": "B"}',
        r'[{"@type": "\A"}, {"@type": "\u{42}"}]',
        "[{&quot;@type&quot;: &quot;A&quot;}, {&quot;@type&quot;: &quot;B&quot;}]",
    ],
)
def test_every_object_of_a_sloppy_block_is_read(block):
    assert page(json_ld(block)).structured() == [{"@type": "A"}, {"@type": "B"}]


def test_microdata_is_read_as_search_engines_read_it():
    shop = page(
        """<div itemprop=mainEntity itemscope itemtype=https://schema.org/Offer>
        <span itemprop=priceCurrency content=EUR>€</span>
        <span itemprop=price content=1000.50>1.000,50</span>
        <div itemprop=description><p>One.<p><b itemprop=name>Two</b><script>x</script></div>
        <a itemprop=url href=/r><b>here</b></a></div>"""
    )
    assert shop.structured() == [
        {
            "@type": "Offer",
            "priceCurrency": "EUR",
            "price": "1000.50",
            "description": "One. Two",
            "name": "Two",
            "url": "http://site.test/r",
        }
    ]
    assert len(shop.css("meta")) == 0  # A copy was changed.


def test_jmespath_answers_from_json():
    api = page('{"rows": [{"id": 1}, {"id": 2}], "next": "?page=2"}', "application/json")
    assert api.jmespath("rows[].id").getall() == [1, 2]
    assert [row.jmespath("id").get() for row in api.jmespath("rows")] == [1, 2]
    assert api.follow(api.jmespath("next")).url == "http://site.test/a/b?page=2"
    assert api.jmespath("absent").get() is None
    with pytest.raises(ValueError, match=r"needs JSON.*text/html"):
        page("<p>Blocked").jmespath("rows")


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


def test_a_binary_file_has_no_text():
    image = page(b"\x89PNG\r\n", "image/png")
    assert image.get_text() == image.markdown() == image.article().text == ""


def test_a_selector_can_be_made_from_text():
    picture = Selector(text="<picture><source><img src=a></picture>", base_url="http://s/")
    assert picture.css("picture > img").markdown() == "![](http://s/a)"
    assert Selector("<A>b</A>", type="xml").xpath("/A/text()").get() == "b"
    assert Selector('{"a": 1}').jmespath("a").get() == Selector("1", type="json").get() == 1


PRICES = {
    "1299.50": ["1.299,50 €", "$1,299.50", "CHF 1'299.50", "1\u202f299,50 zł", "1299€50"],
    "1299": ["$1,299", "1.299 €", "1 299 ₽", "1.299,- €", "￥１，２９９", "Rs. 1,299", "Rs.1299"],
    "123456": ["₹1,23,456"],
    "1234567": ["Rp 1.234.567"],
    "-5": ["-5.00 €", "−$5", "$-5", "Discount: -5,00 €", "- 5 €", "EUR -5", "-US$5"],
    "5": ["Tea - $5", "5 € incl. 19% VAT", "5 € / 100 g", "$5 $5", "From £5.", "5.00"],
    "0.125": ["$0.125", "$.125"],
    "0": ["Free", "0,00 €"],
}
AMBIGUOUS = (
    *("2 for $5", "$10 - $20", "10-20 €", "Was $20, now $15", "¥1.2万", "$1.5M", "£2 million"),
    *(
        "1.250",
        "$3.459",
        "KWD 1.250",
        "1,299 €",
        "($5.00)",
        "5.00-",
        "19 99",
        "1.2.3",
        "99p",
        "50% off",
    ),
    *("Free shipping", "", None, "9" * 2000),
)


@pytest.mark.parametrize(
    ("text", "amount"), [(text, amount) for amount, texts in PRICES.items() for text in texts]
)
def test_a_price_is_read(text, amount):
    assert parse_price(text).amount == Decimal(amount)


@pytest.mark.parametrize("text", AMBIGUOUS, ids=lambda text: str(text)[:20])
def test_an_ambiguous_price_has_no_amount(text):
    assert parse_price(text).amount is None


def test_a_price_has_its_currency_and_a_separator_can_be_given():
    assert [parse_price(text).currency for text in ("5 €", "2 for $5", "5")] == ["€", "$", None]
    amounts = [parse_price("1.250", decimal_separator=mark).amount for mark in ".,"]
    assert amounts == [Decimal("1.25"), 1250]
    with pytest.raises(TypeError, match="get_text"):
        parse_price(page("<p>5").css("p"))


def test_the_libraries_are_loaded_only_when_used():
    script = (
        "import sys; from tests.support.responses import page; page('<p>').markdown()\n"
        "assert not {'trafilatura', 'chompjs', 'price_parser'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
