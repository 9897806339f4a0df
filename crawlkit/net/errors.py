"""The errors of the network layer, and their wording."""

import errno
import ssl

from crawlkit.model.errors import FetchError


class NetworkDown(FetchError):
    """This machine's own network or DNS is down, so the failure says nothing about the host."""


class BodyCutOff(FetchError):
    """The body ended before its stated length, its last chunk or the end of its compression."""


def too_large(limit: float) -> FetchError:
    """The error for a body that exceeds `max_body_size`."""
    return FetchError(
        f"the body is larger than `max_body_size` ({limit:,.0f} bytes)", retryable=False
    )


def certificate_refused(hostname: str, cause: str) -> FetchError:
    """The error for a certificate that failed verification."""
    return FetchError(
        f"the TLS certificate of {hostname} was refused: {cause}"
        " (to trust a private authority, set `ca_file`)",
        retryable=False,
    )


def describe(error: Exception) -> str:
    """The cause of a network error, in plain words."""
    if isinstance(error, ssl.SSLError):
        return "TLS failed: " + (error.reason or str(error)).replace("_", " ").lower()
    if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
        return "too many open files: lower `concurrent_requests`, or raise `ulimit -n`"
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    # The system's messages begin with a capital. An acronym, as in "HTTP 503", keeps its own.
    return text if text[:2].isupper() else text[0].lower() + text[1:]
