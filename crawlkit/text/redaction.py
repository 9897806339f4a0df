"""Making text fit to show: no secrets, and nothing that a terminal would obey.

Every repeat in these patterns is bounded or cannot backtrack, so time is linear in the text.
"""

import re
from functools import lru_cache

MASK = "***"

_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SECRET_WORD = re.compile(
    r"[a-z]*(pass(word|wd|wort|phrase|code)|pwd|secret|token|signature|credential|cookie|jwt|"
    r"authori[sz]ation|sess(ion)?(id|key)|(api|access|app|auth|private)key)s?|"
    r"[cx]srf|o?auth|session|sig|otp|hmac|bearer|pass|pw"
)
_KEY_OWNERS = frozenset(
    {"api", "access", "app", "client", "consumer", "license", "private", "subscription", "user"}
    | {"account", "encryption", "functions", "master", "rapidapi", "signing"}
)
# Ordinary words, but for a parameter that has no other name.
_SECRET_ALONE = frozenset({"key", "sid", "pin", "ticket"})

# A password may hold a raw "/" or "@", but "host:8080/a@b" holds no password.
_URL_PASSWORD = re.compile(
    r"(://[^\s/:?#\[]{0,256}:)(?:[^\s/?#]{1,4096}|(?!\d{0,5}[/?#,])(?:(?!://)[^\s@]){1,256})@"
)
_URL_TOKEN = re.compile(r"(://)[\w.~%-]{20,4096}+@")
_SCHEME_TOKEN = re.compile(r"\b(Bearer|Basic) (?![A-Z]?[a-z]{1,14}[.,:;)]?(?:\s|$))[\w.~+/=-]++")
_NAME = re.compile(
    r"(?<![\w-])([\w-]{1,80}+)(?:\]|%5[Dd])?"
    r"(?:(?P<equals>=|%3[Dd])|(?P<quote>\\?[\"'])? ?[:=] ?(?!//))"
)
_QUOTED = re.compile(r"""b?(?:"(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?)""")
_PARAMETER = re.compile(r"""[^\s&"'<>]++""")
_SCALAR = re.compile(r"[^\s,}]++")
_LINE = re.compile(r"[^\r\n]++")

_UNSAFE = r"\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_UNSAFE_IN_TEXT = re.compile(f"[{_UNSAFE}]")
_UNSAFE_IN_LINE = re.compile(f"[\\t\\n{_UNSAFE}]")


@lru_cache(maxsize=1024)
def is_secret_name(name: str) -> bool:
    """Whether a header, parameter or field of this name is likely to hold a secret."""
    words = [word.lower() for word in _WORDS.findall(name[:200])]
    return (
        name.lower() in _SECRET_ALONE
        or any(_SECRET_WORD.fullmatch(word) for word in (*words, "".join(words)))
        or ("key" in words and not _KEY_OWNERS.isdisjoint(words))
    )


def redact(text: str) -> str:
    """The text with passwords, tokens and cookies replaced by `***`."""
    if "@" in text:
        text = _URL_TOKEN.sub(rf"\1{MASK}@", _URL_PASSWORD.sub(rf"\1{MASK}@", text))
    text = _SCHEME_TOKEN.sub(rf"\1 {MASK}", text)
    kept, copied, position = [], 0, 0
    while name := _NAME.search(text, position):
        position = name.end()
        if is_secret_name(name[1]) and (value := _value_after(name)):
            quote = value[0].lstrip("b")[:1] if value.re is _QUOTED else ""
            kept += [text[copied:position], quote, MASK, quote]
            copied = position = value.end()
    return "".join(kept) + text[copied:]


def _value_after(name: re.Match[str]) -> re.Match[str] | None:
    text, start, word = name.string, name.end(), name[1].lower()
    if quoted := _QUOTED.match(text, start):
        return quoted
    if name["equals"]:
        return _PARAMETER.match(text, start)
    if word.endswith(("cookie", "authorization")) and not name["quote"]:
        return _LINE.match(text, start)
    # In prose, "session: js" names a session, and in a URL "session:8080" is a host and port.
    if (
        word in _SECRET_ALONE
        or word in ("session", "pass", "auth")
        or text.endswith("//", 0, name.start())
    ):
        return None
    return _SCALAR.match(text, start)


def escape_controls(text: str, *, multiline: bool = False) -> str:
    """The text with control codes and direction overrides spelt out, as in `\\x1b`."""
    if multiline:
        return _UNSAFE_IN_TEXT.sub(_spelt_out, text.replace("\r\n", "\n"))
    return _UNSAFE_IN_LINE.sub(_spelt_out, text)


def _spelt_out(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()
