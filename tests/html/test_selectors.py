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
