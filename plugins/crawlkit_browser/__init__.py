"""Pages as Chromium renders them. See docs/browser.md."""

from crawlkit_browser.session import BrowserSession

__all__ = ["BrowserSession"]
