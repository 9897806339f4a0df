"""Reads the object and array literals in JavaScript, with tree-sitter. It runs no code."""

from __future__ import annotations

import json
import re
from base64 import b64decode
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from crawlkit.model.errors import CrawlkitError

if TYPE_CHECKING:
    from tree_sitter import Language, Node

MAX_ASSIGNMENTS = 100  # To one name. Trying each may cost a pass over the rest of its script.
MAX_CODE_BYTES = 10_000_000  # JSON does not count. The syntax tree takes up to 100 bytes for each.

_CHUNK = 4096
# The parser reads to the end of the script for each comment that is never closed. It is stopped
# when it has read the script this many times.
_MAX_PASSES = 50
_MAX_JSON_ATTEMPTS = 100
_JSON_START = re.compile(r'(?:\A|[=(])\s*(?=[{\[]\s*["{\[\d])')
_JSON = json.JSONDecoder(strict=False)

# For each kind of node that names a value: the fields that hold the name and the value.
_ASSIGNMENTS = {
    "variable_declarator": ("name", "value"),
    "assignment_expression": ("left", "right"),
    "augmented_assignment_expression": ("left", "right"),
    "field_definition": ("property", "value"),
    "pair": ("key", "value"),
}
_CONSTANTS = {
    **dict.fromkeys(("true", "!0"), True),
    **dict.fromkeys(("false", "!1"), False),
    **dict.fromkeys(("null", "undefined", "void 0", "void(0)"), None),
}
_JSON_PARSERS = dict.fromkeys(("JSON.parse", "$.parseJSON", "jQuery.parseJSON"), _JSON.decode)
# Calls that are read, with what each makes of its argument.
_CALLS: dict[str, Callable[[Any], Any]] = {
    **_JSON_PARSERS,
    "Object.freeze": lambda value: value,
    "decodeURIComponent": unquote,
    "atob": lambda text: b64decode(text).decode(),
}
_LONGEST_CALLEE = max(map(len, _CALLS))
_ESCAPE = re.compile(
    r"\\(?:x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|u\{((?:10|0*[0-9a-fA-F])?[0-9a-fA-F]{1,4})\}"
    r"|(?P<letter>\r\n|.))",
    re.DOTALL,
)
# Any other letter after a backslash stands for itself.
_ESCAPED_LETTERS = {**dict(zip("bfnrtv0", "\b\f\n\r\t\v\0", strict=True)), "\n": "", "\r\n": ""}


def js_object(scripts: Iterable[str], name: str | None = None) -> Any:
    """Returns the first object or array in the scripts, or the one that is assigned to `name`.

    Returns None if there is none. The argument of `JSON.parse` counts as a literal.
    """
    # Empty ones are skipped: `dataLayer = dataLayer || []` often comes before the data.
    empty = None
    for script in scripts:
        if name is None:
            values = literals(script)
        else:
            values = islice(_assigned_values(script, name), MAX_ASSIGNMENTS)
        for value in values:
            if value:
                return value
            if name is not None and empty is None:
                empty = value
    return empty


def literals(text: str) -> Iterator[Any]:
    """Yields the value of each outermost literal, or None for one that cannot be read."""
    if not any(sign in text for sign in ("{", "[", "JSON")):
        return
    script = _Script(text)
    # A pair outside an object is what is left of a broken one, and holds only a part of its data.
    for node in script.walk(enters=lambda node: node.type != "pair" and not script.is_data(node)):
        if script.is_data(node):
            yield script.data(node)


def _assigned_values(text: str, name: str) -> Iterator[Any]:
    """Yields each literal that is assigned to a variable or property of this name."""
    path = _path(re.sub(r"^(?:var|let|const) ", "", name))
    word = path.rpartition(".")[2]
    if word not in text:
        return
    script = _Script(text, key=word)
    places = [match.start() for match in re.finditer(re.escape(word.encode()), script.source)]

    def holds_the_name(node: Node) -> bool:
        return bisect_left(places, node.start_byte) < bisect_left(places, node.end_byte)

    for node in script.walk(enters=holds_the_name):
        if node.type in _ASSIGNMENTS and holds_the_name(node):
            target, value = map(node.child_by_field_name, _ASSIGNMENTS[node.type])
            may_be_data = value is not None and value.child_count and value.type != "string"
            if target and value and may_be_data and _path(script.text(target)).endswith(path):
                yield script.data(value)


def _path(target: str) -> str:
    """Returns ".window.state" for both `window.state` and `window["state"]`."""
    return "." + re.sub(r"""[\s"'`\]]""", "", target).replace("[", ".")


