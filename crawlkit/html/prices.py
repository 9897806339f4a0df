"""Reads prices with price-parser, and declines to guess where it would."""

import re
import unicodedata
from decimal import Decimal

import attrs

MAX_LENGTH = 1000

_NUMBER = re.compile(r"(?:(?<![\w.])[.,](?=\d))?\d+(?:(?:[.,'’]| (?=\d{3}(?!\d)))\d+)*")
_WELL_GROUPED = re.compile(
    r"(?:\d*|\d{1,3}(?:([.,' ])\d{2,3}(?:\1\d{2,3})*(?<=\d{3})))(?:[.,]\d+)?"
)
# Numbers that are plainly no price: "19% VAT", and the quantity in "per 100 g" or "/ 100 g".
_NOT_A_PRICE = re.compile(
    r"\d[\d.,]* ?%|(?:/|\b(?:per|pro|je|le|les|par|por)\b) ?\d[\d.,]* ?(?:[kmc]?[glm]|oz|lbs?)\b",
    re.IGNORECASE,
)
_EURO_AS_SEPARATOR = re.compile(r"(\d) ?€ ?(\d\d)(?![\d.,]| ?€)")  # As in French: 35€99.
_MULTIPLIER = re.compile(
    r" ?(?:[万萬亿億千만억천]|(?:k|mm?|bn?|mn|[mb]ill?i\w+|trillions?|thousand|mil|mio|mrd|mln|tsd"
    r"|lakhs?|lacs?|crores?|cr|тыс|млн|млрд|tr|triệu|rb|ribu|jt|juta|cents?|ct|p)\b|¢)",
    re.IGNORECASE,
)
# A dash after a word and a space, as in "Tea - $5", is no minus sign.
_MINUS = re.compile(
    r"(?:^[-−–] ?|(?<![\w])[-−–]|(?<=[A-Z]{3})[-−–])[^\w\s-]{0,2}(?:[A-Z]{1,3}\$? ?)? ?$"
)
_ACCOUNTING_SIGN = re.compile(r"^\(.*\)$|\d[-−](?: ?\W{0,2})$")
_THREE_DIGITS_LAST = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
# With these, "1.250" may be a thousand or one and a quarter: dinars have three decimals, and the
# dollar sign is used both for fuel in the United States and for pesos.
_THREE_DECIMALS = frozenset({"BHD", "BD", "JOD", "JD", "KWD", "KD", "LYD", "OMR", "TND", "DT"})
_POINT_IS_AMBIGUOUS = frozenset({None, "$", "US$", "USD", "£", "GBP"})


@attrs.frozen
class Price:
    """A price. `currency` is the symbol or code as the text has it."""

    amount: Decimal | None
    currency: str | None


def parse_price(text: str | None, *, decimal_separator: str | None = None) -> Price:
    """Reads a price such as "1.299,50 €". The amount is None if it is missing or ambiguous.

    `decimal_separator`, "." or ",", settles numbers such as "1.250".
    """
    import price_parser

    if text is not None and not isinstance(text, str):
        raise TypeError(
            f"parse_price takes text, not a {type(text).__name__}. For a selection, use get_text()."
        )
    if decimal_separator not in (None, ".", ","):
        raise ValueError(f"decimal_separator must be '.' or ',', not {decimal_separator!r}.")
    text = " ".join((text or "").split())
    if len(text) > MAX_LENGTH:
        return Price(None, None)
    currency = price_parser.parse_price(_NUMBER.sub(" 1 ", text)).currency
    if text.lower().rstrip("!") == "free":
        return Price(Decimal(0), None)
    return Price(_amount(_simplified(text), currency, decimal_separator), currency)


def _simplified(text: str) -> str:
    """Returns text with plain digits and separators, and without the numbers that are no price."""
    text = unicodedata.normalize("NFKC", text).translate({0x66B: ".", 0x66C: ",", 0x2019: "'"})
    text = "".join(char for char in text if unicodedata.category(char) != "Cf")
    text = _NOT_A_PRICE.sub("", text)
    return _EURO_AS_SEPARATOR.sub(r"\1,\2 €", text).strip()


def _amount(text: str, currency: str | None, decimal_separator: str | None) -> Decimal | None:
    from price_parser.parser import parse_number

    numbers = list(_NUMBER.finditer(text))
    # Different numbers are a range, an old and a new price, or an offer such as "2 for $5".
    if len({number[0] for number in numbers}) != 1:
        return None
    number = numbers[0]
    digits = number[0]
    if not _WELL_GROUPED.fullmatch(digits) or _MULTIPLIER.match(text, number.end()):
        return None
    if _ACCOUNTING_SIGN.search(text):
        return None  # "(5.00)" and "5.00-" are negative in accounts, but not in shops.

    three_digits_last = _THREE_DIGITS_LAST.fullmatch(digits)
    if decimal_separator is None and three_digits_last:
        is_point = three_digits_last[1] == "."
        if currency in _THREE_DECIMALS or (is_point and currency in _POINT_IS_AMBIGUOUS):
            return None
        if not is_point and text[number.end() :].lstrip().startswith("€"):
            return None  # Where the sign comes last, "1,299 €" is usually a litre of fuel.
    elif decimal_separator is None:
        # The last separator is the decimal one, unless it repeats, as in "1.234.567".
        last = re.sub(r"[^.,]", "", digits)[-1:]
        decimal_separator = last if last and digits.count(last) == 1 else None

    amount: Decimal | None = parse_number(digits.replace("'", ""), decimal_separator)
    if amount is not None and _MINUS.search(text, 0, number.start()):
        return -amount
    return amount
