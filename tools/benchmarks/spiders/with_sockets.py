"""The ceiling for many hosts: a connection to each, and no parser but regular expressions."""

import asyncio
import json
import re
from pathlib import Path
from urllib.parse import urlsplit

WORK = json.loads(Path("workload.json").read_text())


async def crawl(start, items):
    reader, writer = await asyncio.open_connection(start.hostname, start.port)
    paths = [start.path]
    for path in paths:
        writer.write(f"GET {path} HTTP/1.1\r\nHost: {start.netloc}\r\n\r\n".encode())
        page = (await reader.readuntil(b"</html>")).decode()
        paths += [link for link in re.findall('href="(.*?)"', page) if link not in paths]
        item = {"url": f"http://{start.netloc}{path}", "title": re.findall("<h1>(.*?)<", page)[0]}
        print(json.dumps(item), file=items)
    writer.close()


async def main():
    with open("items.jsonl", "w") as items:
        await asyncio.gather(*(crawl(urlsplit(url), items) for url in WORK["start_urls"]))


asyncio.run(main())
