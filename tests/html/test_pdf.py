"""The text of PDFs."""

import zlib

import pytest

from crawlkit import CrawlkitError, extras
from crawlkit.html import pdf
from tests.support.responses import page

LOCKED = f"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<{'0' * 64}>/U<{'0' * 64}>>>/ID[<00><00>]"


def make_pdf(*pages, trailer=""):
    """A PDF whose pages run these text operators."""
    kids = " ".join(f"{4 + 2 * number} 0 R" for number in range(len(pages)))
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}/MediaBox[0 0 612 792]>>",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>",
    ]
    for operators in pages:
        content = f"BT /F 12 Tf 14 TL 72 720 Td {operators} ET".encode("cp1252")
        stream = zlib.compress(content).decode("latin-1")
        objects += [
            f"<</Type/Page/Parent 2 0 R/Resources<</Font<</F 3 0 R>>>>"
            f"/Contents {len(objects) + 2} 0 R>>",
            f"<</Length {len(stream)}/Filter/FlateDecode>>stream\n{stream}\nendstream",
        ]
    body = "".join(f"{number} 0 obj\n{each}\nendobj\n" for number, each in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer\n<</Root 1 0 R{trailer}>>\n%%EOF\n".encode("latin-1")


@pytest.mark.parametrize("label", ["application/pdf", "application/octet-stream", "text/html"])
def test_a_pdf_gives_its_text_under_any_label(label):
    body = make_pdf(
        "(Sencha costs 4 €) Tj (in our tea-) ' (house A-) ' (4) '", "", "(Page three) Tj"
    )
    response = page(b"\n" + body, label)
    assert response.is_pdf
    assert response.get_text() == "Sencha costs 4 €\nin our teahouse A-4\n\nPage three"
    assert response.markdown() == response.get_text()
    assert response.main_content().get_text() == ""


def test_an_error_page_that_is_labelled_pdf_is_a_page():
    response = page("<h1>Not found</h1>", "application/pdf")
    assert not response.is_pdf
    assert response.get_text() == "Not found"


@pytest.mark.parametrize(
    ("body", "reason"),
    [(b"%PDF-1.7\n1 0 obj", "damaged or cut off"), (make_pdf("", trailer=LOCKED), "password")],
)
def test_an_unreadable_pdf_says_why(body, reason):
    with pytest.raises(CrawlkitError, match=reason):
        page(body).get_text()


@pytest.mark.parametrize(
    ("limit", "value", "repeats", "reason"),
    [
        ("MAX_CHARACTERS", 5, 3, "more than 5 characters"),
        ("MAX_MEMORY", 2**26, 500_000, "more than 64 MiB"),
    ],
)
def test_a_pdf_past_a_limit_is_refused(monkeypatch, limit, value, repeats, reason):
    monkeypatch.setattr(pdf, limit, value)
    with pytest.raises(CrawlkitError, match=reason):
        page(make_pdf("(tea) ' " * repeats)).get_text()


def test_without_the_extra_the_error_names_it(monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    with pytest.raises(CrawlkitError, match=r"crawlkit\[pdf\]"):
        page(make_pdf("")).get_text()
