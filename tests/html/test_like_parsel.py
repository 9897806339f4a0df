"""On pages whose trees agree, our selectors answer as parsel's own do."""

import random

import pytest
from cssselect import SelectorError
from itemloaders import ItemLoader
from lxml import etree
from parsel import Selector
from parsel.selector import CannotRemoveElementWithoutParent, CannotRemoveElementWithoutRoot
from parsel.xpathfuncs import set_xpathfunc

from crawlkit.html.selectors import parse_page
from tests.support.responses import page as response_for

PAGE = """<!doctype html><html><head></head><body>
<p class="a  b" rel="x y">One&nbsp;1 <b id="x">2</b><!-- c --> three</p><a href="/x?a=1&amp;b">é</a>
<svg viewBox="0 1"><linearGradient id="g"></linearGradient></svg><i v-on:click="go" @tap="t"> </i>
<script type="application/json">{"a": [1, {"b": "<u>c</u>"}]}</script></body></html>"""


def dropped(page):
    page.css("b").drop()
    return page.css("p::text").getall(), page.css("p").get(), page.css("p")[0].root.text_content()


def dropped_after_root(page):
    paragraph = page.css("p")[0].root
    page.xpath("//b | //comment()").drop()
    return etree.tostring(paragraph)


def with_namespace(page):
    page.register_namespace("r", "http://exslt.org/regular-expressions")
    return page.css("p").xpath("b[r:test(@id, 'X', 'i')]").getall()


QUERIES = {
    "attribute": lambda page: page.css("a::attr(href)").extract_first(),
    "odd attributes": lambda page: page.css("i::attr('v-on:click'), i::attr('@tap')").extract(),
    "one odd attribute": lambda page: page.css(r"i::attr(\@tap)").get(),
    "attrib": lambda page: [page.css(tag).attrib for tag in ("p", "svg", "i", "u")],
    "nested": lambda page: page.css("p").css("b").xpath("./@id").get(),
    "pattern": lambda page: page.css("p").re(r"One\s(\d)") + page.css("b::text").re(r"\d"),
    "first pattern": lambda page: page.css("a").re_first(r"href=.(.*?).>"),
    "text of text": lambda page: page.css("b::text").xpath(".").getall(),
    "css of text": lambda page: page.css("b::text").css("b").getall(),
    "json in text": lambda page: page.css("b::text").jmespath("@").getall(),
    "json in a script": lambda page: page.css("script").jmespath("a").getall(),
    "json in json": lambda page: page.css("script::text").jmespath("a[1]").jmespath("b").get(),
    "html in json": lambda page: page.css("script").jmespath("a[1].b").css("u::text").get(),
    "number": lambda page: [(s.get(), s.root, s.xpath("a")) for s in page.xpath("count(//p)")],
    "truth": lambda page: [page.xpath(f"boolean(//{tag})").extract() for tag in "pu"],
    "string": lambda page: page.xpath("string(//p)").get(),
    "comment": lambda page: page.xpath("//comment()").getall(),
    "above the root": lambda page: page.xpath("/ | ..").getall(),
    "variable": lambda page: page.xpath("//b[@id=$id and . = $n]", id="x", n=2).get(),
    "variable class": lambda page: page.xpath("//*[has-class($name)]/@rel", name="b").get(),
    "look-behind": lambda page: page.xpath(r"//*[re:test(@rel, '(?<=x) y')]/b").getall(),
    "regex match": lambda page: page.xpath(r"re:match(//b, '\d')/text()").getall(),
    "sets": lambda page: page.xpath("set:difference(//p//text(), //b/text())").getall(),
    "namespace": with_namespace,
    "svg": lambda page: page.xpath("//svg/@viewbox | //lineargradient/@id").getall(),
    "svg by css": lambda page: page.css("[viewbox] > lineargradient::attr(id)").getall(),
    "comments in css": lambda page: page.css(" p /* , */ > b::text ").getall(),
    "nothing": lambda page: page.css("table::text").get("default"),
    "slice": lambda page: page.css("p, a")[1:].css("::text").getall(),
    "kinds": lambda page: [(isinstance(s, Selector), s.type) for s in page.css("b, b::text") if s],
    "root": lambda page: page.css("b")[0].root.getparent().getnext().get("href"),
    "next sibling": lambda page: page.css("p").xpath("following-sibling::*[1]//text()").getall(),
    "second sibling": lambda page: page.css("*").xpath("name(./preceding-sibling::*[2])").getall(),
    "sibling by attribute": lambda page: page.css("p").xpath(
        "following-sibling::a[@href][1]/@href | b[following-sibling::a[1]]"
    ).getall(),
    "drop": dropped,
    "drop after root": dropped_after_root,
}  # fmt: skip


@pytest.mark.parametrize("query", QUERIES)
def test_the_answers_agree(query):
    ask = QUERIES[query]
    assert ask(parse_page(PAGE)) == ask(Selector(text=PAGE, type="html"))


@pytest.mark.parametrize(
    ("ask", "error"),
    [
        (lambda page: page.xpath("//p["), ValueError),
        (lambda page: page.xpath("//p[$missing]"), ValueError),
        (lambda page: page.xpath("unknown()"), ValueError),
        (lambda page: page.css("p >"), SelectorError),
        (lambda page: page.css(""), SelectorError),
        (lambda page: page.css("p,"), SelectorError),
        (lambda page: page.css("p::txt"), SelectorError),
        (lambda page: page.css("p::text b"), SelectorError),
        (lambda page: page.css("a::attr()"), SelectorError),
        (lambda page: page.css("p:contains(a b)"), SelectorError),
        (lambda page: page.css("p::text").drop(), CannotRemoveElementWithoutRoot),
        (lambda page: page.drop(), CannotRemoveElementWithoutParent),
    ],
)
def test_a_mistake_raises_what_it_raises_in_parsel(ask, error):
    for page in (Selector(text=PAGE), parse_page(PAGE)):
        with pytest.raises(error):
            ask(page)


