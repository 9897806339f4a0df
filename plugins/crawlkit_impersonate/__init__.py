"""HTTP with a browser's TLS handshake and headers. See docs/browser.md."""

from crawlkit_impersonate.session import ImpersonatingSession

__all__ = ["ImpersonatingSession"]
