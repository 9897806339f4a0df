"""nginx on loopback."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import trustme

from tools.benchmarks.harness import Process, require, scratch

NGINX = """
daemon off;
master_process off;
pid nginx.pid;
events {{ worker_connections 1024; }}
http {{
    types {{ text/html html; text/plain txt; application/json json; text/xml xml; }}
    charset utf-8;
    access_log {log};
    sendfile on;
    tcp_nopush on;
    keepalive_requests 1000000;
    client_body_temp_path tmp;
    proxy_temp_path tmp;
    fastcgi_temp_path tmp;
    uwsgi_temp_path tmp;
    scgi_temp_path tmp;
    server {{ listen 127.0.0.1:{port}{tls}; root "{root}"; {more} }}
}}
"""
TLS = ' ssl; gzip_static on; ssl_certificate "{pem}"; ssl_certificate_key "{pem}"'


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def write_certificates(folder: Path) -> Path:
    """Writes an authority's certificate, ca.pem, and the server's own with its key, server.pem."""
    folder.mkdir()
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    server = authority.issue_cert("127.0.0.1")
    server.private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    return folder


@contextmanager
def nginx(
    root: Path,
    folder: Path,
    access_log: Path | None = None,
    certificates: Path | None = None,
    more: str = "",
) -> Iterator[str]:
    """Serves the files under `root`, and gives the origin.

    With `certificates` it speaks HTTPS, and sends a file's gzipped copy if there is one.
    `more` holds other directives for the server.
    """
    port = free_port()
    tls = TLS.format(pem=certificates / "server.pem") if certificates else ""
    log = f'"{access_log}"' if access_log else "off"
    with scratch(folder / "nginx") as home:
        (home / "nginx.conf").write_text(
            NGINX.format(port=port, root=root, log=log, tls=tls, more=more)
        )
        command = [require("nginx", "nginx-light"), "-p", home, "-c", "nginx.conf", "-e", "stderr"]
        with Process(command, home) as server:
            server.wait_until(lambda: is_listening(port))
            yield f"{'https' if tls else 'http'}://127.0.0.1:{port}"