def test_a_function_added_to_parsel_can_be_called():
    set_xpathfunc("is-bold", lambda context: context.context_node.tag == "b")
    try:
        assert parse_page(PAGE).xpath("//*[is-bold()]").css("::text").getall() == ["2"]
    finally:
        set_xpathfunc("is-bold", None)


def test_item_loaders_work_on_a_response_and_on_its_selector():
    for source in (response_for(PAGE), response_for(PAGE).selector):
        loader = ItemLoader(selector=source)
        loader.add_css("link", "a::attr(href)")
        loader.nested_xpath("//p").add_css("number", "b::text", re=r"\d")
        assert loader.load_item() == {"link": ["/x?a=1&b"], "number": ["2"]}
    for source in (response_for('{"a": 1}'), response_for('{"a": 1}').selector):
        assert ItemLoader(selector=source).get_jmes("a") == [1]


TAGS = ("div", "span", "section", "x-y")
WORDS = ("tea", "rice", " ", "a, b", "é&amp;")


def random_markup(rng, depth):
    parts = []
    for _ in range(rng.randint(2, 4) if depth > 2 else rng.randint(0, 3)):
        kind = rng.random()
        if kind < 0.3 or not depth:
            parts.append(rng.choice((*WORDS, "<!--c-->")))
            continue
        tag = rng.choice(TAGS)
        attributes = f' class="{" ".join(rng.sample("abc", rng.randint(1, 2)))}"' * (kind < 0.8)
        attributes += f' data-k="{rng.choice(["", "1", "2", "x > y"])}"' * rng.randint(0, 1)
        parts.append(f"<{tag}{attributes}>{random_markup(rng, depth - 1)}</{tag}>")
    return "".join(parts)


CONDITIONS = (
    *("", "", "", ".a", ".b", ".a.c", "[data-k]", "[data-k='1']", "[data-k!='1']", "[data-k!='']"),
    *('[data-k="x > y"]', ":first-child", ":last-child", ":nth-child(2n + 1)", ":empty"),
    *(":not(.a)", ":not(.a span)", ":has(> span)", ":has(.b)", ":is(.a, .c)", ":contains(tea)"),
    *(":contains('a, b')", ":not(:contains('rice'))", ":has(span:contains(tea))", ":only-child"),
)
ENDINGS = (
    *("", "", "::text", " ::text", " *::text", " > ::text", "::attr(class)", " ::attr(data-k)"),
    "::attr('data-k')",
)


def random_css(rng):
    def compound():
        return (rng.choice((*TAGS, "", "", "*")) + rng.choice(CONDITIONS)) or "*"

    def alternative(ending):
        selector = rng.choice([compound()] * 8 + [":scope"])
        for _ in range(rng.choice([0, 0, 1, 1, 2])):
            selector += rng.choice([" ", " ", " > ", ">", " + ", " ~ "]) + compound()
        return selector + ending

    ending = rng.choice(ENDINGS)
    return rng.choice(
        [alternative(ending)] * 5
        + [f"{alternative(ending)}, {alternative(rng.choice([ending, *ENDINGS]))}"] * 2
        + [rng.choice(["::text", "::attr(class)", "*::text"])]
    )


AXES = (
    *("", "", "descendant::", "ancestor::", "following-sibling::", "preceding-sibling::"),
    *("following::", "preceding::", "parent::", "self::", "descendant-or-self::"),
)
PREDICATES = (
    *("", "", "", "[1]", "[last()]", "[position() > 1]", "[@data-k]", "[@class='a']", "[span]"),
    *("[has-class('a')]", '[has-class("a", "b")]', "[not(has-class('c'))]", "[text()='tea']"),
    *("[contains(@class, 'b')]", "[contains(@class,'a')][2]", "[starts-with(@class, 'b')]"),
    *("[contains(@data-k, '')]", "[contains(., 'rice')]", "[re:test(@class, '^a')]"),
    *("[count(*) = 2]", "[normalize-space()]", "[@data-k > 1]", "[.//span]", "[(.//div)]"),
    *("[@class='A']", "[@data-k='x > y' and contains(@class, 'a')]", "[@data-k='']"),
)


def random_xpath(rng):
    def path():
        steps = (
            rng.choice(AXES) + rng.choice((*TAGS, "*", "*")) + rng.choice(PREDICATES)
            for _ in range(rng.randint(1, 2))
        )
        ending = rng.choice(["", "/text()", "//text()", "/@class", "/@*", "/node()", "/.."])
        return rng.choice(["", "./", ".//", "//"]) + rng.choice(["/", "//"]).join(steps) + ending

    shapes = ["{}", "{}", "{}", "{} | {}", "({})[1]", "count({})", "normalize-space({})"]
    return rng.choice(shapes).format(path(), path())


@pytest.mark.parametrize("seed", range(10))
def test_random_queries_agree_from_the_page_and_from_its_elements(seed):
    rng = random.Random(seed)
    markup = f"<!doctype html><html><head></head><body>{random_markup(rng, 4)}</body></html>"
    ours, theirs = parse_page(markup), Selector(text=markup)
    contexts = list(zip(ours.css("*"), theirs.css("*"), strict=True))
    for _ in range(200):
        queries = {"css": random_css(rng), "xpath": random_xpath(rng)}
        for our_context, their_context in [(ours, theirs), *rng.choices(contexts, k=3)]:
            for method, query in queries.items():
                found = getattr(our_context, method)(query).getall()
                assert found == getattr(their_context, method)(query).getall(), query
