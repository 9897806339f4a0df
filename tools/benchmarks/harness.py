"""What every section shares: its options, its table, and processes that are measured."""

import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
KEPT = ROOT / ".bench"
MAX_SECONDS = 3600

Row = dict[str, str | int | float | None]
Command = Sequence[str | Path]


class BenchError(Exception):
    """A measurement that could not be taken, or that would mislead."""


@dataclass(frozen=True)
class Options:
    folder: Path
    size: float = 1.0
    repeats: int = 3
    peers: Sequence[str] = ()
    manual: Path = Path("/usr/share/doc/postgresql-doc-15/html")
    cases: Sequence[str] = ()
    outputs: Sequence[str] = ()

    def scaled(self, full: int, least: int = 1) -> int:
        return max(least, round(full * self.size))


@dataclass(frozen=True)
class Table:
    title: str
    rows: list[Row]
    notes: list[str] = field(default_factory=list)

    def markdown(self) -> str:
        if not self.rows:
            return "\n".join([self.title, *self.notes])
        columns = list(dict.fromkeys(name for row in self.rows for name in row))
        cells = [columns, *([_shown(row.get(name)) for name in columns] for row in self.rows)]
        widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
        cells.insert(1, ["-" * width for width in widths])
        lines = [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells]
        return "\n".join([self.title, "", *lines, "", *self.notes]).rstrip()


def _shown(value: str | int | float | None) -> str:
    if isinstance(value, float):
        return f"{value:,.{2 if value < 10 else 1 if value < 100 else 0}f}"
    return f"{value:,}" if isinstance(value, int) else value or ""


@dataclass(frozen=True)
class Usage:
    """Seconds, from a process's start to its exit. CPU time covers its threads and children."""

    cpu: float
    wall: float
    disk_reads: int  # Touches of a mapped file that the page cache could not answer.


class Process:
    """A command that runs in `folder` until it ends, or until the `with` block does."""

    def __init__(self, command: Command, folder: Path, env: Mapping[str, str] | None = None):
        self._name = " ".join(map(str, command))
        self._log = folder / "process.log"
        inherited = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        self.began = time.monotonic()
        self.usage: Usage | None = None
        with self._log.open("wb") as log:
            self._child = subprocess.Popen(
                command,
                cwd=folder,
                env={**inherited, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.pid = self._child.pid

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *exception: object) -> None:
        self.kill()

    def kill(self) -> None:
        if self.usage is None:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self._reap(0)

    def has_ended(self) -> bool:
        return self.usage is not None or self._reap(os.WNOHANG)

    def wait_until(self, condition: Callable[[], object], pause: float = 0.005) -> None:
        """Raises if the process ends first."""
        while True:
            ended = self.has_ended()
            if condition():
                return
            if ended:
                raise self._failure(f"ended early, with code {self._child.returncode}")
            if time.monotonic() - self.began > MAX_SECONDS:
                raise self._failure(f"was stopped after {MAX_SECONDS} s")
            time.sleep(pause)

    def finish(self, allowed_code: int = 0) -> Usage:
        self.wait_until(self.has_ended)
        if self._child.returncode not in (0, allowed_code) or self.usage is None:
            raise self._failure(f"exited with code {self._child.returncode}")
        return self.usage

    def output(self) -> str:
        return self._log.read_text(errors="replace")

    def _reap(self, flags: int) -> bool:
        pid, status, used = os.wait4(self.pid, flags)
        if pid:
            self._child.returncode = os.waitstatus_to_exitcode(status)
            wall = time.monotonic() - self.began
            self.usage = Usage(used.ru_utime + used.ru_stime, wall, used.ru_majflt)
        return bool(pid)

    def _failure(self, what: str) -> BenchError:
        return BenchError(f"`{self._name}` {what}. The end of its output:\n{self.output()[-3000:]}")


def measure(command: Command, folder: Path, env: Mapping[str, str] | None = None) -> Usage:
    with Process(command, folder, env) as process:
        return process.finish()


def anonymous_mib(pid: int) -> float:
    """The memory of a process and its descendants, since a crawl runs under a supervisor.

    Unlike RSS, this leaves out mapped files, which the kernel can drop at any time.
    """
    try:
        status = Path(f"/proc/{pid}/status").read_text()
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except (FileNotFoundError, ProcessLookupError):
        return 0.0  # It has just ended.
    _, found, rest = status.partition("RssAnon:")
    own = int(rest.split()[0]) / 1024 if found else 0.0  # Absent once the process has exited.
    return own + sum(anonymous_mib(int(child)) for child in children)


@contextmanager
def scratch(folder: Path) -> Iterator[Path]:
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder)


def require(program: str, package: str) -> str:
    if path := shutil.which(program, path=f"{os.environ.get('PATH', '')}:/usr/sbin"):
        return path
    raise BenchError(f"{program} is not on PATH. On Debian: apt install {package}")
