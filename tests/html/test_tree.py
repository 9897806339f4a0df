"""Selectors see the page that a browser sees, and tables in both spellings."""

import subprocess
import sys

import pytest

from crawlkit import CrawlkitError
from crawlkit.html import tree
from crawlkit.html.selectors import parse_page
from crawlkit.html.tree import MAX_TAGS
from tests.support.responses import page

LIST = '<ul><li class="a x">1<li class=b>2<li class="c x">3</ul>'


def texts(selection):
    return selection.xpath("normalize-space()").getall()


@pytest.mark.parametrize(
    ("markup", "query", "expected"),
    [
        ("<h1><p>Tea</p></h1>", "h1", ["Tea"]),
        ("<ul><li>Tea<div></li><li>Rice</ul>", "li", ["Tea", "Rice"]),
        ("<table><tr><td><b>Tea<td><b>4<tr><td>Rice</table>", "td", ["Tea", "4", "Rice"]),
        ("<picture><source><img></picture>", "picture > img", [""]),
        ("<span class=price />4.50</span>", ".price", ["4.50"]),
        ("<b>Notice</b><html lang=de><body class=p><h1>Tea", "[lang=de] .p h1", ["Tea"]),
        ("<p>a</p></body></html><p>b", "body > p", ["a", "b"]),
        ("<head><noscript><img></noscript><title>Tea</title>", "head > title", ["Tea"]),
        ("<head><noscript><img></noscript></head><noscript><p>a", "noscript > *", ["", "a"]),
        ("<body><noscript><div>No</noscript><p>Tea", "body > p", ["Tea"]),
        (LIST, "li:not(.a, .b)", ["3"]),
        (LIST, ".x:nth-of-type(3)", ["3"]),
        (LIST, "li:nth-child(2 of .x)", ["3"]),
        (LIST, ":is(ul > .a, ol .b)", ["1"]),
        (LIST, "li:has(+ .b), LI[CLASS='B' i]", ["1", "2"]),
        (LIST, "li:not(.a, .b):contains('3')", ["3"]),
        ("<p class='md:w-1/2' id=1>a", r".md\:w-1\/2#\31 ", ["a"]),
        ("<p class='a,b'>a", r".a\,b", ["a"]),
        ("<svg viewBox=0><clipPath>a", "svg[viewBox] > clipPath", ["a"]),
        ("<details open>a</details><details>b</details>", "details:open", ["a"]),
        ("<p> </p><p></p>", "p:not(:empty)", [""]),
        ("<p class=Price>1", ".price", ["1"]),  # With no doctype, browsers ignore the case.
        ("<!doctype html><p class=Price>1", ".price", []),
    ],
)
def test_css_finds_what_a_browser_finds(markup, query, expected):
    assert texts(parse_page(markup).css(query)) == expected


CARDS = """<div><p class=template>Tea</p><template id=t><p>{{ name }}</p><a href=/x></a>
<template><p>inner</p></template><table><tr><td>cell</table></template></div>"""


def test_a_template_is_not_part_of_the_page():
    response = page(CARDS)
    for _ in range(2):  # The second time, the view with the content has been made.
        assert texts(response.css("p")) == texts(response.css(".template")) == ["Tea"]
        assert response.xpath("//div//text()").getall() == ["Tea"]
        assert texts(response.css("div :not(template)")) == texts(response.css("div")) == ["Tea"]
        assert not response.css("div:has(a), div:contains(name), [x='template'], #t p")
        assert (response.follow_all(), response.get_text()) == ([], "Tea")
        assert "{{ name }}" in response.css("div").get()


def test_a_query_that_names_template_sees_its_content():
    response = page(CARDS)
    assert response.css("template > p::text").getall() == ["{{ name }}", "inner"]
    assert response.xpath("//template/a/@href").get() == "/x"
    assert response.css("#t").css("table > tr > td::text").get() == "cell"
    assert response.css("template a").xpath("../../p/text()").get() == "Tea"
    assert response.css("template a")[0].root.getparent().get("id") == "t"
    assert response.css("#t").get_text() == "{{ name }}\n\ncell"


TABLES = """<table id=t><caption>c</caption><tr class=r><td>a<td>b<tr><td>c<td>d</table>
<table id=u><tr><th>head</tr><tbody><tr><td>body</table>"""


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("#t > tr > td:first-child", "a c"),
        ("#t > tbody > tr > td:first-child", "a c"),
        ("#t > * > tr > td:first-child", "a c"),
        ("table#t>tr:nth-child(2) td", "a b"),
        ("table > .r > td", "a b"),
        ("table:has(> tr > th) td", "body"),
        ("#u > tr", "head"),
        ("#u > tr, #u > tbody > tr", "head body"),
        ("//table[1]/tr[2]/td", "c d"),
        ("//table[1]/tbody/tr[2]/td", "c d"),
        ("/html/body/table[tr/th]//td", "body"),
        ("//td[. = 'a']/../parent::table/caption", "c"),
        ("//table[2]/tr | //table[2]/tbody/tr", "head body"),
        ("#u > tr, #t > tbody > tr:nth-child(2)", "cd head"),
        ("#u > tr, tbody tr:first-child", "ab head body"),
        ("//table[2]/tr | //table[1]/tbody/tr[2]", "cd head"),
        ("//table[tbody/tr/td = 'a']/tr[2]", "cd"),
        ("#u > tr, #t > tbody > tr:nth-child(1 of .r)", "ab head"),
        ("#u > tr, #t > tbody > tr:contains('c')", "cd head"),
        ("//TABLE[@ID = 't']/TR[2]", "cd"),
    ],
)
def test_both_spellings_of_a_table_work(query, expected):
    tables = parse_page(TABLES)
    found = tables.xpath(query) if query.startswith("/") else tables.css(query)
    assert texts(found) == expected.split()


