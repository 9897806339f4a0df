"""`.jsonl`, with one JSON object a line, and `.json`, with one array."""

import msgspec

from crawlkit.outputs.formats.base import AppendableFormat, Layout
from crawlkit.outputs.values import Item, to_json, to_json_lines


class JsonLinesFormat(AppendableFormat):
    """JSON lines."""

    def encode(self, items: list[Item], layout: Layout, *, first: bool) -> bytes:
        return to_json_lines(items)


class JsonFormat(AppendableFormat):
    """A JSON array. Each append writes over its closing bracket, and adds another."""

    opening = b"["
    ending = b"\n]\n"

    def __init__(self, *, indent: bool | int = False) -> None:
        self._indent = 2 if indent is True else int(indent or 0)

    def encode(self, items: list[Item], layout: Layout, *, first: bool) -> bytes:
        if self._indent:
            array = msgspec.json.format(to_json(items), indent=self._indent)
            body = array.removeprefix(b"[\n").removesuffix(b"\n]")
        else:
            body = to_json_lines(items).removesuffix(b"\n").replace(b"\n", b",\n")
        separator = b"\n" if first else b",\n"
        return separator + body
