"""`.jsonl`: one JSON object a line."""

from crawlkit.outputs.formats.base import AppendableFormat, Layout
from crawlkit.outputs.values import Item, to_json_lines


class JsonLinesFormat(AppendableFormat):
    """JSON lines."""

    def encode(self, items: list[Item], layout: Layout, *, first: bool) -> bytes:
        return to_json_lines(items)
