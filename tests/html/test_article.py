"""Articles, as trafilatura extracts them."""

import sys

import pytest

from crawlkit import CrawlkitError
from crawlkit.html.article import _import_trafilatura
from tests.support.responses import page

PROSE = "The kettle came to the boil slowly, and the whole room waited for it without a word. " * 6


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


def test_an_articles_markdown_has_stable_links_and_its_text_has_none():
    story = STORY.replace("=more>", "='more?utm_source=a'>").replace("See ", "<b>See: </b>")
    article = page(story).article()
    assert article.markdown.endswith("**See:** [more](http://site.test/a/more) of this.")
    assert article.text.endswith("See: more of this.")
