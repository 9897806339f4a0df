"""Reads object literals in JavaScript, with chompjs."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

_STRING = r"""(?:'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+"|`(?:[^`\\]|\\.)*+`)"""
_COMMENT = r"//[^\n]*|/\*.*?(?:\*/|\Z)"
# A bracket opens a literal if it stands where a value does. Others are blocks and subscripts.
_TOKEN = re.compile(
    rf"JSON\.parse\(\s*(?P<json>{_STRING})|{_STRING}|{_COMMENT}"
    r"|(?:\A|[=(,:|?]|\breturn)\s*(?P<literal>[{\[])|(?P<open>[{\[])|(?P<close>[}\]])",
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
_ESCAPE = re.compile(r"\\(?:x(?P<hex>[0-9a-fA-F]{2})|.)", re.DOTALL)


def js_object(script: str, name: str | None = None) -> Any:
    """Returns the first object or array that is not empty, or the one that is assigned to `name`.

    Returns None if there is none. The argument of `JSON.parse` counts as a literal.
    """
    if name is None:
        # Empty ones are skipped: `dataLayer = dataLayer || []` often comes before the data.
        return next(filter(None, _literals(script)), None)
    assignment = rf"""(?<![\w$]){re.escape(name)}["'\]]*\s*[=:]\s*(?=[{{\[]|JSON\.parse\()"""
    match = re.search(assignment, script)
    return next(_literals(script[match.end() :]), None) if match else None


def _literals(script: str) -> Iterator[Any]:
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
    if escape["hex"]:
        return f"\\u00{escape['hex']}"
    return "" if escape[0] == "\\\n" else escape[0]
