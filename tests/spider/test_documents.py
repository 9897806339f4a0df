"""Feeds, JSON, and the pages that libxml2 alone would cut short."""

import codecs

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crawlkit import CrawlkitError
MAX_NESTING = 5000
from tests.support.responses import page

ATOM = "http://www.w3.org/2005/Atom"
FEED = f"""<?xml version="1.0"?><!-- made by hand -->
<feed xmlns="{ATOM}" xmlns:m="urn:m"><entry><title>a:b</title><link href="/1"/>
<m:views>3</m:views><content><![CDATA[<html><p>x &amp; y]]></content></entry></feed>"""
RSS = """<rss xmlns:dc="http://purl.org/dc/elements/1.1/"><channel><item>
<link> http://site.test/1?a=1&amp;b=2 </link><pubDate>today</pubDate><dc:creator>é</dc:creator>
</item></channel></rss>"""


@pytest.mark.parametrize(
    "kind", ["application/atom+xml", "text/xml", "text/html", "text/plain", ""]
)
def test_a_feed_is_xml_whatever_it_is_called(kind):
    atom, rss = page(FEED, kind), page(RSS, kind)
    assert atom.xpath("//entry/content/text()").get() == "<html><p>x &amp; y"
    assert atom.follow(atom.css("entry link")).url == "http://site.test/1"
    assert rss.css("item pubDate::text").get() == "today"
    assert rss.follow(rss.xpath("//item/link")).url == "http://site.test/1?a=1&b=2"


def test_namespaces_may_be_spelt_out_or_not():
    feed = page(FEED)
    for query in ("//entry/title", "//atom:entry/atom:title", "//*[local-name()='title']"):
        assert feed.xpath(f"{query}/text()").getall() == ["a:b"]
    assert feed.xpath("//a:entry[child::a:title='a:b']", namespaces={"a": ATOM})
    assert not feed.xpath("//a:entry", namespaces={"a": "urn:other"})
    assert feed.css("entry").xpath("m:views/text()").get() == "3"
    assert feed.css("m|views::text").get() == "3"
    assert feed.xpath("//media:content") == []
    assert page(RSS).xpath("//dc:creator/text()").get() == "é"


def test_other_xml_keeps_its_case_and_may_quote_a_page():
    body = '<?xml version="1.0"?><Rates><Note><![CDATA[<html>]]></Note></Rates>'
    for kind in ("application/xml", "application/octet-stream"):
        assert page(body, kind).xpath("/Rates/Note/text()").get() == "<html>"
    assert page("<html><p>a<br>b", "application/xml").css("p::text").getall() == ["a", "b"]


@pytest.mark.parametrize("encoding", ["gbk", "shift_jis", "utf-16", "utf-8"])
def test_xml_is_decoded_by_its_declaration(encoding):
    body = f'<?xml version="1.0" encoding="{encoding}"?><rss>中文</rss>'.encode(encoding)
    assert page(body, "text/xml").xpath("/rss/text()").get() == "中文"


def test_a_sloppy_feed_loses_no_text():
    body = """<b>Warning</b> in feed.php <?xml version="1.0"?><rss><a>?x=1&y=2&copy=3</a><b><br></b>
    <a>1 < 2\x0b &amp; caf&eacute;</a><a><![CDATA[&nbsp;<]]></a></rss>"""
    texts = page(body, "text/xml").xpath("//a/text()").getall()
    assert texts == ["?x=1&y=2&copy=3", "1 < 2 & café", "&nbsp;<"]


def test_no_entity_is_expanded(tmp_path):
    (secret := tmp_path / "secret").write_text("secret")
    laughs = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
    feed = page(
        f"""<!DOCTYPE rss [<!ENTITY e0 "ha">{laughs}<!ENTITY file SYSTEM "{secret.as_uri()}">]>
        <rss a="&e12;">&e0;&e12;&file;</rss>"""
    )
    assert feed.xpath("concat(/rss/@a, string(/rss))").get() == "&e12;&e0;&e12;&file;"


def test_json_is_utf_8_unless_it_is_labelled():
    text = '{"html": "<meta charset=gbk>中文"}'
    for body, kind in [
        (text.encode(), "application/json"),
        (codecs.BOM_UTF8 + text.encode(), "text/plain"),
        (text.encode("big5"), "application/json; charset=big5"),
    ]:
        assert page(body, kind).json() == {"html": "<meta charset=gbk>中文"}
    assert page("{}", "application/json").follow("?page=2").url == "http://site.test/a/b?page=2"


def test_the_encoding_setting_overrides_a_false_label():
    body = "<meta charset=utf-8><p>中文".encode("gbk")
    assert page(body, "text/html; charset=latin1", encoding="gbk").css("p::text").get() == "中文"


def test_rows_that_are_never_closed_keep_their_parts():
    rows = page("".join(f"<div class=row><b>{n}</b>" for n in range(9000)))
    assert rows.css("b::text").getall() == [str(n) for n in range(9000)]
    assert len(rows.css(".row > b")) > 8990


def test_a_very_long_text_is_whole():
    assert len(page(f"<p>{'x' * 12_000_000}<p>end").xpath("string()").get()) == 12_000_003


@pytest.mark.parametrize(("tag", "kind"), [("<b>", "text/html"), ("<b>", "text/xml")])
def test_nesting_past_the_limit_is_refused(tag, kind):
    with pytest.raises(CrawlkitError, match="nested more than"):
        page(tag * (MAX_NESTING + 1), kind).css("b")


def test_a_selected_element_can_be_dropped():
    response = page("<p>a<script>b</script>c")
    response.css("script").drop()
    assert response.xpath("string()").get() == "ac"


PIECES = "<html> </html> <body> </body> <head> <main> <p> <title> </title> <!-- --> <rss> </rss>"
PIECES += " <![CDATA[ ]]> <?xml <a href=x> <base href= <x:y xmlns='u'> & &#0; &#11; \0 \x0b é < >"


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.lists(st.sampled_from([*PIECES.split(" "), " "])).map("".join) | st.binary(),
    st.sampled_from(["text/html", "text/xml", ""]),
)
def test_any_body_can_be_queried(body, kind):
    response = page(body, kind)
    assert isinstance(response.xpath("string()").get(), str)
    assert all(request.url.startswith("http") for request in response.follow_all())
