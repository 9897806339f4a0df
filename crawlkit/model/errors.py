"""The errors that crawlkit raises on purpose."""


class CrawlkitError(Exception):
    """A fault that the user can fix. Its message names the cause and the next step."""


class UsageError(CrawlkitError):
    """A wrong option or setting."""


class SpiderError(CrawlkitError):
    """The user's own code raised. `__cause__` holds what it raised."""


class StorageError(CrawlkitError):
    """The job or an output cannot be opened or written."""


class FetchError(CrawlkitError):
    """A request got no usable answer."""

    def __init__(self, cause: str, *, retryable: bool = True, status: int = 0) -> None:
        super().__init__(cause)
        self.retryable = retryable
        self.status = status


class ProxyError(FetchError):
    """The proxy is at fault, not the site."""


class FetchFailed(FetchError):
    """`self.fetch` ran out of retries, which may mean that the host is down."""


class HostDown(FetchFailed):
    """`self.fetch` can wait no longer for a host, so the run must pause."""


class Drop(Exception):
    """Raised by a hook or plugin step to discard a request, a response or an item.

    A callback may yield one instead. That discards its page's items and keeps its links, or with
    `url`, records why that link is not followed.
    """

    def __init__(self, reason: str = "dropped", detail: str = "", *, url: str = "") -> None:
        super().__init__(f"{reason}: {detail}" if detail else reason)
        self.url = url
        # Both go into the log, which cannot hold a lone surrogate.
        self.reason = str(reason).encode(errors="backslashreplace").decode()
        self.detail = str(detail or "").encode(errors="backslashreplace").decode()


class ItemDrop(Drop):
    """Yielded by an adapter in place of one item that its framework's own steps have dropped."""
