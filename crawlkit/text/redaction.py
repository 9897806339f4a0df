"""Making text fit to show: no secrets, and nothing that a terminal would obey.

Every repeat in these patterns is bounded or cannot backtrack, so time is linear in the text.
"""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from urllib.parse import quote, quote_plus

MASK = "***"

# The words of a name in any style: apiKey, API_KEY, X-Api-Key.
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SECRET_WORD = re.compile(
    r"[a-z]*(pass(word|wd|wort|phrase|code)|pwd|secret|token|signature|credential|cookie|jwt|"
    r"authori[sz]ation|sess(ion)?(id|key)|(api|access|app|auth|private)key)s?|"
    r"[cx]srf|o?auth|session|sig|otp|hmac|bearer|pass|pw"
)
# "key" is a secret only beside one of these, so that item_key and sort_key stay legible.
_KEY_OWNERS = frozenset(
    {"api", "access", "app", "client", "consumer", "license", "private", "subscription", "user"}
    | {"account", "encryption", "functions", "master", "rapidapi", "signing"}
)
# Ordinary words, which name a secret only when they are the whole name.
_SECRET_ALONE = frozenset({"key", "sid", "pin", "ticket"})
# Options in databases' URLs, which the user needs to see in an error.
_NOT_SECRET = frozenset({"authmechanism", "authsource", "require_auth", "target_session_attrs"})
# In prose, "session: js" names a session. Before "=" these words do name secrets.
_PLAIN_BEFORE_COLON = _SECRET_ALONE | {"session", "pass", "auth"}

# Every pattern below needs one of these, and most short texts have none.
_MAY_HOLD_SECRET = re.compile(r"[=:]|%3[Dd]|Bearer |Basic ")
# A traceback's frame: its `File` line, and the source lines that are indented under it.
_FRAME = re.compile(r'^([ |]{1,80}+)File "[^\n]{1,4096}?", line \d[^\n]*+(?:\n\1 [^\n]*+)++', re.M)
# APIs that call their key an id. A short number there is a plain id, as in a shop's appid=730.
_KEY_AS_ID = re.compile(
    r"(?:app|api|application|client)[_-]?id|sid|ak|(?:ws|service|developer|user)key", re.IGNORECASE
)
_SHORT_NUMBER = re.compile(r"\d{0,9}")
_ID_PARAMETER = re.compile(rf"""(?<=[?&;])({_KEY_AS_ID.pattern})=([^\s&#"'<>]++)""", re.IGNORECASE)
# What stands for a value in advice, as in `Request(sid=...)`, or in a call that is masked already.
_PLACEHOLDER = re.compile(r'\.\.\.|\*\*\*\)|\("user", "password"\)')
# A password may hold a raw "/" or "@", but "host:8080/a@b" holds no password.
_URL_PASSWORD = re.compile(
    r"(://[^\s/:?#\[]{0,256}:)(?!PASSWORD@)"
    r"(?:[^\s/?#]{1,4096}|(?!\d{0,5}[/?#,])(?:(?!://)[^\s@]){1,256})@"
)
# A token in place of a user name, as in https://TOKEN@host/.
_URL_TOKEN = re.compile(r"(://)[\w.~%-]{20,4096}+@")
# "Bearer abc123", but not "Basic Income".
_SCHEME_TOKEN = re.compile(r"\b(Bearer|Basic) (?![A-Z]?[a-z]{1,14}[.,:;)]?(?:\s|$))[\w.~+/=-]++")
# A name and what joins it to a value: `name=`, `name%3D`, `user[name]=`, `"name": ` or `name: `.
_NAME = re.compile(
    r"(?<![\w-])([\w-]{1,80}+)(?:\]|%5[Dd])?"
    r"(?:(?P<equals>=|%3[Dd])|(?P<quote>\\?[\"'])? ?[:=] ?(?!//))"
)
_QUOTED = re.compile(r"""b?(?:"(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?)""")
# As in auth=("jo", "hunter2").
_TUPLE = re.compile(rf"\((?:{_QUOTED.pattern}[, ]*+)++\)?")
_PARAMETER = re.compile(r"""[^\s&"'<>]++""")
_SCALAR = re.compile(r"[^\s,}]++")
_LINE = re.compile(r"[^\r\n]++")

# Six or more characters that mix letters and digits, and are no URL.
_RANDOM_VALUE = re.compile(r"(?=.*\d)(?=.*[A-Za-z])(?!.*://)\S{6,}")

# Many APIs put their key in the path, as in /bot123:TOKEN/, where only its look gives it away.
_MIN_TOKEN_LENGTH = 20
# So many of a token's first characters are kept, to tell one URL from another.
_TOKEN_CHARACTERS_KEPT = 4

_URL_PARTS = re.compile(r"""(://[^\s/?#"'<>]*+)([^\s"'<>]++)""")
_LONG_WORD = re.compile(rf"(?<![\w-])[\w-]{{{_MIN_TOKEN_LENGTH},}}+", re.ASCII)
_LONG_RUN = re.compile(rf"[A-Za-z0-9]{{{_MIN_TOKEN_LENGTH},}}+")
_HEX = re.compile(r"(?=\d*+[a-f])[\da-f]++", re.IGNORECASE)
_DIGIT = re.compile(r"\d")
# A place where digits meet letters, or where a capital follows a small letter.
_SWITCH = re.compile(r"\d(?=[A-Za-z])|[a-z](?=[\dA-Z])|[A-Z](?=\d)")

# Control codes, direction overrides and lone surrogates.
_UNSAFE = r"\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_UNSAFE_IN_TEXT = re.compile(f"[{_UNSAFE}]")
_UNSAFE_IN_LINE = re.compile(f"[\\t\\n{_UNSAFE}]")


