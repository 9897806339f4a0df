"""Odd pages: their text and links as we read them, and as Chromium reads the same bytes."""

import codecs
import json

import pytest

from tests.net.origin import Origin, answer, ask_chromium
from tests.support.responses import page

PROSE = {
    "gbk": "今天的新闻报道说，我们的城市将在明年修建一条新的地铁线路，方便市民出行。" * 4,
    "big5": "今天的新聞報導說，我們的城市將在明年修建一條新的捷運路線，方便市民出門。" * 4,
    "shift_jis": "今日のニュースによると、私たちの町では来年、新しい地下鉄が作られるそうです。" * 4,
    "euc-kr": "우리 도시는 내년에 새로운 지하철을 건설할 예정입니다." * 4,
    "windows-1251": "Сегодня в новостях сообщили, что в нашем городе построят новую линию." * 4,
}
HTML = "text/html"
LINKS = [
    *[
        "c",
        "./c",
        "../c",
        "../../../c",
        "/c",
        "//other.test/c",
        "?x=1",
        "#top",
        ".",
        "..",
        "c/../d",
        "c//d",
        "%7e%2F",
        "%zz",
    ],
    *["", " c ", "\tc\n/d\r\n", "\xa0c", "c d?e f", "\\c\\d", "http:c", "http:/c", "///c.test"],
    *["HTTP://Other.TEST:80/C", "https://other.test:443", "http://u:p@other.test/", "?a=1&copy=2"],
    *["/中文/é?q=中文é€#中", "?q=😀", "http://bücher.test/", "http://例え。test/", "//faß.test/"],
    *["http://0x7f.1/", "http://[::FFFF:1.2.3.4]/", "?q='\"<>", "/{a}`b", "?q=%E4%B8%AD"],
]
ANCHORS = "".join(f'<a href="{link.replace(chr(34), "&quot;")}">x</a>' for link in LINKS)


def encoded(text, encoding):
    return text.encode(encoding, "xmlcharrefreplace")


def cases():
    for name, prose in PROSE.items():
        body = encoded(f"<p>{prose}</p>", name)
        equiv = f'<meta http-equiv="content-type" content="text/html; charset={name}">'.encode()
        # Browsers send GBK's euro sign as a byte that Python's codec lacks.
        anchors = ANCHORS.replace("€", "") if name == "gbk" else ANCHORS
        yield f"{name}-header", f"{HTML}; charset={name}", body + encoded(anchors, name)
        yield f"{name}-meta", HTML, f"<meta charset={name.upper()}>".encode() + body
        yield f"{name}-http-equiv", HTML, equiv + body
        yield f"{name}-unknown-label", f"{HTML}; charset=none", equiv + body
        yield f"{name}-header-wins", f'{HTML};Charset="{name}"', b"<meta charset=utf-8>" + body
    text = f"<p>é 中 😀</p>{ANCHORS}"
    for name, bom in (("utf-16le", codecs.BOM_UTF16_LE), ("utf-16be", codecs.BOM_UTF16_BE)):
        yield f"{name}-header", f"{HTML}; charset={name}", text.encode(name)
        yield f"{name}-bom", HTML, bom + text.encode(name)
        yield f"{name}-bom-wins", f"{HTML}; charset=gbk", bom + text.encode(name)
        yield f"{name}-declared", HTML, f'<?xml version="1.0"?>{text}'.encode(name)
    yield "utf-8-bom-wins", f"{HTML}; charset=latin1", codecs.BOM_UTF8 + text.encode()
    yield "utf-16-in-meta", HTML, b"<meta charset=utf-16>" + text.encode()
    yield "latin1-is-1252", f"{HTML}; charset=iso-8859-1", encoded(f"“€”{ANCHORS}", "cp1252")
    yield "gb2312-is-gbk", f"{HTML}; charset=gb2312", "<p>朱镕基".encode("gbk") + b"\x80"
    yield "sjis-is-932", f"{HTML}; charset=shift_jis", "<p>①髙".encode("cp932")
    yield "bad-bytes", f"{HTML}; charset=utf-8", b"<p>a\xffb\xe4\xb8<a href=c>d</a>"
    yield "late-meta", HTML, b"<!--%s--><meta charset=koi8-r><p>\xc4\xc1" % (b" " * 3000)
    markup = {
        "links": ANCHORS,
        "base": f'<base href="http://other.test/x/y?z">{ANCHORS}',
        "base-relative": f'<base target=_top><base href=" ../x/ "><base href="/no/">{ANCHORS}',
        "base-late": f'{ANCHORS}<base href="/x/">',
        "base-script": '<base href="javascript:1"><a href="c">x</a>',
        "base-template": '<template><base href="/no/"></template><a href="c">x</a>',
        "after-body": "<html><body>a</body>b<a href=c>c</a>d</html>",
        "after-html": "<html><body>a</body></html>b<a href=c>c</a>d</html>e<p>f",
        "after-head": "<html><head></head></html><a href=c>c</a>",
        "two-pages": "<html><body>a</body></html><html><body>b<a href=c>c</a></body></html>",
        "no-body-tag": "<title>t</title><main>a<a href=c>c</a></main>b<p>d",
        "xml-declaration": '<?xml version="1.0"?><html><body><p>a<br><a href=c>c</a>',
        "nul": "<p>a\0b<a href=c>c</a>",
        "deep-300": "<div>" * 300 + "<a href=c>c</a>",
        "deep-5000": "<font><a href=c></a>" * 5000 + "<br>&lt;<script>1<2</script><a href=d>d</a>",
    }
    for name, source in markup.items():
        yield name, f"{HTML}; charset=utf-8", source.encode()


