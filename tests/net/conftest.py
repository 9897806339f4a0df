import socket
import ssl

import pytest
import trio
import trustme

from tests.net.origin import Origin


@pytest.fixture
def origin():
    with Origin() as server:
        yield server


@pytest.fixture(scope="session")
def authority():
    return trustme.CA()


@pytest.fixture(scope="session")
def ca_file(authority, tmp_path_factory):
    path = tmp_path_factory.mktemp("tls") / "ca.pem"
    authority.cert_pem.write_to_path(path)
    return str(path)


@pytest.fixture
def server_tls(authority):
    def make(*names, **options):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert(*names or ("127.0.0.1", "localhost"), **options).configure_cert(
            context
        )
        return context

    return make


@pytest.fixture
def secure_origin(server_tls):
    with Origin(server_tls()) as server:
        yield server


class Names(trio.abc.HostnameResolver):
    def __init__(self):
        self.addresses = {}
        self.asked = []

    async def getaddrinfo(self, host, port, family=0, type=0, proto=0, flags=0):
        self.asked.append(host.decode())
        if host.decode() not in self.addresses:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [(0, 0, 0, "", (address, port)) for address in self.addresses[host.decode()]]

    async def getnameinfo(self, sockaddr, flags):
        raise NotImplementedError


@pytest.fixture
async def names():
    resolver = Names()
    trio.socket.set_custom_hostname_resolver(resolver)
    return resolver
