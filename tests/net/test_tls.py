"""Certificates that browsers accept and OpenSSL alone does not, and HTTP/2's fallback."""

import h2.config
import h2.connection
import h2.errors
import h2.events
import pytest
from cryptography.hazmat.primitives.serialization import Encoding, pkcs7

from crawlkit.model.errors import FetchError
from crawlkit.net import connect
from tests.net.origin import Origin, answer, call, opened
from tests.net.pki import Certificate
from tests.support.servers import Server, require


@pytest.fixture
def half_chain(origin, tmp_path):
    """A site that sends its own certificate alone. `origin` is to serve the two above it."""
    root = Certificate("root")
    upper = Certificate("upper", root, origin.url + "/root")
    lower = Certificate("lower", upper, origin.url + "/upper")
    leaf = Certificate("leaf", lower, origin.url + "/lower", is_site=True)
    with Origin(leaf.server_context(tmp_path)) as site:
        site.chain = {"/root": root, "/upper": upper, "/lower": lower}
        site.ca_file = root.saved(tmp_path)
        site.respond = lambda hit: [answer()]
        origin.respond = lambda hit: answer(site.chain[hit.target].der)
        yield site


async def refusal(url, **settings):
    async with opened(**settings) as session:
        with pytest.raises(FetchError) as caught:
            await session.exchange(call(url))
    return caught.value


FORMATS = {
    "der": lambda certificate: certificate.der,
    "pem": lambda certificate: certificate.pem,
    "pkcs7": lambda certificate: pkcs7.serialize_certificates([certificate.x509], Encoding.DER),
}


@pytest.mark.parametrize("form", FORMATS)
async def test_missing_intermediates_are_fetched_once(half_chain, origin, form):
    origin.respond = lambda hit: answer(FORMATS[form](half_chain.chain[hit.target]))
    async with opened(ca_file=half_chain.ca_file) as session:
        for _ in range(2):
            assert (await session.exchange(call(half_chain.url))).body == b"ok"
    assert [hit.target for hit in origin.hits] == ["/lower", "/upper"]


async def test_every_url_is_tried_past_a_failure_and_an_untrusted_root(origin, tmp_path):
    root = Certificate("root")
    issuer = Certificate("issuer", root)
    cross_signed = Certificate("issuer", Certificate("untrusted"), key=issuer.key)
    answers = {
        "/down": answer(status=503),
        "/junk": answer(b"<html>"),
        "/cross": answer(cross_signed.der),
        "/good": answer(issuer.der),
    }
    origin.respond = lambda hit: answers[hit.target]
    leaf = Certificate("leaf", issuer, " ".join(origin.url + p for p in answers), is_site=True)
    with Origin(leaf.server_context(tmp_path)) as site:
        async with opened(ca_file=root.saved(tmp_path)) as session:
            assert (await session.exchange(call(site.url))).body == b"ok"


async def test_a_bundle_is_a_set_in_no_order(origin, tmp_path):
    root = Certificate("root")
    top = Certificate("top", root)
    upper = Certificate("upper", top, origin.url + "/top")
    lower = Certificate("lower", upper)
    others = [Certificate(f"other {n}", root) for n in range(10)]
    bundle = [each.x509 for each in (*others[:9], upper, lower, others[9])]
    files = {"/bundle": pkcs7.serialize_certificates(bundle, Encoding.DER), "/top": top.der}
    origin.respond = lambda hit: answer(files[hit.target])
    leaf = Certificate("leaf", lower, origin.url + "/bundle", is_site=True)
    with Origin(leaf.server_context(tmp_path)) as site:
        async with opened(ca_file=root.saved(tmp_path)) as session:
            assert (await session.exchange(call(site.url))).body == b"ok"


async def test_an_expired_intermediate_does_not_hide_its_renewal(origin, tmp_path):
    root = Certificate("root")
    upper = Certificate("upper", root)
    renewed = Certificate("lower", upper, origin.url + "/upper")
    expired = Certificate("lower", upper, origin.url + "/upper", key=renewed.key, age=5)
    files = {"/old": expired.der, "/new": renewed.der, "/upper": upper.der}
    origin.respond = lambda hit: answer(files[hit.target])
    leaf = Certificate("leaf", renewed, f"{origin.url}/old {origin.url}/new", is_site=True)
    with Origin(leaf.server_context(tmp_path)) as site:
        async with opened(ca_file=root.saved(tmp_path)) as session:
            assert (await session.exchange(call(site.url))).body == b"ok"


async def test_a_fetched_root_is_not_trusted(half_chain, origin):
    origin.respond = lambda hit: answer(b"".join(c.pem for c in half_chain.chain.values()))
    error = await refusal(half_chain.url)
    assert "was refused" in str(error) and not error.retryable and not half_chain.hits


