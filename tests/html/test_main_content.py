"""What `main_content()` keeps and what it leaves out."""

import pytest

from tests.support.responses import page

SENTENCE = "Tea is steeped in hot water for a few minutes, then poured into cups and drunk warm."
PROSE = f"<p>{SENTENCE}</p>"
TEXT = f"<h1>Green tea</h1>{PROSE * 3}"
MENU = "<ul>" + "".join(f"<li><a href=/{n}>Chapter {n}</a>" for n in range(12)) + "</ul>"
BOILERPLATE = {
    "nav": f"<nav>{MENU}</nav>",
    "role": f"<div role=navigation>{MENU}</div>",
    "aside": f"<aside><h3>More</h3>{MENU}</aside>",
    "sidebar": f"<div class=leftSidebar><h3>More</h3>{MENU}</div>",
    "menu-by-id": f"<div id=main-menu>{MENU}</div>",
    "contents": f"<div class=toc><p>Contents</p>{MENU}</div>".replace("href=/", "href=#"),
    "contents-in-words": f"<div class=table-of-contents>{MENU}</div>",
    "unnamed-contents": MENU.replace("href=/", "href=#"),
    "breadcrumbs": "<p class=breadcrumbs><a href=/>Home</a> / Tea</p>",
    "edit-link": "<a href=https://github.com/a/b/edit/main/c.md>Edit</a>",
    "share-bar": "<div class=share-buttons>Share: <a href=/f>Post</a></div>",
    "cookie-notice": "<div id=cookie-notice><p>We use cookies.</p><button>OK</button></div>",
    "unnamed-share-link": "<a href='https://x.test/intent/post?url=/'>Post</a>",
    "edit-link-by-text": "<p><a href=https://gitlab.com/a/b/-/blob/c.md>Edit this page</a></p>",
    "unnamed-cookie-notice": "<div><p>Cookies?</p><div><button>Accept all</button></div></div>",
    "breadcrumbs-by-type": "<ol itemtype=https://schema.org/BreadcrumbList><li>Home</ol>",
    "titled-contents": "<div><b>On this page</b><ul><li><a href=#a>Cups</a></ul></div>",
    "docbook": "<div class=navheader><table><tr><th>Tea<td><a href=/p>Prev</a></table></div>",
    "search": "<form><label>Search</label><input></form>",
}


def text_of(markup):
    return page(markup).main_content().get_text()


@pytest.mark.parametrize("part", BOILERPLATE.values(), ids=BOILERPLATE)
@pytest.mark.parametrize("layout", ["<main>{0}{1}</main>", "<main>{1}{0}</main>", "{0}{1}{0}"])
@pytest.mark.parametrize("text", [TEXT, "<h1>Tea</h1><p>A stub.</p>"], ids=["long", "short"])
def test_boilerplate_is_left_out(layout, part, text):
    assert text_of(layout.format(part, text)) == page(text).get_text()


@pytest.mark.parametrize(
    "markup",
    [
        f"<main>{MENU}{TEXT}</main>",
        f"<main><article>{TEXT}</article><div><h3>More</h3>{MENU}</div></main>",
        f"<table><tr><td>{MENU}<td>{TEXT}</table>",
        f"<main><p><a href=/>Home</a> › <a href=/t>Teas</a> › Green tea</p>{TEXT}</main>",
        f"<div>Tea House</div><div>{TEXT}</div><div>© Tea House</div>",
    ],
    ids=range(5),
)
def test_what_has_no_name_is_known_by_its_place(markup):
    assert text_of(markup).split() == page(TEXT).get_text().split()


def test_each_call_gives_a_copy_of_the_page_as_it_now_is():
    story = page(f"<main>{TEXT}<p id=a>Milk.<p id=b>Sugar.</main>")
    story.main_content().css("#a").drop()
    story.css("#b").drop()
    story.main_content().css("h1").drop()
    assert story.main_content().get_text() == f"{page(TEXT).get_text()}\n\nMilk."


