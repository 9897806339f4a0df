"""`.jsonl`: one JSON object a line."""

from crawlkit.outputs.appending import AppendingOutput
from crawlkit.outputs.cells import Item, to_json
from crawlkit.outputs.marks import Layout


class JsonLinesOutput(AppendingOutput):
    def encode(self, items: list[Item], layout: Layout, *, first: bool) -> bytes:
        return b"\n".join(map(to_json, items)) + b"\n"
