"""Reads a price, but only where all that touches its number is understood.

The shape is `label, sign, currency, number, currency, note`. Any label may come before the number.
After it, an unknown word could mean "million" or "cents", so it leaves the amount None.
"""

import re
import unicodedata
from decimal import Decimal
from functools import cache
from typing import NamedTuple

import attrs

MAX_LENGTH = 1000

# Full-width and Arabic forms, and dashes. Unicode's own folding would turn "49²" into "492".
_PLAIN_FORMS = {
    **{code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)},
    **str.maketrans("٫٬٪’ʼ−–—‑‒", ".,%''-----"),
}
_RAISED = "⁰¹²³⁴⁵⁶⁷⁸⁹"
_LOWERED = str.maketrans(_RAISED, "0123456789")
# Two raised digits are cents, unless they could be the number of a footnote.
_RAISED_CENTS = re.compile(f"(?<=\\d)(?:[.,] ?| ?(?![¹²]))([{_RAISED}]{{2}})(?![{_RAISED}])")
_EURO_AS_SEPARATOR = re.compile(  # As in French: 35€99.
    rf"(?<=\d)(?:€| ?€ ?(?=..(?: TTC| HT)?\W*$))([\d{_RAISED}]{{2}})(?![\d{_RAISED}.,]| ?€)"
)
# Numbers that are plainly no price: "-20%", Turkish "%20", those in "per 100 g" and "/m2",
# and a footnote's after cents.
_NOT_A_PRICE = re.compile(
    r"(?:\d[\d.,]*-|- ?)?\d[\d.,]* ?%|-?%\d[\d.,]*"
    r"|(?:/|\b(?:per|pro|je|le|les|par|por)\b) ?\d[\d.,]* ?(?:[kmc]?[glm]|oz|lbs?)\b"
    r"|(?<=/m)[23]\b|(?<=[.,]\d\d)[¹²³]+",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"(?:(?<![^ $£€-])[.,](?=\d))?\d+(?:(?:[.,']| (?=\d{3}(?!\d)))\d+)*")
_WELL_GROUPED = re.compile(
    r"(?P<whole>\d*|\d{1,3}(?P<mark>[.,' ])(?:\d{2,3}(?P=mark))*\d{3})"
    r"(?:(?!(?P=mark))(?P<point>[.,])(?P<fraction>\d+))?"
)
_GAP = re.compile(r"[.:]? ?(?P<sign>(?:- ?)?)")  # From a currency to its number.
_LONGEST_CURRENCY = 16
_NO_CENTS = re.compile(r"[.,:/]-+|,=")  # As in "1.299,- €" and "Rs 500/-".

# Names that price-parser does not list, or lists without their endings.
_CURRENCY_NAMES = (
    r"(?i:euros?|eur|usd|gbp|chf|(?:us )?d[oó]ll?ar(?:s|es|i)?|pounds?|pesos?|rea(?:l|is)|s?fr|kc"
    r"|fran(?:cs?|ken)|kron(?:or|er)|korun|z[lł](?:ot\w+)?|ft|forint|ron|tl|lir[ae]|rupees?|rs|din"
    r"|rupiah|rand|naira|ksh|baht|yen|yuan|won|dirhams?|dhs?|nis|lari|soles|vn[dđ]|đồng|so'?m|btc"
    r"|rubles?|ευρώ|руб\w*|грив\w+|евро|доллар\w*|лева|тенге|тг|с[оу]м|д[еи]н|рсд)|ლ(?:არი)?"
    r"|שקל\w*|ש[\"״]ח|دينار|دولار|ليرة|دج|[ء-ي]\.[ء-ي]|रुपये|रु|[元圓圆块]|[美日欧]元|ドル|달러|บาท"
    r"|(?i:[an][uz]d|mkd|pln|czk|[sn][eo]k|dkk|huf|inr|jpy|rmb|uah|hrn|rbl|lekë?|ман(?:ат)?|км|դրամ)"
    r"|[A-Z]{1,2}\$|S/|Ar|Esc|FRw|RF|R₣|Fbu|GFr|Ks|kwz|NT|Nu|Re|stg|Vt|Ƀ|\.د\.ب|টাকা|ብር|ናቕፋ|ரூ|රු|人民币"
)
# Words that may follow an amount without changing it.
_NOTE = re.compile(
    r"(?i:each|ea|apiece|per|an? [a-z]+|hour|day|night|week|month|year|for|to|in|at|on|or|and"
    r"|only|now|was|off|from|new|add|buy|save|sale|free|price|total|net+o?|gross|brutt?o|billed"
    r"|in[ck](?:l\w*)?|ex(?:[ck]l?|clu\w+)?|zzgl|vat|tax|taxes|gst|iva|btw|ttc|ht|tva|mwst|uvp|rrp"
    r"|m\.?s?r\.?p|obo|ono|onwards|shipping|shipped|postage|deliver\w+|deposit|u\.s|pcm|p[acmpw]"
    r"|p[./]\w+|(?:hour|dai|night|week|month|year|annual)ly|pro|je|ab|par|por|pr|cada|c/u|al|à|no"
    r"|za|la|le|el|mensual\w*|monatlich|за|в|на|с|от"
    r"|with|plus|lbs?|kg|oz|sq|pcs?|stk|stück|шт|cad|est|flat|cash|gift|sold|out|auf|sofort|en|em)\b"
    r"|税|込|起|含|每|から|より|부터|ต่อ"
)
_PUNCTUATION = re.compile(
    r" ?(?:$|[|/\\()\[\]*†‡+&!?;:~〜·•、。【\"”»→]|[.,-](?!\w))| -| ?[☀-➿🌀-🫿]"
)
# A capital after cents or a line break begins another phrase: "$19.99 Members save more".
_NUMBER_WORD = r"\w*il|Lakh|Lacs|Crore|Juta|Ribu|\w*rab|Hund|Ezer|Grand|[TD]h?[aouiy]+[szh]|Tri"
_PHRASE_START = rf"(?!{_NUMBER_WORD})[A-Z][a-z]{{3,}}\b"
_NEW_PHRASE = re.compile(f" {_PHRASE_START}")
_BREAK_AFTER_NUMBER = re.compile(rf"(?<=\d)\n(?=\d|{_PHRASE_START})")
# Where any other word is allowed, these still scale the amount: "Mio. € 5", "50 euro cents".
_MAGNITUDE = (
    r"(?i:(?:[mb]|tr)il+[ijy]+[oa]\w+|mio|mrd|mln|tsd|thousands?|lakhs?|crores?|cents?"
    r"|[mb]n|mil|elfu|тыс\w*|млн|млрд)\b"
)
_MAGNITUDE_FIRST = re.compile(rf" ?(?:{_MAGNITUDE}|[kKM]$)")
_MAGNITUDE_LAST = re.compile(rf"(?:\b{_MAGNITUDE}\.? ?|\b[kKMT](?:EUR|USD|[SND][EOK]K|€) ?)$")
# A dash with a space on each side, or between two words, is no minus sign: "Tea - $5".
_MINUS = re.compile(r"(?:^- ?|(?<![\w:-])-)$")
_DOUBTFUL_SIGN = re.compile(r"(?:[:|]-|: - |[▲△±]|[$£€]\.\.)$")
# "(5.00)" and "5.00-" are negative in accounts, but not in shops.
_ACCOUNTING_SIGN = re.compile(r"^\(.*\)$|\d- ?\W{0,2}$")

