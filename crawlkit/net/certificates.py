"""Reading X.509 certificates, to find the intermediate ones that a site did not send."""

from contextlib import suppress

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, pkcs7
from cryptography.x509.oid import AuthorityInformationAccessOID

_UNREADABLE = (
    ValueError,
    x509.ExtensionNotFound,
    x509.DuplicateExtension,
    x509.InvalidVersion,
    x509.UnsupportedGeneralNameType,
)


def issuer_urls(certificate: bytes) -> list[str]:
    """The URLs at which a DER certificate says that its issuer's certificate can be had."""
    try:
        extensions = x509.load_der_x509_certificate(certificate).extensions
        access = extensions.get_extension_for_class(x509.AuthorityInformationAccess).value
    except _UNREADABLE:
        return []
    return [
        entry.access_location.value
        for entry in access
        if entry.access_method == AuthorityInformationAccessOID.CA_ISSUERS
        and isinstance(entry.access_location, x509.UniformResourceIdentifier)
    ]


def is_issuer(candidate: bytes, certificate: bytes) -> bool:
    """Whether a certificate names this one as its issuer. The handshake checks the signature."""
    try:
        subject = x509.load_der_x509_certificate(candidate).subject
        issuer = x509.load_der_x509_certificate(certificate).issuer
    except _UNREADABLE:
        return False
    return subject.rfc4514_string().casefold() == issuer.rfc4514_string().casefold()


def intermediates_in(download: bytes) -> list[bytes]:
    """The certificates in a downloaded file, in DER form, except for roots and in no order.

    RFC 5280 asks for DER or PKCS #7, and some authorities serve PEM all the same.
    """
    readers = (
        lambda data: [x509.load_der_x509_certificate(data)],
        x509.load_pem_x509_certificates,
        pkcs7.load_der_pkcs7_certificates,
        pkcs7.load_pem_pkcs7_certificates,
    )
    for read in readers:
        with suppress(Exception):  # The library has many errors for what it cannot read.
            return [
                certificate.public_bytes(Encoding.DER)
                for certificate in read(download)
                if certificate.subject != certificate.issuer
            ]
    return []
