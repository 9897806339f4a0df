"""Real server programs on free loopback ports, which tests can kill and start again."""

import atexit
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from glob import glob
from pathlib import Path

import pytest

_NOBODY = 65534


def require(program, install_hint, folders=()):
    """The program's path. Without it the test is skipped, or under CI fails."""
    search = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin", "/usr/local/sbin", *folders])
    if path := shutil.which(program, path=search):
        return path
    message = f"{program} is not on PATH: {install_hint}"
    if os.environ.get("CI"):
        pytest.fail(message, pytrace=False)
    pytest.skip(message)


def free_port(address="127.0.0.1"):
    """A port that refuses connections, until a server that sets SO_REUSEADDR listens on it.

    It stays bound, so the system gives it to no other test, even while its server is down.
    """
    holder = socket.socket()
    atexit.register(holder.close)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind((address, 0))
    return holder.getsockname()[1]


class Server:
    """Runs `command(port)`, a list of arguments for a program that stays in the foreground.

    with Server(lambda port: [redis, "--bind", "127.0.0.1", "--port", port]) as server:
        server.kill()
        server.start()  # On the same port.
    """

    def __init__(self, command, *, cwd=None, timeout=60, user=None, is_ready=None):
        self.port = free_port()
        self.process = None
        self._command = command
        self._cwd = cwd
        self._timeout = timeout
        self._user = user
        self._is_ready = is_ready or (lambda port: True)
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.kill()
        self._log.close()

    @property
    def output(self):
        """All that it has printed."""
        self._log.seek(0)
        return self._log.read().decode(errors="replace")

    def start(self):
        """Returns once the port accepts connections, and `is_ready(port)` agrees."""
        self.process = subprocess.Popen(
            [str(argument) for argument in self._command(self.port)],
            cwd=self._cwd,
            user=self._user,
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            start_new_session=True,  # So that its workers can be killed with it.
        )
        deadline = time.monotonic() + self._timeout
        while not (self._is_listening() and self._is_ready(self.port)):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                pytest.fail(f"The server did not start:\n{self.output}", pytrace=False)
            time.sleep(0.01)

    def kill(self, signal_number=signal.SIGKILL):
        """Returns once it has exited and its port is closed."""
        process, self.process = self.process, None  # Two of a site's threads may call this.
        if process is None:
            return
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal_number)
        process.wait(self._timeout)
        deadline = time.monotonic() + 5
        while self._is_listening() and time.monotonic() < deadline:
            time.sleep(0.01)

    def restart(self):
        self.kill()
        self.start()

    def _is_listening(self):
        with socket.socket() as probe:
            probe.settimeout(1)
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


def mongodb_server(folder):
    """A MongoDB server, to use in a `with`. Its `url` names the database `test`."""
    program = require("mongod", "install conda-forge's mongodb")
    options = ["--dbpath", folder, "--bind_ip", "127.0.0.1", "--nounixsocket"]
    server = Server(lambda port: [program, "--port", port, *options])
    server.url = f"mongodb://127.0.0.1:{server.port}/test"
    return server


class _Postgres(Server):
    def kill(self, signal_number=signal.SIGKILL):
        """Also wait for the backends, which have process groups of their own.

        They exit when they notice that the server has gone, and until then it cannot start again.
        """
        if self.process is None:
            return
        listing = ["pgrep", "-P", str(self.process.pid)]
        backends = subprocess.run(listing, capture_output=True).stdout.split()
        super().kill(signal_number)
        deadline = time.monotonic() + self._timeout
        while any(map(_is_alive, backends)) and time.monotonic() < deadline:
            time.sleep(0.01)


def _is_alive(pid):
    status = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True).stdout.strip()
    return bool(status) and not status.startswith(b"Z")


