"""A Response made from a body, with no crawl."""

from crawlkit import Request, Response

HERE = "http://site.test/a/b?q=1"


def page(body, kind="text/html", url=HERE, encoding=None, **request):
    body = body.encode() if isinstance(body, str) else body
    headers = [(b"content-type", kind.encode())] if kind else []
    return Response(Request(url, **request), url, 200, headers, body, encoding)
