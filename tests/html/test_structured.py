"""JSON-LD, microdata and OpenGraph."""

import json

import pytest

from crawlkit.html.structured import MAX_COPIED_VALUES
from tests.support.responses import HERE, page


def json_ld(text):
    return f'<script type="application/ld+json">{text}</script>'


def test_structured_data_has_one_shape():
    graph = [{"@type": ["Thing", "Product"], "name": "Tea &amp; cake", "url": "?a&copy=1"}]
    shop = page(
        json_ld(json.dumps({"@context": "https://schema.org", "@graph": graph}))
        + """<meta property=og:title content=Tea><meta property=og:image content=/1.png>
        <meta property=og:image content=/2.png><meta property=product:price:amount content=4>
        <div itemscope itemtype=https://schema.org/Product><h1 itemprop=name> Rice\n bag</h1>
        <p itemprop=offers itemscope itemtype=http://schema.org/Offer><a itemprop=url href=/r>"""
    )
    offer = {"@type": "Offer", "url": "http://site.test/r"}
    products = [
        {**graph[0], "name": "Tea & cake"},
        {"@type": "Product", "name": "Rice bag", "offers": offer},
    ]
    tags = {"title": "Tea", "image": "http://site.test/1.png", "product:price:amount": "4"}
    assert shop.structured() == [*products, {"@type": "OpenGraph", **tags}]
    assert shop.structured("Product") == shop.structured("https://schema.org/product") == products
    assert (shop.structured("Offer"), shop.structured("Book")) == ([offer], [])


@pytest.mark.parametrize(
    "block",
    [
        '[{"@type": "Book", "name": "a\nb"}]',
        '{"@type": "Book", "name": "a\\nb",};',
        '//<![CDATA[\n{"@type": "Book", /* c */ "name": "a\\nb"}\n//]]>',
        '<!-- {"@graph": {"@type": "Book", "name": "a\\nb"}} -->',
        '{"@type": "Book", "name": "a\nb",}',
        '{"@type": "Book" // a 5" card\n, "name": "a\nb"}}',
        '/*<![CDATA[*/{"@type": "Book"\n "name": "a\nb"}/*]]>*/',
        "<![CDATA[{'@type': 'Book', name: \"a\nb\"}]]>",
    ],
)
def test_sloppy_json_ld_is_read_and_junk_is_skipped(block):
    junk = json_ld("") + json_ld("{oops") + json_ld("3") + json_ld("[" * 5000)
    assert page(junk + json_ld(block)).structured() == [{"@type": "Book", "name": "a\nb"}]


@pytest.mark.parametrize(
    "block",
    [
        '{"@type": "A"}\n{"@type": "B"}',
        '{"@type": "A"}, {"@type": "B"}',
        r'[{"@type": "\A"}, {"@type": "\u{42}"}]',
        "[{&quot;@type&quot;: &quot;A&quot;}, {&quot;@type&quot;: &quot;B&quot;}]",
    ],
)
def test_every_object_of_a_sloppy_block_is_read(block):
    assert page(json_ld(block)).structured() == [{"@type": "A"}, {"@type": "B"}]


def test_json_ld_with_a_missing_escape_comma_and_value_is_read():
    block = '{"name": "a 5" <a href="/x">cup</a>" "sku": 0123, "price": ,}'
    expected = {"name": 'a 5" <a href="/x">cup</a>', "sku": "0123", "price": None}
    assert page(json_ld(block)).structured() == [expected]


def test_microdata_is_read_as_search_engines_read_it():
    shop = page(
        """<div itemprop=mainEntity itemscope itemtype=https://schema.org/Offer>
        <span itemprop=priceCurrency content=EUR>€</span>
        <span itemprop=price content=1000.50>1.000,50</span>
        <div itemprop=description><p>One.<p><b itemprop=name>Two</b><script>x</script></div>
        <a itemprop=url href=/r><b>here</b></a></div>"""
    )
    assert shop.structured() == [
        {
            "@type": "Offer",
            "priceCurrency": "EUR",
            "price": "1000.50",
            "description": "One. Two",
            "name": "Two",
            "url": "http://site.test/r",
        }
    ]
    assert len(shop.css("meta")) == 0  # A copy was changed.


def test_references_are_resolved_across_blocks_and_make_no_cycle():
    recipe = {"@type": "Recipe", "@id": "#tea", "author": [{"@id": "#cook"}, {"@id": "#unknown"}]}
    cook = {"@type": "Person", "@id": f"{HERE}#cook", "name": "A", "wrote": {"@id": "#tea"}}
    site = {"@type": "WebSite", "owner": cook}
    recipes = page(json_ld(json.dumps(recipe)) + json_ld(json.dumps(site)))
    assert recipes.structured("Recipe") == [{**recipe, "author": [cook, {"@id": "#unknown"}]}]
    assert len(recipes.structured("Person")) == 1


def test_objects_that_all_refer_to_one_another_stay_within_the_limit():
    everyone = [{"@id": f"#{number}"} for number in range(60)]
    graph = [{**person, "knows": everyone} for person in everyone]
    found = page(json_ld(json.dumps(graph))).structured()
    assert json.dumps(found).count("@id") < MAX_COPIED_VALUES