# Dinars have three decimals, and so does fuel. In these currencies, "1.250" or "1,250" may be
# one and a quarter.
_DECIMAL_POINT = re.compile(
    r"|(?!R\$|CL|CO|AR).*[$£].*|(?:US|CA|AU|NZ|SG)D|GBP|CHF|Fr\.|[dD]ollars?"
)
_DECIMAL_COMMA = re.compile(r"€|(?i:eur\w*|z[lł]|pln|lei|ron)|R\$|BRL|лв\.?|ευρώ")
_THREE_DECIMALS = re.compile(r"BH?D|JO?D|KW?D|LYD|OMR|TND|DT|BTC|₿|دينار|د\..|ر\.ع")
_FOR_FUEL = re.compile(r"(?:/|per|pro|je|le|por|al) ?(?:l|ltr|lit\w+|gal\w*|kwh|kg)\b", re.I)


@attrs.frozen
class Price:
    """A price. `currency` is the symbol or code as the text has it."""

    amount: Decimal | None
    currency: str | None


def parse_price(text: str | None, *, decimal_separator: str | None = None) -> Price:
    """Reads a price such as "1.299,50 €". The amount is None if it is missing or in any doubt.

    `decimal_separator`, "." or ",", settles numbers such as "1.250".
    """
    from price_parser.parser import extract_currency_symbol

    if text is not None and not isinstance(text, str):
        raise TypeError(
            f"parse_price takes text, not a {type(text).__name__}. For a selection, use get_text()."
        )
    if decimal_separator not in (None, ".", ","):
        raise ValueError(f"decimal_separator must be '.' or ',', not {decimal_separator!r}.")
    text = _spaced(text or "")
    if len(text) > MAX_LENGTH:
        return Price(None, None)
    if text.lower().rstrip("!") == "free":
        return Price(Decimal(0), None)
    text = _simplified(text)
    # It is given only whole words, or it would find euros in "Meilleur prix".
    currency = extract_currency_symbol(" ".join(_currency().findall(text)), None)
    # Different numbers are a range, an old and a new price, or an offer such as "2 for $5".
    amounts = {_amount(number, currency, decimal_separator) for number in _NUMBER.finditer(text)}
    return Price(amounts.pop() if len(amounts) == 1 else None, currency)


def _spaced(text: str) -> str:
    """Collapses white space. A line break that plainly ends a number becomes " | "."""
    lines = (" ".join(line.split()) for line in text.splitlines())
    return _BREAK_AFTER_NUMBER.sub(" | ", "\n".join(filter(None, lines))).replace("\n", " ")


