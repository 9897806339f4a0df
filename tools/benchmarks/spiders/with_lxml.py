"""The floor: the shop's files are parsed and searched, with no network and no frontier."""

import json
from pathlib import Path

from lxml import etree

WORK = json.loads(Path("workload.json").read_text())
FOLDER = WORK["start_urls"][0].rpartition("/")[0]
TITLE, PRICE, LINKS = (
    etree.XPath(path, smart_strings=False)
    for path in ("//h1/text()", "//p[@class='price']/text()", "//a/@href")
)

parser = etree.HTMLParser(encoding="utf-8")
with open("items.jsonl", "w") as items:
    for file in Path(WORK["files"], "books").iterdir():
        page = etree.fromstring(file.read_bytes(), parser)
        LINKS(page)
        item = {"url": f"{FOLDER}/{file.name}", "title": TITLE(page)[0], "price": PRICE(page)[0]}
        print(json.dumps(item), file=items)
