"""What an errback is given."""

import attrs

from crawlkit.spider.request import Request
from crawlkit.spider.response import Response


@attrs.frozen(kw_only=True)
class RequestFailure:
    """A request that will never reach its callback: it met a 404, or has failed for good."""

    request: Request
    status: int | None  # Of the last answer, or None if there was none.
    error: BaseException  # A FetchError, unless a plugin's step raised something else.
    response: Response | None
