"""A list of URLs that comes through a pipe, kept so that it can be read again from its start."""

import os
import stat

STDIN = "-"


class PipedInput:
    """A pipe and a copy of what it has given. The supervisor's survives a restart."""

    def __init__(self, descriptor: int) -> None:
        import tempfile

        self.descriptor = descriptor
        self._copy = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (open until the end)

    @classmethod
    def open(cls, path: str) -> "PipedInput | None":
        """None for a file that can simply be read again, or that cannot be opened."""
        try:
            if path == STDIN:
                return cls(os.dup(0))
            if is_stream(path):
                return cls(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
        except OSError:
            pass  # The crawl meets the same error, and explains it.
        return None

    def has_copy_of(self, position: int) -> bool:
        """Whether the byte at this position has been taken from the pipe already."""
        return position < os.fstat(self._copy.fileno()).st_size

    def read(self, position: int, size: int) -> bytes:
        """The bytes from a position that has been reached, or none at the end.

        It blocks only if the pipe must be read, and has nothing.
        """
        if self.has_copy_of(position):
            return os.pread(self._copy.fileno(), size, position)
        chunk = os.read(self.descriptor, size)
        written = 0
        while written < len(chunk):
            written += os.pwrite(self._copy.fileno(), chunk[written:], position + written)
        return chunk

    def close(self) -> None:
        os.close(self.descriptor)
        self._copy.close()


def is_stream(path: str) -> bool:
    """Whether what is read from this path cannot be read from it again."""
    mode = os.stat(path).st_mode
    is_file_or_folder = stat.S_ISREG(mode) or stat.S_ISDIR(mode)
    return not is_file_or_folder or path.startswith("/dev/fd/")
