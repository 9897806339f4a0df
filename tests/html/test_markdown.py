"""Markdown: its links, images, emphasis and tables."""

import json

import pytest

from tests.support.responses import page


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
        ("<h1></h1>a<a href=/x><svg></svg></a><img>", "a"),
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
    table = page("<table>" + "<tr><th colspan=1000>a" * rows + "<tr>" + "<td>" * 1000)
    assert table.markdown().split() == ["a"] * rows


def test_html_inside_json_and_feeds_is_rendered():
    markup = "<p>One</p><a href='/x'>two</a>"
    feed = page(f"<rss><description><![CDATA[{markup}]]></description></rss>")
    for found in (page(json.dumps({"a": markup})).jmespath("a"), feed.css("description")):
        assert found.get_text() == "One\n\ntwo"
        assert found.markdown() == "One\n\n[two](http://site.test/x)"


@pytest.mark.parametrize(
    "image",
    [
        "<img data-src=/pot.jpg alt=Pot>",
        "<img src=/blank.gif data-original=/pot.jpg alt=Pot>",
        "<img src='data:,' data-lazy-src=/pot.jpg width=1 height=1 alt=Pot>",
        "<img src='data:,' data-srcset='/pot.jpg 1x, /big.jpg 2x' alt=Pot>",
        "<img srcset='/pot.jpg, /big.jpg 2x' alt=Pot>",
        "<img src=/blank.gif data-url=/pot.jpg alt=Pot>",
        "<img src=/pot.jpg data-src=null data-hover=/lid.jpg alt=Pot>",
        "<img alt=Pot style='display:none'><noscript><img src=/pot.jpg alt=Pot></noscript>",
        "<img src=/pot.jpg srcset='/big.jpg 2x' alt=Pot>",
        "<picture><source data-srcset=/pot.jpg><img src='data:,' alt=Pot></picture>",
        "<img src=/grey.png alt=Pot> <noscript><img src=/pot.jpg alt=Pot></noscript>",
        "<img src=/pot.jpg alt=Pot><noscript><img src=/count.gif></noscript>",
        "<img src=/pot.jpg alt=Pot><img src='/count?at=1700000000' width=1 height=1>",
    ],
)
def test_an_image_has_its_real_address(image):
    assert page(f"<p>{image}").markdown() == "![Pot](http://site.test/pot.jpg)"


@pytest.mark.parametrize(
    ("link", "address"),
    [
        ("/x?utm_source=a&id=1&fbclid=b#top", "http://site.test/x?id=1#top"),
        ("/x;jsessionid=A1?PHPSESSID=b", "http://site.test/x"),
        ("/x#/route?utm_source=a", "http://site.test/x#/route?utm_source=a"),
        ("mailto:%6ao@site.te%73t?subject=a%20b", "mailto:jo@site.test?subject=a%20b"),
    ],
)
def test_a_link_is_the_same_on_each_visit(link, address):
    assert page(f"<a href='{link}'>a</a>").markdown() == f"[a]({address})"


@pytest.mark.parametrize(
    ("markup", "markdown"),
    [
        ("<strong>注意：</strong>水温", "**注意**：水温"),
        ("请读<em>《茶经》</em>第一章", "请读《*茶经*》第一章"),
        ("は<b><i>「茶」</i></b>です", "は「***茶***」です"),
        ("茶<b>！</b>水", "茶！水"),
        ("<b>茶*</b>水", "茶\\*水"),
        ("用<b><code>tea</code></b>命令", "用`tea`命令"),
        ("<b>Note: </b>hot", "**Note:** hot"),
        ("<p>\u3000\u3000绿茶\u3000红茶\u3000<br>\u2003水", "绿茶\u3000红茶  \n水"),
        ("<i>a<span><br>b</span></i>", "*a*  \n*b*"),
        ("<h2><a href=#top>Tea</a></h2>", "## Tea"),
        ("<img src=/a alt='a\nb'>", "![a b](http://site.test/a)"),
        ("<p style='white-space: pre-wrap'>a\n<b>b</b>", "a  \n**b**"),
        ("101<sub>2</sub>", "101₂"),
    ],
)
def test_markdown_shows_no_stray_marks_or_codes(markup, markdown):
    assert page(markup).markdown() == markdown


def test_a_note_of_full_width_adds_no_columns():
    table = page("<table><tr><th>A<th>B<tr><td colspan=100>Note</table>")
    assert table.markdown() == "| A | B |\n| --- | --- |\n| Note |  |"
