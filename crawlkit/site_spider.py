"""The spider behind `crawlkit run URL`. It uses only the public API, so it can be copied."""

import re
from collections.abc import AsyncIterator
from typing import Any

from crawlkit import Drop, Request, Response, Spider


class SiteSpider(Spider):
    """Gives the URL, title and Markdown of each page in the folder of its start URL."""

    name = "site"
    item_key = "url"

    async def parse(self, response: Response) -> AsyncIterator[dict[str, Any] | Request]:
        # The folder is known only after the start URL's redirects. In `meta` it survives a restart.
        if "folder" not in response.meta:
            response.meta["folder"] = _folder_of(response)
        folder = response.meta["folder"]
        inside = "^" + re.escape(folder.rstrip("/")) + "(?:[/?]|$)"
        if not re.match(inside, response.url):
            raise Drop("redirected out of the folder")

        types = response.headers.get_list("content-type") or ["text/html"]
        media_type = types[-1].lower()
        file_name = response.url.rstrip("/").rpartition("/")[2]
        if "html" in media_type:
            title = response.css("title:not(svg *)").get_text()
            title = title or response.xpath("(//h1)[1]").get_text() or file_name
            markdown = response.main_content().markdown()
            yield {"url": response.url, "title": title, "markdown": markdown}
            for request in response.follow_all(allow=inside):
                yield request
        elif media_type.startswith(("text/plain", "text/markdown")):
            yield {"url": response.url, "title": file_name, "markdown": response.text}
        else:
            raise Drop("not a web page")


def _folder_of(response: Response) -> str:
    """Returns the start page's URL up to its last slash."""
    address = response.url.partition("#")[0].partition("?")[0]
    # Some sites redirect /guide/ to /guide. It is still a folder if it links to pages inside it.
    if not address.endswith("/") and response.follow_all(allow=f"^{re.escape(address)}/"):
        return address + "/"
    return address[: address.rfind("/") + 1]
