"""Certificates that name their issuers' URLs, which trustme cannot make."""

import ipaddress
import ssl
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


class Certificate:
    """An authority's certificate, or with `is_site` one for 127.0.0.1 and localhost."""

    def __init__(
        self,
        name,
        issuer=None,
        issuer_url=None,
        *,
        is_site=False,
        issuer_name=None,
        key=None,
        age=0,
    ):
        self.name, self.key = name, key or ec.generate_private_key(ec.SECP256R1())
        issuer, now = issuer or self, datetime.now(UTC) - timedelta(days=age)
        builder = x509.CertificateBuilder(
            issuer_name=x509.Name.from_rfc4514_string(f"CN={issuer_name or issuer.name}"),
            subject_name=x509.Name.from_rfc4514_string(f"CN={name}"),
            public_key=self.key.public_key(),
            serial_number=x509.random_serial_number(),
        )
        builder = builder.not_valid_before(now - timedelta(1)).not_valid_after(now + timedelta(1))
        builder = builder.add_extension(x509.BasicConstraints(not is_site, None), critical=True)
        if is_site:
            names = [x509.IPAddress(ipaddress.ip_address("127.0.0.1")), x509.DNSName("localhost")]
            builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
        if issuer_url:
            method = x509.AuthorityInformationAccessOID.CA_ISSUERS
            access = [
                x509.AccessDescription(method, x509.UniformResourceIdentifier(url))
                for url in issuer_url.split()
            ]
            builder = builder.add_extension(x509.AuthorityInformationAccess(access), False)
        self.x509 = builder.sign(issuer.key, hashes.SHA256())
        self.der = self.x509.public_bytes(serialization.Encoding.DER)
        self.pem = self.x509.public_bytes(serialization.Encoding.PEM)

    def saved(self, folder):
        path = folder / f"{self.name}.pem"
        path.write_bytes(self.pem)
        return str(path)

    def server_context(self, folder):
        """A context that sends this certificate alone."""
        key = self.key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        (folder / "site.pem").write_bytes(self.pem + key)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(folder / "site.pem")
        return context
