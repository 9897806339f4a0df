"""Finds a query's place in the spider's source, and replaces the string there."""

import ast
import difflib
import io
import re
import sysconfig
import tokenize
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import accumulate, islice
from pathlib import Path
from types import CodeType, FrameType

import attrs

from crawlkit.induction.repair.usage import ResultUse, usage_of
from crawlkit.model.errors import CrawlkitError
from crawlkit.outputs.destinations.paths import OutputPath

_PACKAGE = Path(__file__).parents[2]
_LIBRARIES = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")]
# A query may be an argument of the spider's own helper, as in `extract(response, "h1::text")`.
_MOST_CALLERS = 3
# Only these end a line of Python. `str.splitlines` also splits at a form feed, for example.
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_QUOTES = re.compile(r"""([rRuU]?)('''|\"\"\"|'|")""")


@attrs.frozen(order=True)
class SourceSpan:
    """A stretch of a source file's text."""

    start: int
    end: int


class SourceFile:
    """A Python file, as it was when the spider ran."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._bytes = path.read_bytes()
        self._encoding, _ = tokenize.detect_encoding(io.BytesIO(self._bytes).readline)
        self.text = self._bytes.decode(self._encoding)
        self._lines = _LINE.findall(self.text)
        self._line_starts = [0, *accumulate(map(len, self._lines))]
        nodes = list(ast.walk(ast.parse(self.text)))
        self._parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
        self._calls = {
            (node.end_lineno, node.end_col_offset): node
            for node in nodes
            if isinstance(node, ast.Call)
        }
        # The attributes that the file reads as `.attrib["name"]` or `.attrib.get("name")`.
        self.attributes_read = set(
            re.findall(r"""attrib(?:\[|\.get\()\s*["']([\w:-]+)""", self.text)
        )

    def call_at(self, code: CodeType, instruction: int) -> ast.Call | None:
        """The call that a frame is making. No two calls end at the same place."""
        _, end_line, _, end_column = next(islice(code.co_positions(), instruction // 2, None))
        return self._calls.get((end_line, end_column))

    def literal_in(self, call: ast.Call, query: str) -> ast.Constant | None:
        """The call's argument that spells out the query, if exactly one does."""
        arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
        literals = [a for a in arguments if isinstance(a, ast.Constant) and a.value == query]
        if len(literals) != 1 or not self._is_one_token(literals[0]):
            return None
        return literals[0]

    def _is_one_token(self, literal: ast.Constant) -> bool:
        """False for adjacent strings, which may have comments between them, and in an f-string."""
        node: ast.AST = literal
        while node in self._parents:
            node = self._parents[node]
            if isinstance(node, ast.JoinedStr):
                return False
        span = self.span_of(literal)
        spelling = io.StringIO(f"({self.text[span.start : span.end]})")
        kinds = [token.type for token in tokenize.generate_tokens(spelling.readline)]
        return kinds.count(tokenize.STRING) == 1

    def span_of(self, node: ast.expr) -> SourceSpan:
        end_line, end_column = node.end_lineno or node.lineno, node.end_col_offset or 0
        return SourceSpan(
            self._offset(node.lineno, node.col_offset), self._offset(end_line, end_column)
        )

    def _offset(self, line: int, utf8_column: int) -> int:
        before = self._lines[line - 1].encode()[:utf8_column].decode()
        return self._line_starts[line - 1] + len(before)

    def usage_of(self, call: ast.Call) -> ResultUse:
        return usage_of(call, self._parents)

    def edited(self, replacements: Mapping[SourceSpan, str]) -> str:
        """The file's text, with each of those string literals holding its new query."""
        text = self.text
        for span, query in sorted(replacements.items(), reverse=True):
            literal = _spelled_like(text[span.start : span.end], query)
            text = text[: span.start] + literal + text[span.end :]
        return text

    def diff(self, replacements: Mapping[SourceSpan, str], name: str) -> list[str]:
        """The lines of a unified diff."""
        old = [line.rstrip("\r\n") for line in self._lines]
        new = [line.rstrip("\r\n") for line in _LINE.findall(self.edited(replacements))]
        return list(difflib.unified_diff(old, new, name, name, n=1, lineterm=""))

    def write(self, replacements: Mapping[SourceSpan, str]) -> None:
        """Replace the file in one step, keeping its encoding, line endings and permissions."""
        try:
            if self.path.read_bytes() != self._bytes:
                raise CrawlkitError(f"{self.path} was edited meanwhile. Run the command again.")
            content = self.edited(replacements).encode(self._encoding)
            place = OutputPath(str(self.path))
            with place.drafting() as draft:
                draft.write(content)
            place.publish()
        except (OSError, UnicodeEncodeError) as error:
            cause = getattr(error, "strerror", None) or error
            raise CrawlkitError(
                f"Cannot write {self.path}: {cause}. Make the changes in the diff by hand."
            ) from None
        # Python takes its bytecode for current if the size is equal and the time within a second.
        for compiled in self.path.parent.glob(f"__pycache__/{self.path.stem}.*.pyc"):
            with suppress(OSError):
                compiled.unlink()


@attrs.frozen
class CallSite:
    """The place where the spider makes a query."""

    file: SourceFile
    line: int
    span: SourceSpan  # The query's string, or the whole call if the query is not a plain string.
    is_literal: bool
    usage: ResultUse


class SourceIndex:
    """The spider's source files, each read when a query is first made from it."""

    def __init__(self, spider_folder: Path) -> None:
        self._spider_folder = spider_folder.resolve()
        self._files: dict[str, SourceFile | None] = {}
        self._sites: dict[object, CallSite | None] = {}

    def call_site(self, frame: FrameType | None, query: str) -> CallSite | None:
        """The place in the user's code from which a frame was called to make that query."""
        callers = list(islice(self._user_frames(frame), _MOST_CALLERS))
        key = (query, *((caller.f_code, caller.f_lasti) for _, caller in callers))
        if key not in self._sites:
            self._sites[key] = _find_site(callers, query)
        return self._sites[key]

    def _user_frames(self, frame: FrameType | None) -> Iterator[tuple[SourceFile, FrameType]]:
        while frame is not None:
            name = frame.f_code.co_filename
            if name not in self._files:
                self._files[name] = self._load(Path(name).resolve())
            if file := self._files[name]:
                yield file, frame
            frame = frame.f_back

    def _load(self, path: Path) -> SourceFile | None:
        """None for the files of crawlkit and of other libraries, which are never edited."""
        is_library = any(map(path.is_relative_to, [_PACKAGE.resolve(), *_LIBRARIES]))
        is_spiders = path.parent == self._spider_folder and not path.is_relative_to(_PACKAGE)
        if is_library and not is_spiders:
            return None
        try:
            return SourceFile(path)
        except (OSError, SyntaxError, ValueError):  # Generated code has no file.
            return None


def _find_site(callers: list[tuple[SourceFile, FrameType]], query: str) -> CallSite | None:
    calls = [
        (file, call)
        for file, frame in callers
        if (call := file.call_at(frame.f_code, frame.f_lasti)) is not None
    ]
    if not calls:
        return None
    innermost_file, innermost = calls[0]
    usage = innermost_file.usage_of(innermost)
    for file, call in calls:
        if literal := file.literal_in(call, query):
            return CallSite(file, literal.lineno, file.span_of(literal), True, usage)
    line = innermost.func.end_lineno or innermost.lineno
    return CallSite(innermost_file, line, innermost_file.span_of(innermost), False, usage)


def _spelled_like(old_literal: str, query: str) -> str:
    """A literal for the query, with the old literal's prefix and quotes if they can hold it."""
    opening = _QUOTES.match(old_literal)
    prefix, quote = opening.groups() if opening else ("", '"')
    if quote[0] == "'" and '"' not in query:
        query = query.replace("'", '"')  # CSS and XPath take either kind of quote.
    if quote[0] in query or "\\" in query or "\n" in query:
        return repr(query)
    return f"{prefix}{quote}{query}{quote}"