CASES = {name: (kind, body) for name, kind, body in cases()}


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    def respond(hit):
        kind, body = CASES.get(hit.target.split("/")[1], (HTML, b""))
        return answer(body, b"Content-Type: " + kind.encode())

    script = f"""const seen = {{}};
        for (const name of {json.dumps(list(CASES))}) {{
            const frame = document.createElement("iframe");
            frame.hidden = true;
            frame.src = `/${{name}}/a/b?q=1`;
            await new Promise(loaded => {{ frame.onload = loaded; document.body.append(frame) }});
            const page = frame.contentDocument;
            seen[name] = [page.URL, page.body.textContent, [...page.links].map(a => a.href)];
            frame.remove();
        }}
        return seen"""
    with Origin() as origin:
        origin.respond = respond
        return ask_chromium(origin, script, tmp_path_factory.mktemp("profile"), "site.test")


@pytest.mark.parametrize("case", CASES)
def test_text_and_links(chromium, case):
    url, text, links = chromium[case]
    kind, body = CASES[case]
    response = page(body, kind, url)
    assert response.xpath("string(//body)").get() == text
    assert [response.follow(anchor).url for anchor in response.css("a")] == links
    joined = [response.urljoin(href) for href in response.css("a::attr(href)").getall()]
    assert joined == [link.replace("//u:p@", "//") for link in links]  # Items get no password.


def test_unlabelled_pages_are_guessed_alike(tmp_path):
    tell = b"<script>parent.postMessage(document.querySelector('p').textContent, '*')</script>"
    bodies = {name: encoded(f"<p>{prose}</p>", name) + tell for name, prose in PROSE.items()}
    # A frame of the same origin would take its parent's encoding, in place of guessing.
    with Origin() as origin, Origin() as other:
        other.respond = lambda hit: answer(bodies[hit.target[1:]], b"Content-Type: text/html")
        script = f"""const seen = {{}};
            for (const name of {json.dumps(list(PROSE))}) {{
                const frame = document.createElement("iframe");
                frame.src = "{other.url}/" + name;
                const told = new Promise(tell => onmessage = tell);
                document.body.append(frame);
                seen[name] = (await told).data;
            }}
            return seen"""
        assert ask_chromium(origin, script, tmp_path) == PROSE
    assert {name: page(body).css("p::text").get() for name, body in bodies.items()} == PROSE