class _Script:
    """A parsed script. `key` is a property that must be found inside JSON too."""

    def __init__(self, text: str, key: str = "") -> None:
        self.source = text.encode(errors="replace")
        self._root = _parse(_with_json_blanked(self.source, key))

    def walk(self, enters: Callable[[Node], bool]) -> Iterator[Node]:
        """Yields the nodes in the order of the source, but not what is inside those not entered."""
        stack = [self._root]
        while stack:
            node = stack.pop()
            yield node
            if enters(node):
                stack += reversed(node.named_children)

    def text(self, node: Node) -> str:
        return self.source[node.start_byte : node.end_byte].decode(errors="replace")

    def is_data(self, node: Node) -> bool:
        return node.type in ("object", "array") or self._callee(node) in _JSON_PARSERS

    def data(self, node: Node) -> Any:
        """Returns the object or array that an expression gives, or None."""
        # `a = b = {}` and `a = a || {}` both give what is on their right.
        while right := node.child_by_field_name("right"):
            if node.children[1].type not in ("=", "||", "??"):
                return None
            node = right
        with suppress(ValueError, RecursionError):
            value = self._value(node)
            return value if isinstance(value, dict | list) else None
        return None

    def _value(self, node: Node) -> Any:
        """Returns a literal's value, or other code as text. Raises ValueError if it is broken."""
        text, kind = self.text(node), node.type
        if kind == "string" and "\\" not in text and not node.has_error:
            return text[1:-1]
        if kind == "object":
            members = (part for part in _parts(node) if part.type != "spread_element")
            return dict(map(self._member, members))
        if kind == "array":
            return [self._value(part) for part in _parts(node)] or _hidden_json(text)
        if kind in ("string", "template_string"):
            is_computed = any(part.type == "template_substitution" for part in _parts(node))
            return text if is_computed else _unescaped(text[1:-1])
        if kind in ("number", "unary_expression"):
            return _CONSTANTS[text] if text in _CONSTANTS else _number(text)
        if kind == "parenthesized_expression":
            return self._value(_parts(node)[0])
        if call := _CALLS.get(self._callee(node)):
            with suppress(ValueError, TypeError, IndexError):
                argument = _parts(node.children[-1])[0]
                value = self._value(argument)
                if value != self.text(argument):  # Or it is code, such as a variable.
                    return call(value)
        return _CONSTANTS.get(text, text)

    def _member(self, node: Node) -> tuple[str, Any]:
        """Reads `a: 1`. A shorthand `a` and a method `a() {}` have their own code as the value."""
        if node.type != "pair":
            return self.text(node.child_by_field_name("name") or node), self.text(node)
        key, value = _parts(node)
        return self._value(key) if key.type == "string" else self.text(key), self._value(value)

    def _callee(self, node: Node) -> str:
        """Returns the start of the function's name if this is a call, or else ""."""
        if node.type != "call_expression":
            return ""
        end = min(node.children[0].end_byte, node.start_byte + _LONGEST_CALLEE + 1)
        return self.source[node.start_byte : end].decode(errors="replace")


def _parts(node: Node) -> list[Node]:
    """Returns a node's children without punctuation and comments."""
    if node.has_error and any(child.is_error or child.is_missing for child in node.children):
        raise ValueError("The parser had to skip or supply a part of the literal.")
    return [child for child in node.named_children if not child.is_extra]


def _hidden_json(text: str) -> Any:
    """Returns the value of what the parser saw as an empty array."""
    with suppress(ValueError):
        return _JSON.decode(text)
    return []


def _number(text: str) -> int | float | str:
    """Reads spellings such as `-.5`, `0xff` and `10n`. Anything else, such as `-a`, stays text."""
    if re.match(r"0\d", text):
        return text  # It is octal, or a code whose zeros matter.
    if "." not in text:
        with suppress(ValueError):
            return int(text.removesuffix("n"), 0)
    with suppress(ValueError):
        return float(text)
    return text


def _unescaped(text: str) -> str:
    def character(escape: re.Match[str]) -> str:
        if letter := escape["letter"]:
            return _ESCAPED_LETTERS.get(letter, letter)
        return chr(int(escape[1] or escape[2] or escape[3], 16))

    # Going through UTF-16 joins the halves of a character such as "\ud83c\udf75".
    return (
        _ESCAPE.sub(character, text).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    )


def _with_json_blanked(source: bytes, key: str) -> bytes:
    """Hides JSON from the parser, as an empty array of its length. `json` reads it far faster."""
    text = source.decode("latin-1")  # So that its offsets are those of the bytes.
    blanked, position = bytearray(source), 0
    for _ in range(_MAX_JSON_ATTEMPTS):
        found = _JSON_START.search(text, position)
        if found is None:
            break
        start = found.end()
        position = start + 1
        with suppress(ValueError, RecursionError):
            position = _JSON.raw_decode(text, start)[1]
            if not key or source.find(f'"{key}"'.encode(), start, position) < 0:
                blanked[start:position] = b"[" + b" " * (position - start - 2) + b"]"
    return bytes(blanked)


def _parse(code: bytes) -> Node:
    from tree_sitter import Parser

    if len(code) - code.count(b" ") > MAX_CODE_BYTES:
        raise CrawlkitError(
            f"A script has over {MAX_CODE_BYTES:,} bytes of code: too many to read."
        )
    reads_left = _MAX_PASSES * (len(code) // _CHUNK + 100)

    def read(offset: int, _: object) -> bytes:
        nonlocal reads_left
        reads_left -= 1
        return code[offset : offset + _CHUNK] if reads_left > 0 else b""

    return Parser(_javascript()).parse(read).root_node


@cache
def _javascript() -> Language:
    import tree_sitter_javascript
    from tree_sitter import Language

    return Language(tree_sitter_javascript.language())