KEPT = "<p>Serve in porcelain.</p>"
CONTENT = {
    "main-has-only-the-title": f"<main><h1>Tea</h1></main><section>{KEPT}</section>",
    "main-has-little": f"<main>{TEXT}</main><section>{PROSE * 9}{KEPT}</section>",
    "two-mains": f"<main>{TEXT}</main><main><h2>Cups</h2>{KEPT}</main>",
    "after-the-article": f"<article>{TEXT}{PROSE * 9}</article><section>{KEPT}</section>",
    "bare-sentence": f"<div>{TEXT}</div><div>Serve in porcelain.</div>",
    "layout-class": f"<h1>Tea</h1><div class=content-sidebar-wrap>{PROSE * 9}{KEPT}{MENU}</div>",
    "generator-class": f"<div class=widget-area>{TEXT}{KEPT}</div>",
    "page-in-a-form": f"<form>{TEXT}{KEPT}</form>",
    "section-on-cookies": f"{TEXT}<div id=cookies><h2>Cookies</h2>{KEPT}</div>",
    "docbook-section": f"{TEXT}<div id=SQL-COMMENTS>{KEPT}</div>",
    "tagged-post": f"{TEXT}<div class='post tag-cookies'>{KEPT}</div>",
    "restaurant": f"{TEXT}<div class=menu>{KEPT}</div>",
    "admonition": f"{TEXT}<aside class='admonition warning'>{KEPT}</aside>",
    "recipe": f"{TEXT}<div><p>Cookies.</p>{KEPT}<button>Print</button></div>",
    "footnote": f"{TEXT}<aside role=note>{KEPT}</aside>",
    "code": f"{TEXT}<pre><span class=hljs-meta>Serve in porcelain.</span></pre>",
    "cell": f"{TEXT}<table><tr><td>Tip<td class=comments>Serve in porcelain.</table>",
    "sentence": f"{TEXT}<div>Tip: <span class=related>Serve in porcelain.</span></div>",
    "thread": "<h1>Tea</h1>" + f"<div class=comments>{PROSE}{KEPT}</div>" * 9,
    "noscript": f"<div id=app></div><noscript>{TEXT}{PROSE * 5}{KEPT}</noscript>",
}


@pytest.mark.parametrize("markup", CONTENT.values(), ids=CONTENT)
def test_prose_is_never_lost(markup):
    assert "Serve in porcelain." in text_of(markup)


@pytest.mark.parametrize(
    "content",
    [MENU, f"<nav>{MENU}</nav>", f"<p>Edition 2</p><div class=toc>{MENU}</div>", PROSE * 9 + MENU],
    ids=range(4),
)
@pytest.mark.parametrize("tag", ["main", "div"])
def test_a_page_of_links_keeps_them(content, tag):
    text = text_of(f"<nav><a href=/>Home</a></nav><{tag}><h1>Contents</h1>{content}</{tag}>")
    assert "Chapter 11" in text
    assert "Home" not in text


def test_links_with_no_title_are_kept_if_they_are_all_there_is():
    assert "Chapter 11" in text_of(f"<div class=sidebar-layout>{MENU}</div>")


def test_a_sidebars_heading_is_not_taken_for_the_title():
    sidebar = f"<div class=sidebar><h1>Teas</h1>{MENU}</div>"
    assert text_of(f"<title>Green tea - Teas</title>{sidebar}{TEXT}") == page(TEXT).get_text()


def test_the_main_content_is_a_copy_that_can_be_queried():
    shop = page(f"<base href=/d/><main><nav>{MENU}</nav>{TEXT}<a href=x>x</a><script>1</script>")
    main = shop.main_content()
    assert main.css("a::attr(href)").getall() == ["x"]
    assert main.css("a").markdown() == "[x](http://site.test/d/x)"
    assert main.css("script::text").get() == "1"
    assert "<!--" not in main.get()
    assert len(shop.css("a")) == 13


@pytest.mark.parametrize(
    ("markup", "tag"),
    [
        ("<nav>Home</nav><main>Tea</main>", "main"),
        ("<nav>Home</nav><section role=main>Tea</section>", "section"),
        (f"<nav>Home</nav><div><article>{TEXT}</article></div><footer>Legal</footer>", "article"),
        (f"<article>{PROSE}</article><article>{PROSE}</article>", "body"),
        (f"<p>Tea</p><div hidden>{PROSE * 9}</div>", "body"),
        ("", "body"),
    ],
    ids=range(6),
)
def test_the_main_content_is_the_innermost_element_that_holds_it(markup, tag):
    assert page(markup).main_content().node.tag == tag
