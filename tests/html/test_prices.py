"""Prices are right, or None."""

from decimal import Decimal

import pytest

from crawlkit import parse_price
from tests.support.responses import page

PRICES = {
    "1299.50": ["1.299,50 €", "$1,299.50", "CHF 1'299.50", "1\u202f299,50 zł", "1299€50"],
    "1299": ["$1,299", "1.299 €", "1 299 ₽", "1.299,- €", "￥１，２９９", "Rs. 1,299", "Rs.1299"],
    "123456": ["₹1,23,456"],
    "1234567": ["Rp 1.234.567"],
    "-5": ["-5.00 €", "−$5", "$-5", "Discount: -5,00 €", "- 5 €", "EUR -5", "-US$5"],
    "5": ["Tea - $5", "5 € incl. 19% VAT", "5 € / 100 g", "$5 $5", "From £5.", "5.00"],
    "0.125": ["$0.125", "$.125"],
    "0": ["Free", "0,00 €"],
    "19.99": [
        *("$19⁹⁹", "$19.⁹⁹", "19⁹⁹ €", "19€⁹⁹", "19 € 99", "$19.99*", "19,99 €¹", "19,99 €/m²"),
        *("-20% 19,99 €", "-30 % 19,99 €", "19,99 € −20%", "20% - 19,99 €", "-%20 19,99 TL"),
        *("$19.99 each", "$19.99/mo", "R$ 19,99 à vista", "$19.99 Members save", "Tea - 19,99 €"),
        *("Цена: 19,99 руб. за штуку", "19,99 € Milch", "M $19.99", "١٩٫٩٩ ر.س", "19.99 dollars"),
        *("19,99 €/m2", "$19.99¹", "£19.99 an hour", "$19.99 lb", "19,99 Stück", "19.99 nzd"),
    ],
    "1980": [
        *("価格1,980円（税込）", "¥1,980税込", "가격 1,980원", "售价￥1980起", "ราคา 1,980 บาท"),
        *("€1,980", "1.980,-", "kr. 1.980", "₹1,980/-", "रु.1980", "₹.1980", "$1,980 a month"),
        *("$1,980\n\nShips today", "$1,980 night", "$1,980 Sold out", "1 980 Ar", "1,980 টাকা"),
    ],
}
AMBIGUOUS = (
    *("2 for $5", "$10 - $20", "10-20 €", "Was $20, now $15", "¥1.2万", "$1.5M", "£2 million"),
    *(
        "1.250",
        "$3.459",
        "KWD 1.250",
        "1,299 €",
        "($5.00)",
        "5.00-",
        "19 99",
        "1.2.3",
        "99p",
        "50% off",
    ),
    *("$49²", "$49¹²", "$3.45⁹", "$5½", "49①", "$19^99", "42\n199 €", "35 € 12 reviews"),
    *("350 tys. zł", "1,5 mill. kr", "R$ 1,25 milhão", "€1,25 Millionen", "฿1.25 ล้าน", "5 M€"),
    *("Rp 5 juta", "$5 isigidi", "Mio. € 5", "TEUR 350", "k€ 350", "Sh milioni 5", "99¢"),
    *("50 euro cents", "5 USD million", "12 reviews", "20-30%", "Price:-500", "▲500円"),
    *("1,459 EUR", "€ 1,459", "€1.459/l", "R$ 5,459", "CHF 1.459"),
    *("5块5", "5 USD bn", "10 € M", "₹1.50 Arab", "Rp1,50 Ribu", "20%-8,00 €", "$..75"),
    *("Free shipping", "", None, "9" * 2000),
)


@pytest.mark.parametrize(
    ("text", "amount"), [(text, amount) for amount, texts in PRICES.items() for text in texts]
)
def test_a_price_is_read(text, amount):
    assert parse_price(text).amount == Decimal(amount)


@pytest.mark.parametrize("text", AMBIGUOUS, ids=lambda text: str(text)[:20])
def test_an_ambiguous_price_has_no_amount(text):
    assert parse_price(text).amount is None


def test_a_price_has_its_currency_and_a_separator_can_be_given():
    assert [parse_price(text).currency for text in ("5 €", "2 for $5", "5")] == ["€", "$", None]
    assert parse_price("Meilleur prix 5 CHF").currency == "CHF"
    assert parse_price("12.50", decimal_separator=",").amount is None
    amounts = [parse_price("1.250", decimal_separator=mark).amount for mark in ".,"]
    assert amounts == [Decimal("1.25"), 1250]
    with pytest.raises(TypeError, match="get_text"):
        parse_price(page("<p>5").css("p"))
