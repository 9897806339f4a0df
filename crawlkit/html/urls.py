"""Resolves a document's links to text, for its base URL and for items."""

from crawlkit.web.urls import join_url, parse_url, without_credentials


def base_url(page_url: str, base_href: str | None, encoding: str) -> str:
    """Returns the URL that a page's links are relative to."""
    base = None if base_href is None else parse_url(base_href, page_url, encoding)
    return page_url if base is None else base.text


def absolute_url(base: str, link: str, encoding: str) -> str:
    """Resolves a link for use in an item, so without a password. A bad link stays as it was."""
    try:
        return without_credentials(join_url(base, link, encoding))
    except ValueError:
        return link


def join_or_keep(base: str, link: str) -> str:
    """Resolves a link against an `xml:base`. If that makes no URL, the link stays as it was."""
    try:
        return join_url(base, link)
    except ValueError:
        return link
