"""Real server programs on free loopback ports, which tests can kill and start again."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress

import pytest


def require(program, install_hint):
    """The program's path. Without it the test is skipped, or under CI fails."""
    search = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin", "/usr/local/sbin"])
    if path := shutil.which(program, path=search):
        return path
    message = f"{program} is not on PATH: {install_hint}"
    if os.environ.get("CI"):
        pytest.fail(message, pytrace=False)
    pytest.skip(message)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    """Runs `command(port)`, a list of arguments for a program that stays in the foreground.

    with Server(lambda port: [redis, "--bind", "127.0.0.1", "--port", port]) as server:
        server.kill()
        server.start()  # On the same port.
    """

    def __init__(self, command, *, cwd=None, patience=60):
        self.port = free_port()
        self.process = None
        self._command = command
        self._cwd = cwd
        self._patience = patience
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
        """Returns once the port accepts connections."""
        self.process = subprocess.Popen(
            [str(argument) for argument in self._command(self.port)],
            cwd=self._cwd,
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            start_new_session=True,  # So that its workers can be killed with it.
        )
        deadline = time.monotonic() + self._patience
        while not self._is_listening():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                pytest.fail(f"The server did not start:\n{self.output}", pytrace=False)
            time.sleep(0.01)

    def kill(self, signal_number=signal.SIGKILL):
        """Returns once it has exited and its port is closed."""
        if self.process is None:
            return
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal_number)
        self.process.wait(self._patience)
        self.process = None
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
