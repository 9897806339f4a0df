"""TLS contexts that accept what browsers accept, and the client's handshake."""

import os
import ssl
from collections.abc import Callable, Sequence
from typing import Any

from crawlkit.model.errors import FetchError, UsageError
from crawlkit.net.errors import certificate_refused, describe
from crawlkit.net.streams import Stream, TlsStream
from crawlkit.web.cache import BoundedCache

# Certificates in DER form, which a site should have sent with its own.
Intermediates = tuple[bytes, ...]

# Python's own list lacks the last two, which browsers still offer and old sites need.
_CIPHERS = "ECDHE+AESGCM:ECDHE+CHACHA20:DHE+AESGCM:ECDHE+AES:kRSA+AES:!AESCCM"
# Allows servers without secure renegotiation, as browsers do. `ssl` names it from Python 3.12.
_OP_LEGACY_SERVER_CONNECT = 0x4
# OpenSSL's codes for a chain that stops short of any trusted certificate.
_ISSUER_NOT_FOUND = (2, 20, 21)
_CACHED_CONTEXTS = 32


class UnknownIssuer(Exception):
    """The site's chain leads to no trusted authority. It may lack an intermediate certificate."""


def tls_context(ca_file: str | None) -> ssl.SSLContext:
    """A new context that trusts the system's authorities and those in `ca_file`."""
    context = ca_file_context(ca_file)
    context.load_default_certs()  # Reads SSL_CERT_FILE and SSL_CERT_DIR.
    if not ssl.get_default_verify_paths().cafile:  # As with python.org's builds for macOS.
        import certifi

        context.load_verify_locations(certifi.where())
    return context


def ca_file_context(ca_file: str | None) -> ssl.SSLContext:
    """A new context that trusts `ca_file` alone. Raises UsageError if that cannot be read."""
    # Not `create_default_context`, which from Python 3.13 refuses certificates that browsers take.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.options |= _OP_LEGACY_SERVER_CONNECT
    context.set_ciphers(_CIPHERS)
    # `ca_file` may hold an intermediate authority, or the site's own certificate.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if ca_file:
        try:
            context.load_verify_locations(os.path.expanduser(ca_file))
        except OSError as error:
            is_readable = isinstance(error, ssl.SSLError)
            cause = "it holds no certificate" if is_readable else describe(error)
            raise UsageError(
                f"Cannot use {ca_file} as `ca_file`: {cause}. Name a file of PEM certificates."
            ) from None
    return context


class TlsClient:
    """Makes verified handshakes, with contexts from `make_context`."""

    def __init__(self, make_context: Callable[[], ssl.SSLContext]) -> None:
        self._make_context = make_context
        # A context takes 30 ms to make, so each waits for its first use and is then kept.
        self._contexts: BoundedCache[tuple[Intermediates, bool], ssl.SSLContext] = BoundedCache(
            _CACHED_CONTEXTS
        )

    async def handshake(
        self,
        stream: Stream,
        hostname: str,
        *,
        protocols: Sequence[str] = ("http/1.1",),
        intermediates: Intermediates = (),
    ) -> TlsStream:
        """Raises UnknownIssuer, FetchError or OSError. The caller then closes the stream."""
        name = hostname.strip("[]").rstrip(".")
        # OpenSSL lets no wildcard cover an underscore, as in my_blog.example.com. Browsers do.
        openssl_checks_name = "_" not in name
        context = self._context(intermediates, openssl_checks_name)
        context.set_alpn_protocols(protocols)  # Each connection copies them as it is made.
        try:
            secured = TlsStream(stream, context, name)
            await secured.handshake()
        except ssl.SSLCertVerificationError as error:
            cause = error.verify_message.rstrip(".")
            if error.verify_code in _ISSUER_NOT_FOUND:
                raise UnknownIssuer(cause) from None
            raise certificate_refused(hostname, cause) from None
        except ValueError:
            raise FetchError(f"no such host: {hostname}", retryable=False) from None
        if not openssl_checks_name and not _covers(secured.tls.getpeercert() or {}, name):
            raise certificate_refused(hostname, f"it is not valid for {name}")
        # OpenSSL trusts any self-signed certificate in a context, and these came from the site.
        if intermediates and secured.verified_chain()[-1] in intermediates:
            raise certificate_refused(hostname, "it leads to no trusted authority")
        return secured

    def _context(self, intermediates: Intermediates, check_hostname: bool) -> ssl.SSLContext:
        """Fetched intermediates get a context of their own, so they affect no other site."""
        key = (intermediates, check_hostname)
        context = self._contexts.get(key)
        if context is None:
            context = self._make_context()
            context.check_hostname = check_hostname
            if intermediates:
                # A chain must go on past them, to a root.
                context.verify_flags &= ~ssl.VERIFY_X509_PARTIAL_CHAIN
                context.load_verify_locations(cadata=b"".join(intermediates))
            self._contexts.put(key, context)
        return context


async def unverified_certificate(stream: Stream, hostname: str) -> bytes:
    """The server's own certificate in DER form. Nothing may be sent on the stream afterwards."""
    context = ca_file_context(None)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    unverified = TlsStream(stream, context, hostname.rstrip("."))
    await unverified.handshake()
    return unverified.tls.getpeercert(binary_form=True) or b""


def _covers(certificate: dict[str, Any], hostname: str) -> bool:
    """Whether a certificate names the host, itself or by a wildcard for its first label."""
    names = [value for kind, value in certificate.get("subjectAltName", ()) if kind == "DNS"]
    if not names:  # OpenSSL too falls back on the common name, which private authorities rely on.
        subject = (field for part in certificate.get("subject", ()) for field in part)
        names = [value for kind, value in subject if kind == "commonName"]
    accepted = {hostname}
    parent = hostname.partition(".")[2]
    if "." in parent:  # No wildcard covers a whole top-level domain.
        accepted.add(f"*.{parent}")
    return any(name.lower() in accepted for name in names)