def _simplified(text: str) -> str:
    """Returns text with plain separators, and with "|" for each number that is no price."""
    text = "".join(char for char in text if unicodedata.category(char) != "Cf")
    text = _NOT_A_PRICE.sub("|", text.translate(_PLAIN_FORMS))
    text = _EURO_AS_SEPARATOR.sub(lambda cents: f",{cents[1].translate(_LOWERED)} €", text)

    def lower_cents(cents: re.Match[str]) -> str:
        point = "," if re.search(r"\.\d{3}$", text[: cents.start()]) else "."
        return point + cents[1].translate(_LOWERED)

    return _RAISED_CENTS.sub(lower_cents, text).strip()


@cache
def _currency() -> re.Pattern[str]:
    """Matches a currency's sign, code or name, but not inside a word."""
    from price_parser.parser import OTHER_CURRENCY_SYMBOLS, SAFE_CURRENCY_SYMBOLS

    known = {name.strip(" \u200f") for name in (*SAFE_CURRENCY_SYMBOLS, *OTHER_CURRENCY_SYMBOLS)}
    letter = r"[A-Za-z\u00c0-\u0dff]"  # Of the scripts that put spaces between words.
    names = "|".join(map(re.escape, sorted(known, key=len, reverse=True)))
    word = rf"(?<!{letter})(?:[A-Z]{{3}} ?\$|U\$S|E£|{names}|{_CURRENCY_NAMES})(?!{letter})"
    return re.compile(rf"{word}|[$£€¥￥￡￦\u20a0-\u20cf]")


class _Surroundings(NamedTuple):
    """The text on each side of a number, split at the currency that touches it, if one does."""

    label: str
    first_currency: str
    sign: str  # Between the first currency and the number, as in "EUR -5".
    last_currency: str
    note: str


def _surroundings(number: re.Match[str]) -> _Surroundings:
    label, note = number.string[: number.start()], number.string[number.end() :]
    first_currency = sign = last_currency = ""
    for currency in _currency().finditer(label, max(0, len(label) - _LONGEST_CURRENCY)):
        if gap := _GAP.fullmatch(label, currency.end()):
            label, first_currency, sign = label[: currency.start()], currency[0], gap["sign"]
    if no_cents := _NO_CENTS.match(note):
        note = note[no_cents.end() :]
    if following := _currency().match(note, note.startswith(" ")):
        last_currency, note = following[0], note[following.end() :]
    return _Surroundings(label, first_currency, sign, last_currency, note)


def _amount(number: re.Match[str], currency: str | None, separator: str | None) -> Decimal | None:
    """Returns a number's value as a price, or None if that is in any doubt."""
    around = _surroundings(number)
    parts = _WELL_GROUPED.fullmatch(number[0])
    if parts is None or not _is_understood(number, around):
        return None
    whole, point, fraction = parts["whole"], parts["point"], parts["fraction"] or ""
    if len(fraction) == 3 and re.fullmatch(r"(?!0)\d{1,3}", whole):
        currency = around.last_currency or around.first_currency or currency
        if separator is None and _may_be_decimal(number, currency or ""):
            return None
        if point != separator:
            whole, fraction = whole + fraction, ""
    elif separator and (parts["mark"] == separator or point not in (None, separator)):
        return None  # The number contradicts the separator that the spider gave.
    amount = Decimal(re.sub(r"\D", "", whole) + "." + fraction)
    return -amount if around.sign or _MINUS.search(around.label) else amount


def _is_understood(number: re.Match[str], around: _Surroundings) -> bool:
    """Returns whether nothing beside a number can change its size or its sign."""
    before = number.string[: number.start()]
    if _ACCOUNTING_SIGN.search(number.string) or around.sign == "- ":
        return False
    if _DOUBTFUL_SIGN.search(around.label):
        return False
    if _MAGNITUDE_LAST.search(around.label) or _MAGNITUDE_LAST.search(before):
        return False
    if around.last_currency:
        has_cents_after = around.note.isdecimal() and not around.first_currency  # As in "5块5".
        return not has_cents_after and not _MAGNITUDE_FIRST.match(around.note)
    if _PUNCTUATION.match(around.note) or _NOTE.match(around.note.removeprefix(" ")):
        return True
    has_cents = re.search(r"[.,]\d\d$", number[0])
    return bool(around.first_currency and has_cents and _NEW_PHRASE.match(around.note))


def _may_be_decimal(number: re.Match[str], currency: str) -> bool:
    """Returns whether a number such as "1.250" or "1,250" could have three decimals."""
    text, digits = number.string, number[0]
    if _NO_CENTS.match(text, number.end()):
        return False
    if _THREE_DECIMALS.match(currency) or _FOR_FUEL.search(text, number.end()):
        return True
    if "." in digits:
        return _DECIMAL_POINT.fullmatch(currency) is not None
    # English writes "€1,250", with the sign first and no space.
    is_english = text[: number.start()].endswith("€")
    could_be_fuel = digits[1] == "," or text[number.end() :].lstrip().startswith("€")
    return could_be_fuel and not is_english and _DECIMAL_COMMA.fullmatch(currency) is not None
