"""Types and encodings, feeds, JSON, and pages that are very deep or large."""

import codecs
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crawlkit import CrawlkitError, Request, Response
from crawlkit.net.session import CapturedResponse
from tests.support.responses import HERE, page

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


@pytest.mark.parametrize("kind", ["text/html; charset=ISO-8859-1", "application/json;charset=gbk"])
@pytest.mark.parametrize("value", [{"a": "<meta charset=gbk>thé 绿茶"}, ["é"], "é"])
def test_json_that_is_valid_utf_8_is_utf_8_whatever_its_label(kind, value):
    response = page(json.dumps(value, ensure_ascii=False), kind)
    assert response.json() == response.json(strict=False) == json.loads(response.text) == value


def test_json_is_read_as_the_standard_library_reads_it():
    for text in ("[1e999, 123456789012345678901234567890, -0.0]", '["\\ud800", NaN]'):
        assert repr(page(text).json()) == repr(json.loads(text))
    with pytest.raises(json.JSONDecodeError):
        page("<p>Blocked").json()


@pytest.mark.parametrize(
    "labels",
    [
        ["text/html; charset=iso-8859-1", "text/html; charset=koi8-r"],
        ["text/html; charset=iso-8859-1, text/html; charset=koi8-r"],
        ["text/html; charset=koi8-r", "text/html"],
        ["text/html; charset=koi8-r", "*/*", ""],
        ["text/xml", 'text/html; x="a,b"; charset=koi8-r'],
    ],
)
def test_the_last_content_type_wins(labels):
    headers = [(b"content-type", label.encode()) for label in labels]
    response = Response(Request(HERE), HERE, 200, headers, "<P>Чай".encode("koi8-r"))
    assert response.css("p::text").get() == "Чай"


def test_a_self_closing_element_is_empty_in_xhtml():
    source = (
        '<html><head><title/><script src="/a.js" /></head><body><p><a id="top"/>one<br/>two'
        '<img src="/b.png"/></p><script>//<![CDATA[\nx = "<b/>"//]]></script></body></html>'
    )
    response = page(source, "application/xhtml+xml")
    assert response.css("p").get() == '<p><a id="top"></a>one<br>two<img src="/b.png"></p>'
    assert response.css("script::text").re('x = "(.*)"') == ["<b/>"]


def test_a_selected_iframe_is_not_entered_inside_noscript():
    response = page("<iframe src=/a></iframe><noscript><iframe src=/b></iframe></noscript>")
    assert [request.url[-2:] for request in response.follow_all(css="iframe")] == ["/a"]


def test_xhtml_is_xml_unless_its_root_is_html():
    kind = "application/xhtml+xml"
    assert page("<Row><![CDATA[Tea]]></Row>", kind).xpath("/Row/text()").get() == "Tea"
    assert page('<?xml version="1.0"?><html><P>a<br>b', kind).css("p::text").getall() == ["a", "b"]


@pytest.mark.parametrize("end", ["<meta", "<META", "<meta charset", "<meta charset='"])
def test_a_page_may_end_inside_a_meta_tag(end):
    response = page(f"<h1>cut</h1>{end}")
    assert (response.css("h1::text").get(), response.text) == ("cut", f"<h1>cut</h1>{end}")


def test_a_feeds_links_are_resolved_by_xml_base():
    feed = page('<feed xml:base="/x/"><entry xml:base="y/"><link href="z"/></entry></feed>')
    assert feed.follow(feed.css("link")).url == "http://site.test/x/y/z"
    assert feed.urljoin("z") == "http://site.test/x/z"


def test_captured_answers_and_truncation_survive_replace():
    answer = CapturedResponse("http://site.test/api", "POST", 201, [], b'{"a": 1}')
    response = Response(Request(HERE), HERE, 200, [], b"", truncated=True, captured=(answer,))
    changed = response.replace(body="new")
    [captured] = changed.captured
    assert (captured.url, captured.status, captured.json()) == (answer.url, 201, {"a": 1})
    assert (captured.request.method, changed.truncated, captured.truncated) == ("POST", True, False)


def test_rows_that_are_never_closed_lose_no_content():
    rows = page("".join(f"<div class=row><b>{n}</b>" for n in range(9000)))
    assert rows.css("body").xpath("string()").get() == "".join(map(str, range(9000)))
    assert len(rows.css(".row")) == len(rows.css("b")) == 9000


def test_a_very_long_text_is_whole():
    assert len(page(f"<p>{'x' * 12_000_000}<p>end").xpath("string()").get()) == 12_000_003


def test_xml_nested_past_the_limit_is_refused():
    with pytest.raises(CrawlkitError, match="nested more than"):
        page("<b>" * 3000, "text/xml").css("b")


def test_a_selected_element_can_be_dropped():
    response = page("<p>a<script>b</script>c")
    response.css("script").drop()
    assert response.xpath("string()").get() == "ac"


PIECES = "<html> </html> <body> </body> <head> <main> <p> <title> </title> <!-- --> <rss> </rss>"
PIECES += " <![CDATA[ ]]> <?xml <a href=x> <base href= <x:y xmlns='u'> & &#0; &#11; \0 \x0b é < >"
PIECES += ' <template> </template> <noscript> <svg> <table> <tr> <a"b <frameset> {{x}}'


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.lists(st.sampled_from([*PIECES.split(" "), " "])).map("".join) | st.binary(),
    st.sampled_from(["text/html", "text/xml", ""]),
)
def test_any_body_can_be_queried(body, kind):
    response = page(body, kind)
    assert isinstance(response.xpath("string()").get(), str)
    assert all(request.url.startswith("http") for request in response.follow_all())
    assert isinstance(response.get_text() + response.markdown(), str)
    assert response.selector.table() == response.structured() == []
    assert response.main_content().root is not None