@contextmanager
def postgres_server():
    """A PostgreSQL server. Its `url` has the superuser's password."""
    folders = sorted(glob("/usr/lib/postgresql/*/bin"), reverse=True)
    programs = Path(require("initdb", "install Debian's postgresql", folders)).resolve().parent
    user = _NOBODY if os.geteuid() == 0 else None  # It refuses to run as root.

    def is_ready(port):
        probe = [programs / "pg_isready", "-q", "-h", "127.0.0.1", "-U", "test", "-p", str(port)]
        return subprocess.run(probe).returncode == 0

    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        Path(folder, "password").write_text("s3cret")
        setup = "-D data -U test --pwfile password -A password -E UTF8 --locale C --no-sync"
        initdb = [programs / "initdb", *setup.split()]
        subprocess.run(initdb, cwd=folder, user=user, check=True, capture_output=True)

        def command(port):
            return [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-k", "", "-p", port]

        with _Postgres(command, cwd=folder, user=user, is_ready=is_ready) as server:
            server.url = f"postgresql://test:s3cret@127.0.0.1:{server.port}/postgres"
            yield server
            server.kill(signal.SIGQUIT)  # Unlike SIGKILL, it frees the shared memory.


@contextmanager
def pgbouncer_server(postgres, *, max_clients):
    """PgBouncer in front of a `postgres_server`, with a pool for transactions."""
    program = require("pgbouncer", "install Debian's pgbouncer")
    user = _NOBODY if os.geteuid() == 0 else None  # It refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        Path(folder, "users").write_text('"test" "s3cret"\n')

        def command(port):
            Path(folder, "pgbouncer.ini").write_text(
                f"[databases]\npostgres = host=127.0.0.1 port={postgres.port}\n"
                f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
                f"auth_file = users\npool_mode = transaction\nmax_client_conn = {max_clients}\n"
            )
            return [program, "pgbouncer.ini"]

        with Server(command, cwd=folder, user=user) as server:
            server.url = postgres.url.replace(f":{postgres.port}/", f":{server.port}/")
            yield server


@contextmanager
def s3_server():
    """SeaweedFS, with the bucket `crawls`. Its `environment` holds the address and the keys."""
    weed = require("weed", "install conda-forge's seaweedfs")
    keys = {"accessKey": "tester", "secretKey": "s3cret"}
    identity = {"name": "tester", "credentials": [keys], "actions": ["Admin"]}
    services = ("master", "volume", "filer")
    names = [f"{name}.port" for name in services]
    names += [f"{name}.port.grpc" for name in (*services, "s3")]
    ports = {name: free_port() for name in names}

    def remove_sockets():
        for port in ports.values():
            for path in glob(f"/tmp/seaweedfs-*-{port}.sock"):
                os.unlink(path)

    with tempfile.TemporaryDirectory() as folder, ExitStack() as cleanup:
        cleanup.callback(remove_sockets)
        Path(folder, "s3.json").write_text(json.dumps({"identities": [identity]}))

        def command(port):
            return [
                *[weed, "server", f"-dir={folder}"],
                *[f"-{name}={number}" for name, number in ports.items()],
                # By default it listens on an outside address, and sends telemetry.
                *["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"],
                *["-s3", f"-s3.port={port}", "-s3.config=s3.json", "-s3.port.iceberg=0"],
                *[f"-s3.localSocket={folder}/s3.sock", f"-filer.localSocket={folder}/filer.sock"],
                *["-volume.max=32", "-master.volumeSizeLimitMB=64", "-volume.minFreeSpace=0"],
                "-master.peers=none",  # Skips the election.
            ]

        with Server(command, cwd=folder) as server:
            address = f"http://127.0.0.1:{server.port}"
            server.environment = {
                "AWS_ENDPOINT_URL": address,
                "AWS_ACCESS_KEY_ID": keys["accessKey"],
                "AWS_SECRET_ACCESS_KEY": keys["secretKey"],
            }
            login = ["--aws-sigv4", "aws:amz:us-east-1:s3", "-u", ":".join(keys.values())]
            create = ["curl", "-fsS", "--noproxy", "*", *login, "-X", "PUT", f"{address}/crawls"]
            subprocess.run(create, check=True, capture_output=True)
            yield server
