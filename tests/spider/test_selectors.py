"""Our quicker selectors answer as parsel's own do."""

import pytest
from parsel import Selector

from crawlkit.html.parsing import parse_page

PAGE = '<body><p class="a b">One <b id="x">2</b><!-- c --></p><a href="/x?a=1&amp;b">é</a>'
QUERIES = {
    "text": lambda page: page.css("p ::text").getall(),
    "attribute": lambda page: page.css("a::attr(href)").extract_first(),
    "elements": lambda page: page.css("p.a, a").getall(),
    "nested": lambda page: page.css("p").css("b").xpath("./@id").get(),
    "pattern": lambda page: page.css("b::text").re(r"\d"),
    "text of text": lambda page: page.css("b::text").xpath(".").getall(),
    "css of text": lambda page: page.css("b::text").css("b").getall(),
    "json in text": lambda page: page.css("b::text").jmespath("@").getall(),
    "number": lambda page: page.xpath("count(//p)").xpath("a").getall(),
    "truth": lambda page: page.xpath("boolean(//p)").get(),
    "string": lambda page: page.xpath("string(//p)").get(),
    "comment": lambda page: page.xpath("//comment()").getall(),
    "variable": lambda page: page.xpath("//b[@id=$id]", id="x").get(),
    "extension": lambda page: page.xpath(r"//*[re:test(@id, '\w') or has-class('b')]").getall(),
    "class test": lambda page: page.xpath("//*[has-class('b')]/text()").getall(),
    "nothing": lambda page: page.css("table::text").get("default"),
    "kinds": lambda page: [(isinstance(s, Selector), bool(s), str(s)) for s in page.css("b::text")],
}


@pytest.mark.parametrize("query", QUERIES)
def test_the_answers_agree(query):
    ask = QUERIES[query]
    assert ask(parse_page(PAGE, "text/html")) == ask(Selector(text=PAGE, type="html"))


@pytest.mark.parametrize("query", ["//p[", "//p[$missing]", "unknown()"])
def test_a_wrong_query_is_named(query):
    with pytest.raises(ValueError, match="XPath error"):
        parse_page(PAGE, "text/html").xpath(query)