@lru_cache(maxsize=1024)
def is_secret_name(name: str) -> bool:
    """Whether a header, parameter or field of this name is likely to hold a secret."""
    if name.lower() in _NOT_SECRET:
        return False
    words = [word.lower() for word in _WORDS.findall(name[:200])]
    return (
        name.lower() in _SECRET_ALONE
        or any(_SECRET_WORD.fullmatch(word) for word in (*words, "".join(words)))
        or ("key" in words and not _KEY_OWNERS.isdisjoint(words))
    )


def is_secret_parameter(name: str, value: str) -> bool:
    """Whether a URL's parameter is likely to hold a secret, even if its name does not say so."""
    if _KEY_AS_ID.fullmatch(name):
        return not _SHORT_NUMBER.fullmatch(value)
    return is_secret_name(name)


def redact(text: str) -> str:
    """The text with passwords, tokens and cookies replaced by `***`.

    A traceback's source lines are left alone. `token = get_token()` holds no secret, and a masked
    line would show the user code that they never wrote.
    """
    if not _MAY_HOLD_SECRET.search(text):
        return text
    pieces, position = [], 0
    for frame in _FRAME.finditer(text):
        pieces += [_redact_all(text[position : frame.start()]), frame[0]]
        position = frame.end()
    return "".join(pieces) + _redact_all(text[position:])


def spellings(value: str) -> tuple[str, ...]:
    """A value as it is, and as it may stand in a URL."""
    return value, quote(value), quote(value, safe=""), quote_plus(value)


def make_redactor(values: Mapping[str, str]) -> Callable[[str], str]:
    """A `redact` that also masks the secrets among a spider's arguments or headers.

    A plain word under a plain name, such as a category, stays legible inside URLs.
    """
    secrets = {
        spelling
        for name, value in values.items()
        if (is_secret_name(name) and len(value) >= 3) or _RANDOM_VALUE.fullmatch(value)
        for spelling in spellings(value)
    }
    if not secrets:
        return redact
    pattern = re.compile("|".join(map(re.escape, sorted(secrets, key=len, reverse=True))))
    return lambda text: redact(pattern.sub(MASK, text))


def _redact_all(text: str) -> str:
    if "@" in text:
        text = _URL_PASSWORD.sub(rf"\1{MASK}@", text)
        text = _URL_TOKEN.sub(rf"\1{MASK}@", text)
    text = _SCHEME_TOKEN.sub(rf"\1 {MASK}", text)
    text = _ID_PARAMETER.sub(_mask_if_secret, text)
    return _redact_url_tokens(_redact_named_values(text))


def _mask_if_secret(parameter: re.Match[str]) -> str:
    name, value = parameter.groups()
    return f"{name}={MASK}" if is_secret_parameter(name, value) else parameter[0]


def _redact_named_values(text: str) -> str:
    """Masks each value that follows a secret's name."""
    pieces = []
    copied_to = position = 0
    while name := _NAME.search(text, position):
        position = name.end()
        value = _value_after(name) if is_secret_name(name[1]) else None
        if value:
            mark = value[0].lstrip("b")[:1] if value.re is _QUOTED else ""
            pieces += [text[copied_to:position], mark, MASK, mark]
            copied_to = position = value.end()
    return "".join(pieces) + text[copied_to:]


def _value_after(name: re.Match[str]) -> re.Match[str] | None:
    """The value that follows a match of _NAME. Where it ends depends on how it is written."""
    text, start, word = name.string, name.end(), name[1].lower()
    if _PLACEHOLDER.match(text, start):
        return None
    if literal := _QUOTED.match(text, start) or _TUPLE.match(text, start):
        return literal
    if name["equals"]:
        return _PARAMETER.match(text, start)
    if word.endswith(("cookie", "authorization")) and not name["quote"]:
        return _LINE.match(text, start)  # These headers' values hold spaces.
    is_host_and_port = text.endswith("//", 0, name.start())  # As in http://session:8080/.
    if word in _PLAIN_BEFORE_COLON or is_host_and_port:
        return None
    return _SCALAR.match(text, start)


def _redact_url_tokens(text: str) -> str:
    """The text with the tokens in its URLs cut short. Slugs, numbers and UUIDs are left alone."""

    def shorten(match: re.Match[str]) -> str:
        return match[0][:_TOKEN_CHARACTERS_KEPT] + MASK if _looks_random(match[0]) else match[0]

    def mask_word(match: re.Match[str]) -> str:
        word = match[0]
        # Base64url has both letter cases, and "-" and "_" are part of such a token. In a word of
        # one case they are separators, as in a slug that ends with a hash.
        has_both_cases = word not in (word.lower(), word.upper())
        if has_both_cases and _looks_random(word):
            return shorten(match)
        return _LONG_RUN.sub(shorten, word)

    return _URL_PARTS.sub(lambda url: url[1] + _LONG_WORD.sub(mask_word, url[2]), text)


def _looks_random(word: str) -> bool:
    """Whether it switches between digits, capitals and small letters more often than names do."""
    if not _DIGIT.search(word):
        return False
    return bool(_HEX.fullmatch(word)) or len(_SWITCH.findall(word)) >= len(word) / 5


def escape_controls(text: str, *, multiline: bool = False) -> str:
    """The text with control codes and direction overrides spelt out, as in `\\x1b`."""
    if multiline:
        return _UNSAFE_IN_TEXT.sub(_spelt_out, text.replace("\r\n", "\n"))
    return _UNSAFE_IN_LINE.sub(_spelt_out, text)


def _spelt_out(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()
