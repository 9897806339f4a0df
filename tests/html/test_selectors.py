"""Selectors for text, JSON, fragments and binary files."""

import subprocess
import sys

import pytest

from crawlkit import Selector
from tests.support.responses import page


def test_jmespath_answers_from_json():
    api = page('{"rows": [{"id": 1}, {"id": 2}], "next": "?page=2"}', "application/json")
    assert api.jmespath("rows[].id").getall() == [1, 2]
    assert [row.jmespath("id").get() for row in api.jmespath("rows")] == [1, 2]
    assert api.follow(api.jmespath("next")).url == "http://site.test/a/b?page=2"
    assert api.jmespath("absent").get() is None
    with pytest.raises(ValueError, match=r"needs JSON.*text/html"):
        page("<p>Blocked").jmespath("rows")


def test_a_binary_file_has_no_text():
    image = page(b"\x89PNG\r\n", "image/png")
    assert image.get_text() == image.markdown() == image.article().text == ""


def test_a_selector_can_be_made_from_text():
    picture = Selector(text="<picture><source><img src=a></picture>", base_url="http://s/")
    assert picture.css("picture > img").markdown() == "![](http://s/a)"
    assert Selector("<A>b</A>", type="xml").xpath("/A/text()").get() == "b"
    assert Selector('{"a": 1}').jmespath("a").get() == Selector("1", type="json").get() == 1


def test_the_libraries_are_loaded_only_when_used():
    script = (
        "import sys; from tests.support.responses import page; page('<p>').markdown()\n"
        "assert not {'trafilatura', 'tree_sitter', 'price_parser'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    "markup",
    [
        "<tr><td>Shop</td><td>Leeds</td></tr><p>Next</p>",
        "<TD>Shop<TD>Leeds",
        "<!-- <table> --><input value='<td>'><script>'<tr>'</script><tbody><tr><td>Shop<td>Leeds",
    ],
)
def test_a_fragment_of_a_table_keeps_its_cells(markup):
    assert page(markup).css("tr > td::text").getall() == ["Shop", "Leeds"]
    row = page(markup).css("tr").get()
    assert Selector(text=row).xpath("//td/text()").getall() == ["Shop", "Leeds"]


def test_what_follows_the_rows_of_a_fragment_stays_after_them():
    assert page("<tr><td>a</td></tr><p>b").css("::text").getall() == ["a", "b"]


@pytest.mark.parametrize("start", ['<?xml version="1.0"?><data>', "<markers>"])
def test_xml_that_is_labelled_html_keeps_its_elements_apart(start):
    markers = page(f'{start}<marker n="1"/><marker n="2"/><note><![CDATA[a < b]]></note>')
    assert markers.css("body > * > marker::attr(n)").getall() == ["1", "2"]
    assert markers.css("note::text").get() == "a < b"


def shadow(content):
    return f'<template shadowrootmode="open">{content}</template>'


def test_an_open_shadow_root_is_part_of_the_page():
    in_euros = shadow("<p class=price><slot></slot> euros</p>")
    price = f"<tea-price>{in_euros}<slot></slot></tea-price>"
    card = shadow(f"<h2><slot name=title>?</slot></h2>{price}<p><slot name=note>Fresh</slot>")
    shop = page(f"<tea-card>{card}4<b slot=title>Sencha</b><i slot=none>Old</i></tea-card>")
    assert shop.get_text() == "Sencha\n\n4 euros\n\nFresh"
    assert shop.css("tea-card .price").get_text() == "4 euros"
    assert shop.css("tea-card > i::text").get() == "Old"


def test_text_that_no_slot_takes_is_not_shown():
    assert page(f"<p><tea-date>{shadow('May')}5</tea-date><b>{shadow('')}</b>").get_text() == "May"


@pytest.mark.parametrize(
    "markup",
    [
        "<picture><source srcset=a><img></picture>",
        "<picture><source><img></picture><script>'<wbr>'</script>",
        "<h4><p><img></p></h4>",  # lxml's parser would close the heading.
    ],
)
def test_root_has_the_shape_of_the_page(markup):
    selector = Selector(text=markup)
    ancestors = [element.tag for element in selector.css("img")[0].root.iterancestors()]
    assert ancestors[::-1] == selector.xpath("//img/ancestor::*").xpath("name()").getall()
    assert selector.root.text_content() == selector.xpath("string()").get()
