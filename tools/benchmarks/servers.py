"""nginx on loopback."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tools.benchmarks.harness import Process, require, scratch

NGINX = """
daemon off;
master_process off;
pid nginx.pid;
events {{ worker_connections 1024; }}
http {{
    types {{ text/html html; text/plain txt; }}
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
    server {{ listen 127.0.0.1:{port}; root "{root}"; }}
}}
"""


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def nginx(root: Path, folder: Path, access_log: Path | None = None) -> Iterator[str]:
    """Serves the files under `root`, and gives the origin."""
    port = free_port()
    log = f'"{access_log}"' if access_log else "off"
    with scratch(folder / "nginx") as home:
        (home / "nginx.conf").write_text(NGINX.format(port=port, root=root, log=log))
        command = [require("nginx", "nginx-light"), "-p", home, "-c", "nginx.conf", "-e", "stderr"]
        with Process(command, home) as server:
            server.wait_until(lambda: is_listening(port))
            yield f"http://127.0.0.1:{port}"