@pytest.mark.parametrize(
    "query",
    ["body > table > tbody > tr > td > table > tr", "/html/body/table/tbody/tr/td/table/tr"],
)
def test_one_path_may_spell_each_table_its_own_way(query):
    nested = parse_page("<table><tr><td>outer<table><tr><td>inner</table></table>")
    found = nested.xpath(query) if query.startswith("/") else nested.css(query)
    assert texts(found) == ["inner"]


def test_xpath_names_match_in_any_letter_case():
    markup = parse_page("<a onClick=go data-ID=1>x</a><svg viewBox=0><clipPath>y")
    query = "//A/@onClick | //a/@data-ID | //svg/@viewBox | //clipPath/text()"
    assert markup.xpath(query).getall() == ["go", "1", "0", "y"]


def test_both_spellings_work_from_a_table_and_give_the_same_rows():
    table = parse_page(TABLES).css("#t")
    rows = [row.node for row in table.css("tr")]
    for found in (table.xpath("tr"), table.css(":scope > tr"), table.css("tbody").xpath("./tr")):
        assert [row.node for row in found] == rows
    assert table.xpath("count(./tr)").get() == table.xpath("count(*/tr)").get() == "2.0"
    assert len(table.xpath("//tbody[tr]")) == 3


def test_what_is_dropped_is_gone_from_every_spelling():
    both = parse_page(TABLES + CARDS)
    queries = ("#t > tr > td", "#t td", "template p")
    assert [len(both.css(query)) for query in queries] == [4, 4, 2]
    both.css("#t > tr.r, template template").drop()
    assert [len(both.css(query)) for query in queries] == [2, 2, 1]
    both.css("#t tbody").drop()
    assert [len(both.css(query)) for query in queries] == [0, 0, 1]


def test_root_has_the_classes_of_lxml_html():
    [form] = parse_page("<form><input name=a value=1></form>").root.forms
    assert form.form_values() == [("a", "1")]


def test_root_holds_names_and_characters_that_xml_forbids():
    root = parse_page('<p {{x}} @a=1 b="\x0b">c\x0b<!-- d--e- --><o:p>f</o:p><g"h>i').root
    assert (root.text_content(), root.find(".//p").get("@a")) == ("cfi", "1")


def test_an_observer_sees_the_spiders_queries_only():
    response, seen = page("<base href=/d/><form><a href=x>y</a>"), []
    response.selector.observe(lambda *query: seen.append(query))
    links = response.css("a")
    links.xpath("@href")
    response.follow_all(), response.submit(), response.markdown()
    assert [query[:3] for query in seen] == [
        (response.selector, "css", "a"),
        (links[0], "xpath", "@href"),
    ]
    assert seen[0][3] is links


def test_a_page_with_too_many_tags_is_refused():
    with pytest.raises(CrawlkitError, match="more than 3,000,000 tags"):
        page("<p>" * (MAX_TAGS + 1)).css("p")


def test_the_tags_that_the_parser_repeats_count_towards_the_limit(monkeypatch):
    monkeypatch.setattr(tree, "MAX_TAGS", 4000)
    monkeypatch.setattr(tree, "_PEAK_ELEMENTS", 5000)
    paragraphs, unclosed = "<p>x" * 3000, "".join(f"<b id={n}>" for n in range(20))
    assert len(page(paragraphs).css("p")) == 3000
    for markup in (f"<p>{unclosed}{paragraphs}", f"<body><noscript><p>{unclosed}{paragraphs}"):
        with pytest.raises(CrawlkitError, match="more than 4,000 tags"):
            page(markup).css("p")


DEEP_PAGES = """
import resource
from tests.support.responses import page

resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))
for opening in ("<div>", "<b>", "<table><tr><td>", "<template>", "<ul><li>", "<svg>"):
    response = page(f"<body>{opening * 20_000}end")
    assert "end" in response.selector.get() and "end" in response.selector.root.text_content()
    response.css("div div, table > tr"), response.get_text(), response.markdown()
"""


def test_very_deep_pages_are_whole_and_fit_in_memory():
    subprocess.run([sys.executable, "-c", DEEP_PAGES], check=True)
