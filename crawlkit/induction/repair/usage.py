"""Works out what the spider takes from a page: by a query's text, and by the code around it."""

import ast
import re
from collections.abc import Mapping
from typing import NamedTuple

import attrs

from crawlkit.induction.scopes import OWN_TEXT, WHOLE_TEXT, Language

_CSS_ENDING = re.compile(r"\s*::(?:text|attr\(\s*['\"]?([\w:-]+)['\"]?\s*\))\s*(?=,|$)")
_XPATH_ENDING = re.compile(r"(?:^|/+)(?:(?:[\w-]+::)?text\(\)(?:\[\w+\])?|@([\w:-]+))\s*(?=\||$)")
_XPATH_FUNCTION = re.compile(r"\s*(string|normalize-space)\((.*)\)\s*", re.DOTALL)
_POSITION = re.compile(r":(nth|first|last)-|\[\s*(\d+|last\(\)|position\(\))")
_READS_FIRST = frozenset({"get", "extract_first", "re_first", "attrib"})

# The parent of each node of a file's syntax tree.
Parents = Mapping[ast.AST, ast.AST]


class QueryParts(NamedTuple):
    """A query, taken apart."""

    elements: str  # The query for the elements that it reads from.
    part: str  # What it reads from them, or "" if it gives the elements themselves.
    function: str  # The XPath function around it, if any.

    @property
    def reads_own_scope(self) -> bool:
        """Whether it only reads the element that it is asked of, as `::text` does."""
        return bool(self.part) and self.elements in ("", ".", "*")


def split_query(language: Language, query: str) -> QueryParts:
    function = ""
    if language == "xpath" and (call := _XPATH_FUNCTION.fullmatch(query)):
        function, query = call.groups()
    pattern = _CSS_ENDING if language == "css" else _XPATH_ENDING
    ending = pattern.search(query)
    if ending and ending[1]:
        part = ending[1]
    elif function:
        part = WHOLE_TEXT
    else:
        part = OWN_TEXT if ending else ""
    return QueryParts(pattern.sub("", query).strip(), part, function)


def is_positional(query: str) -> bool:
    return bool(_POSITION.search(query))


def union(language: Language, one: str, other: str) -> str:
    """The query that gives the results of both."""
    return f"{one}, {other}" if language == "css" else f"{one} | {other}"


@attrs.frozen
class ResultUse:
    """What the code around a call does with the query's results."""

    first_only: bool = False
    by_position: bool = False  # As in `[2]`, `[1:]` or `name, price = ...`.
    pattern: str | None = None  # The regular expression that it gives to `re` or `re_first`.
    follows_all: bool = False


def usage_of(call: ast.expr, parents: Parents) -> ResultUse:
    """Read the expression around a call. Results that go into a variable are all used."""
    if _method_name(call) == "follow_all":
        return ResultUse(follows_all=True)
    parent = parents[call]
    match parent:
        case ast.Subscript(slice=index) if ast.unparse(index) in ("0", ":1"):
            return ResultUse(first_only=True)
        case ast.Call(func=ast.Name(id=name), args=[_]) if isinstance(call, ast.Call):
            if parameter := _only_use_of_parameter(name, parents):
                return usage_of(parameter, parents)
        case ast.Call(args=[first, *_]) if first is call and _method_name(parent) == "follow":
            return ResultUse(first_only=True)
        case ast.Attribute(attr=method):
            return _usage_by_method(method, parents[parent], parents)
    return ResultUse(by_position=_is_picked_by_position(call, parents))


def _only_use_of_parameter(function: str, parents: Parents) -> ast.Name | None:
    """Where one of the file's own functions, such as `text(found)`, uses the results."""
    for node in parents:
        match node:
            case ast.FunctionDef(name=name, args=ast.arguments(args=[only])) if name == function:
                names = (each for each in ast.walk(node) if isinstance(each, ast.Name))
                uses = [each for each in names if each.id == only.arg]
                return uses[0] if len(uses) == 1 else None
    return None


def _usage_by_method(method: str, method_call: ast.AST, parents: Parents) -> ResultUse:
    """For results on which the spider calls a method such as `get`, `getall` or `re`."""
    pattern = _pattern_in(method_call) if method in ("re", "re_first") else None
    if method == "re_first" and pattern is None:
        # It gives the first result that its pattern matches, which may be any of them.
        return ResultUse()
    if method in _READS_FIRST:
        return ResultUse(first_only=True, pattern=pattern)
    return ResultUse(by_position=_is_picked_by_position(method_call, parents), pattern=pattern)


def _is_picked_by_position(results: ast.AST, parents: Parents) -> bool:
    """Whether a list is indexed, sliced or unpacked, at once or by way of a variable."""
    parent = parents[results]
    match parent:
        case ast.Assign(targets=[ast.Name(id=name)]):
            block = ast.walk(parents[parent])
            uses = [node for node in block if isinstance(node, ast.Name) and node.id == name]
            return any(_picks_by_position(parents[use]) for use in uses)
    return _picks_by_position(parent)


def _picks_by_position(node: ast.AST) -> bool:
    match node:
        case ast.Subscript(slice=ast.Constant(value=0)):
            return False  # The first result stays first, however many follow it.
        case ast.Subscript(slice=ast.Slice(lower=None, upper=ast.Constant(), step=None)):
            return False  # `[:10]` is only a limit.
        case ast.Subscript() | ast.Assign(targets=[ast.Tuple() | ast.List()]):
            return True
    return False


def _method_name(call: ast.expr) -> str:
    match call:
        case ast.Call(func=ast.Attribute(attr=name)):
            return name
    return ""


def _pattern_in(node: ast.AST) -> str | None:
    match node:
        case ast.Call(args=[ast.Constant(value=str(pattern)), *_]):
            return pattern
    return None
