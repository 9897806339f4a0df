"""TLS for sites that the crawl can verify and Chromium cannot.

Chromium has no safe option for `ca_file`, and its own downloads of missing intermediates have no
way out. For such a site the relay makes the verified connection, and shows Chromium a certificate
of its own, whose key exists only for this crawl. All other TLS passes through untouched.
"""

import ssl
import tempfile
from base64 import b64encode
from datetime import UTC, datetime, timedelta
from functools import partial
from hashlib import sha256

import trio
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)

from crawlkit import FetchError
from crawlkit.extend.sessions import (
    BoundedCache,
    Connector,
    Route,
    Settings,
    TlsClient,
    UnknownIssuer,
    ca_file_context,
)

_REMEMBERED_HOSTS = 4096


class TlsTerminator:
    """Decides for which hosts the relay ends Chromium's TLS, and plays the server to it."""

    def __init__(self, connector: Connector, settings: Settings) -> None:
        self._connector = connector
        self._ca_file_only = None
        if settings.ca_file:
            self._ca_file_only = TlsClient(partial(ca_file_context, settings.ca_file))
        self._applies: BoundedCache[str, bool] = BoundedCache(_REMEMBERED_HOSTS)
        key = ec.generate_private_key(ec.SECP256R1())
        self._context = _server_context(key)
        public_key = key.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        key_hash = b64encode(sha256(public_key).digest()).decode()
        # Chromium accepts any chain that holds this key, which no site ever sees.
        self.chromium_argument = f"--ignore-certificate-errors-spki-list={key_hash}"

    def take_over(self, host: str) -> None:
        """From now on, verify this `Url.host` here, since Chromium does not know its issuer."""
        self._applies.put(host, True)

    async def applies_to(self, host: str, route: Route, may_be_private: bool) -> bool:
        """Whether the host was taken over, or has its certificate from `ca_file`."""
        applies = self._applies.get(host)
        if applies is not None or self._ca_file_only is None:
            return bool(applies)
        opened = await self._connector.connect_without_tls(route, may_be_private)
        try:
            await self._ca_file_only.handshake(opened.stream, route.hostname)
            applies = True
        except (UnknownIssuer, FetchError):
            applies = False
        except OSError:  # Such as a WebSocket with no TLS, which is tunnelled too.
            return False
        finally:
            opened.stream.close()
        self._applies.put(host, applies)
        return applies

    def accept(self, client: trio.SocketStream) -> trio.abc.Stream:
        """The plain text side of Chromium's TLS connection."""
        return trio.SSLStream(client, self._context, server_side=True, https_compatible=True)


def _server_context(key: ec.EllipticCurvePrivateKey) -> ssl.SSLContext:
    """A context with a self-signed certificate. Chromium checks neither its name nor its dates."""
    name, now = x509.Name.from_rfc4514_string("CN=crawlkit relay"), datetime.now(UTC)
    certificate = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now,
        not_valid_after=now + timedelta(days=90),
    ).sign(key, hashes.SHA256())
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile() as file:  # `ssl` loads keys only from files.
        file.write(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        file.write(certificate.public_bytes(Encoding.PEM))
        file.flush()
        context.load_cert_chain(file.name)
    return context
