"""Reads object literals in JavaScript, with chompjs."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

# Each assignment that is tried may cost a pass over the rest of its script.
_MAX_ASSIGNMENTS = 100
_STRING = r"""(?:'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+"|`(?:[^`\\]|\\.)*+`)"""
_COMMENT = r"//[^\n]*|/\*.*?(?:\*/|\Z)"
# A bracket opens a literal if it stands where a value does. Others are blocks and subscripts.
_TOKEN = re.compile(
    rf"JSON\.parse\(\s*(?P<json>{_STRING})|{_STRING}|{_COMMENT}"
    r"|(?:\A|[=(,:|?]|\breturn|\bexport default|(?<=\})(?=\s*\{))\s*(?P<literal>[{\[])"
    r"|(?P<open>[{\[])|(?P<close>[}\]])",
    re.DOTALL,
)
# chompjs would turn these into strings. It does so even to JSON's own constants in minified code,
# as in `a:null,b:1`, unless a space follows them.
_CONSTANTS = {
    "true": "true ",
    "!0": "true ",
    "false": "false ",
    "!1": "false ",
    "null": "null ",
    "undefined": "null ",
    "void 0": "null ",
}
_NOT_JSON = re.compile(
    rf"(?P<string>{_STRING})|{_COMMENT}"
    rf"|(?<![\w$.!])(?P<constant>{'|'.join(_CONSTANTS)})(?=\s*[,}}\]])",
    re.DOTALL,
)
_ESCAPE = re.compile(
    r"\\(?:x(?P<byte>[0-9a-fA-F]{2})|u\{(?P<point>[0-9a-fA-F]{1,5})\}|.)", re.DOTALL
)
# The escapes that chompjs reads, and those that it does not. Any other stands for its character.
_KNOWN_ESCAPES = "\"'`\\/bfnrtu"
_OTHER_ESCAPES = {"\n": "", "v": r"\u000b", "0": r"\u0000"}


def js_object(scripts: Iterable[str], name: str | None = None) -> Any:
    """Returns the first object or array in the scripts, or the one that is assigned to `name`.

    Returns None if there is none. The argument of `JSON.parse` counts as a literal.
    """
    # Empty ones are skipped: `dataLayer = dataLayer || []` often comes before the data.
    empty = None
    for script in scripts:
        for value in literals(script) if name is None else _assigned_values(script, name):
            if value:
                return value
            if name is not None and empty is None:
                empty = value
    return empty


def _assigned_values(script: str, name: str) -> Iterator[Any]:
    """Yields each literal that is assigned to a name, other than on a line that is a comment."""
    assignment = (
        rf"""(?<![\w$]){re.escape(name)}["'\]]*\s*[=:]\s*(?:Object\.freeze\(\s*)?"""
        r"(?=[{\[]|JSON\.parse\()"
    )
    tokens = re.finditer(rf"(?P<comment>^[ \t]*//.*)|{assignment}", script, re.MULTILINE)
    ends = (token.end() for token in tokens if not token["comment"])
    for end in islice(ends, _MAX_ASSIGNMENTS):
        yield next(literals(script[end:]), None)


def literals(script: str) -> Iterator[Any]:
    """Yields the value of each outermost literal, or None for one that cannot be read."""
    start, depth = 0, 0
    for token in _TOKEN.finditer(script):
        if depth == 0 and token["json"]:
            strings = _parse(f"[{token['json']}]")
            yield _parse(strings[0]) if strings else None
        elif depth == 0 and token["literal"]:
            start, depth = token.start("literal"), 1
        elif depth and (token["literal"] or token["open"]):
            depth += 1
        elif depth and token["close"]:
            depth -= 1
            if depth == 0:
                yield _parse(script[start : token.end()])


def _parse(literal: str) -> Any:
    import chompjs

    with suppress(ValueError, RecursionError):
        return json.loads(literal)
    with suppress(ValueError, RecursionError):
        simplified = _NOT_JSON.sub(_simplify, literal)
        return chompjs.parse_js_object(simplified, loader_kwargs={"strict": False})
    return None


def _simplify(match: re.Match[str]) -> str:
    """Rewrites a string, comment or constant that chompjs would misread."""
    if match["string"]:
        return _ESCAPE.sub(_json_escape, match["string"])
    return _CONSTANTS[match["constant"]] if match["constant"] else " "


def _json_escape(escape: re.Match[str]) -> str:
    code = escape["byte"] or escape["point"]
    if code:
        point = int(code, 16)
        return chr(point) if point > 0xFFFF else f"\\u{point:04x}"
    letter = escape[0][1]
    return escape[0] if letter in _KNOWN_ESCAPES else _OTHER_ESCAPES.get(letter, letter)
