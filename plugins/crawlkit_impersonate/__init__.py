"""HTTP with a browser's TLS handshake and headers. See docs/browser.md."""

from crawlkit.extend import require
from crawlkit.extend.sessions import HttpSession, Settings, Transport

__all__ = ["ImpersonatingSession"]


class ImpersonatingSession(HttpSession):
    """`browser` is one of curl_cffi's targets: "chrome", "firefox", "safari", "chrome131".

    It has the cookies of the session `cookies_of`, or with None its own.
    """

    def __init__(self, browser: str = "chrome", *, cookies_of: str | None = "") -> None:
        require("curl_cffi", extra="impersonate", purpose="ImpersonatingSession")
        from crawlkit_impersonate.options import target_for

        super().__init__()
        self.shares_cookies_with = cookies_of
        self._target = target_for(browser)

    def create_transport(self, settings: Settings) -> Transport:
        from crawlkit_impersonate.transport import CurlTransport

        return CurlTransport(self._target, settings)
