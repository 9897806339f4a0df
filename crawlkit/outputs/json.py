"""`.json`: one array. Each append writes over its closing bracket, and adds another."""

import msgspec

from crawlkit.outputs.appending import AppendingOutput
from crawlkit.outputs.cells import Item, to_json
from crawlkit.outputs.marks import Layout


class JsonOutput(AppendingOutput):
    opening = b"["
    ending = b"\n]\n"

    def __init__(self, target: str, *, overwrite: bool = False, indent: bool | int = False) -> None:
        super().__init__(target, overwrite=overwrite)
        self._indent = 2 if indent is True else int(indent or 0)

    def encode(self, items: list[Item], layout: Layout, *, first: bool) -> bytes:
        if self._indent:
            array = msgspec.json.format(to_json(items), indent=self._indent)
            body = array.removeprefix(b"[\n").removesuffix(b"\n]")
        else:
            body = b",\n".join(map(to_json, items))
        return (b"\n" if first else b",\n") + body
