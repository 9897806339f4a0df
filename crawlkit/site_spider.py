"""The spider behind `crawlkit run URL`. It uses only the public API, so it can be copied."""

from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import unquote, urlsplit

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
        if not _is_inside(response.url, folder):
            raise Drop("redirected out of the folder")

        types = response.headers.get_list("content-type") or ["text/html"]
        media_type = types[-1].lower()
        file_name = unquote(response.url.rstrip("/").rpartition("/")[2])
        if "html" in media_type:
            title = response.css("title:not(svg *)").get_text()
            title = title or response.xpath("(//h1)[1]").get_text() or file_name
            markdown = response.main_content().markdown()
            yield {"url": response.url, "title": title, "markdown": markdown}
            for request in response.follow_all():
                if _is_inside(request.url, folder):
                    yield request
        elif media_type.startswith(("text/plain", "text/markdown")):
            yield {"url": response.url, "title": file_name, "markdown": response.text}
        else:
            raise Drop("not a web page")


def _is_inside(url: str, folder: str) -> bool:
    """Returns whether a URL is the folder or lies in it."""
    return f"{_address(url)}/".startswith(folder)


def _address(url: str) -> str:
    """Returns a URL without its credentials, query and fragment."""
    # The path is decoded, since one site may spell it both /~jo/ and /%7Ejo/.
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{unquote(parts.path)}"


def _folder_of(response: Response) -> str:
    """Returns the start page's URL up to its last slash."""
    address = _address(response.url)
    # Some sites redirect /guide/ to /guide. It is still a folder if it links to pages inside it.
    links = (_address(link.url) for link in response.follow_all())
    if not address.endswith("/") and any(link.startswith(f"{address}/") for link in links):
        return f"{address}/"
    return address[: address.rfind("/") + 1]