async def test_a_root_disguised_as_an_intermediate_is_not_trusted(origin, tmp_path):
    """OpenSSL compares names in any letter case, so to it this certificate is self-signed."""
    root = Certificate("forged", issuer_name="FORGED")
    leaf = Certificate("leaf", root, origin.url, is_site=True)
    origin.respond = lambda hit: answer(root.der)
    with Origin(leaf.server_context(tmp_path)) as site:
        assert "no trusted authority" in str(await refusal(site.url))
        assert not site.hits


@pytest.mark.parametrize(
    ("sent", "cause", "retryable"),
    [
        (answer(status=503), "HTTP 503", True),
        (answer(status=404), "HTTP 404", False),
        (answer(bytes(300_000)), "over 256 KiB", False),
        (answer(b"", b"Location: /lower", status=302), "too many redirects", False),
        (answer(b"<html>"), "unable to get local issuer", False),
    ],
    ids=["down", "missing", "huge", "loop", "junk"],
)
async def test_an_issuer_that_cannot_be_had(half_chain, origin, sent, cause, retryable):
    origin.respond = lambda hit: sent
    error = await refusal(half_chain.url, ca_file=half_chain.ca_file)
    assert cause in str(error) and error.retryable == retryable


async def test_a_public_site_cannot_name_a_private_issuer(half_chain, origin, monkeypatch):
    monkeypatch.setattr(connect, "is_public", lambda address: True)
    assert "private address" in str(await refusal(half_chain.url, ca_file=half_chain.ca_file))
    assert not origin.connections


async def test_the_issuer_is_fetched_through_the_requests_proxy(half_chain, origin, tmp_path):
    def command(port):
        (tmp_path / "conf").write_text(f"Listen 127.0.0.1\nPort {port}\n")
        return [require("tinyproxy", "apt-get install tinyproxy"), "-d", "-c", tmp_path / "conf"]

    with Server(command) as proxy:
        async with opened(ca_file=half_chain.ca_file) as session:
            await session.exchange(call(half_chain.url, proxy=f"http://127.0.0.1:{proxy.port}"))
    assert ["tinyproxy" in hit.headers["via"] for hit in origin.hits] == [True, True]


async def test_ca_file_may_hold_an_intermediate(half_chain, origin, tmp_path):
    async with opened(ca_file=half_chain.chain["/lower"].saved(tmp_path)) as session:
        assert (await session.exchange(call(half_chain.url))).body == b"ok"
    assert not origin.hits


@pytest.mark.parametrize(
    ("host", "covered"),
    [
        ("my_blog.blogs.localhost", True),
        ("a.my_blog.blogs.localhost", False),
        ("my_blog.other.localhost", False),
        ("my_blog.localhost", False),
    ],
)
async def test_a_wildcard_covers_an_underscore(server_tls, ca_file, host, covered):
    with Origin(server_tls("*.blogs.localhost", "*.localhost")) as site:
        url = f"https://{host}:{site.port}/"
        if covered:
            async with opened(ca_file=ca_file) as session:
                assert (await session.exchange(call(url))).body == b"ok"
            assert "was refused" in str(await refusal(url))
        else:
            assert "not valid for" in str(await refusal(url, ca_file=ca_file))
            assert not site.hits


class RefusesHttp2(Origin):
    refusals = 0

    def _converse(self, connection, reader):
        if connection.selected_alpn_protocol() != "h2":
            super()._converse(connection, reader)
            return
        server = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        server.initiate_connection()
        while data := connection.recv(65536):
            for event in server.receive_data(data):
                if isinstance(event, h2.events.RequestReceived):
                    self.refusals += 1
                    self.refuse(server, event.stream_id, h2.errors.ErrorCodes.HTTP_1_1_REQUIRED)
            connection.sendall(server.data_to_send())


@pytest.mark.parametrize("frame", ["RST_STREAM", "GOAWAY"])
async def test_http2_falls_back_when_the_server_requires_it(server_tls, ca_file, frame):
    context = server_tls()
    context.set_alpn_protocols(["h2", "http/1.1"])
    with RefusesHttp2(context) as site:
        site.respond = lambda hit: [answer(hit.body)]
        site.refuse = lambda server, stream, code: (
            server.close_connection(code)
            if frame == "GOAWAY"
            else server.reset_stream(stream, code)
        )
        async with opened(ca_file=ca_file, http2=True) as session:
            for _ in range(2):
                reply = await session.exchange(call(site.url, "POST", b"once"))
                assert (reply.body, reply.http_version) == (b"once", "HTTP/1.1")
    assert (site.refusals, len(site.hits)) == (1, 2)
