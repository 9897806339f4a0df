"""Tables as dicts."""

import pytest

from crawlkit import CrawlkitError
from tests.support.responses import page

ROWS = [{"Name": "Green", "Size": "S"}, {"Name": "Green", "Size": "L"}]
HEAD, BODY = "<tr><th>Name<th>Size", "<tr><td rowspan=2>Green<td>S<tr><td>L"


@pytest.mark.parametrize(
    "table",
    [
        HEAD + BODY,
        HEAD.replace("th", "td") + BODY,
        f"<caption>Teas</caption><thead>{HEAD}</thead><tbody>{BODY}",
        f"<tr><th colspan=2>Teas</tr><tr><td><td></tr>{HEAD}<tr></tr>{BODY}<tr><td>&nbsp;",
        f"{HEAD}<tr><td>Green<td>S{HEAD}<tr><th>Green<td>L",
        "<tr><th>\n Name <th><b>Size</b>" + BODY.replace("S", "<p>S<script>x</script>"),
    ],
)
def test_every_spelling_of_a_table_gives_the_same_rows(table):
    response = page(f"<div><table>{table}</table></div>")
    assert response.css("table").table() == response.css("div").table() == ROWS
    assert response.css("table > tbody").table() == ROWS


@pytest.mark.parametrize(
    ("table", "rows"),
    [
        ("<tr><th>A<th>A<th><tr><td>1<br>2<td>3", [{"A": "1 2", "A_2": "3", "column_3": ""}]),
        (
            "<tr><th rowspan=2>Tea<th colspan=2>Price<tr><th>net<th>gross<tr><td>a<td>1<td>2",
            [{"Tea": "a", "Price net": "1", "Price gross": "2"}],
        ),
        ("<tr><th>UPC<td>1<tr><th>Tax<td>2", [{"UPC": "1"}, {"Tax": "2"}]),
        ("<tr><th>A<td>1<tr><th colspan=2>More<tr><th>B<td>2", [{"A": "1"}, {"B": "2"}]),
        ("<tr><th>A<tr><td><table><tr><td>1<td>2</table>", [{"A": "1 2"}]),
        ("<tr><th>A<th hidden>Id<tr><td>1<td hidden>7", [{"A": "1"}]),
        (HEAD, []),
        ("", []),
    ],
)
def test_no_cell_is_lost_to_its_header(table, rows):
    assert page(f"<table>{table}</table>").css("body > table").table() == rows


def test_a_table_of_huge_spans_is_refused():
    with pytest.raises(CrawlkitError, match="spans"):
        page("<table>" + "<tr><td colspan=1000>a" * 5000).css("table").table()


@pytest.mark.parametrize(
    ("table", "rows"),
    [
        (
            "<tr><th>品牌<td>山茶<th>产地<td>杭州<tr><th>重量<td colspan=3>100克",
            [{"品牌": "山茶", "产地": "杭州"}, {"重量": "100克"}],
        ),
        ("<tr><th>A<td>1<th>A<td>2<tr><th>B<td><th><td>", [{"A": "1", "A_2": "2"}, {"B": ""}]),
        (
            "<tr><th rowspan=2>Box<th>wide<td>1<tr><th>high<td>2",
            [{"Box wide": "1"}, {"Box high": "2"}],
        ),
        (
            "<tr><th>A<td>1<tr><th><td>2<tr><th>B<td>3<tr><td>C<td>4<tr><th>D<td>5",
            [{"A": "1"}, {"A": "2"}, {"B": "3"}, {"C": "4"}, {"D": "5"}],
        ),
        ("<tr><td>Weight<td>1 kg<tr><td>Colour<td>red", [{"Weight": "1 kg"}, {"Colour": "red"}]),
        ("<tr><td>Tea<td>2024<tr><td>green<td>5", [{"Tea": "green", "2024": "5"}]),
        ("<tr><td>A<td>:<td>x<tr><td>B<td>:<td>y", [{"A": "x"}, {"B": "y"}]),
        ("<tr><td class=spec-name>A<td>x<tr><td><label>B</label><td>y", [{"A": "x"}, {"B": "y"}]),
        ("<tr><td>A:<td>1<tr><td>B:<td>2", [{"A:": "1"}, {"B:": "2"}]),
        ("<tr><td><b>A</b><td>1<td class=label>B<td>2", [{"A": "1", "B": "2"}]),
        ("<tr><td><b>A</b><td><b>B</b><tr><td><b>1</b><td>2", [{"A": "1", "B": "2"}]),
    ],
)
def test_a_value_is_keyed_by_the_label_beside_it(table, rows):
    assert page(f"<table>{table}</table>").css("table").table() == rows


@pytest.mark.parametrize("across", ["<th colspan=2>", "<td colspan='100%'>", "<th colspan=9>"])
@pytest.mark.parametrize("head", [HEAD, f"<thead>{HEAD}</thead>"])
def test_a_row_across_the_table_changes_no_column(head, across):
    table = page(f"<table>{head}<tr>{across}Teas{BODY}</table>").css("table")
    assert table.table() == [{"Name": "Teas", "Size": "Teas"}, *ROWS]


@pytest.mark.parametrize(
    ("cell", "text"), [("1825<hr>2200", "1825 2200"), ("45<sup>1</sup>", "45¹")]
)
def test_two_numbers_in_a_cell_stay_two(cell, text):
    assert page(f"<table><tr><th>N<tr><td>{cell}</table>").css("table").table() == [{"N": text}]
