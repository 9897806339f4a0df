"""Reads the stacks that `faulthandler` writes."""

import re

_FATAL = re.compile(r"^Fatal Python error: (.*)", re.MULTILINE)
_THREAD = re.compile(r"^(Current thread|Thread) 0x([0-9a-f]+).*\n((?:  .*\n?)*)", re.MULTILINE)
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)', re.MULTILINE)


def is_fatal(dump: str) -> bool:
    """Whether it was written at a crash, rather than of a process that was still running."""
    return _FATAL.search(dump) is not None


def fatal_error(dump: str) -> str:
    """The name of the crash, such as "Segmentation fault"."""
    match = _FATAL.search(dump)
    return match[1] if match else "cause unknown"


def crashed_thread(dump: str) -> int | None:
    """The id of the thread that crashed, if it was a crash in a thread of Python's."""
    fatal = _FATAL.search(dump)
    for match in _THREAD.finditer(dump, fatal.end()) if fatal else ():
        if match[1] == "Current thread":
            return int(match[2], 16)
    return None


def frames(dump: str, thread: int) -> list[tuple[str, int, str]]:
    """The file, line and function of each frame of a thread's latest stack, outermost first.

    For thread 0 they are those of all threads.
    """
    latest = {int(match[2], 16): match[3] for match in _THREAD.finditer(dump)}
    text = latest.get(thread, "") if thread else "".join(latest.values())
    found = [(_unescape(file), int(line), name) for file, line, name in _FRAME.findall(text)]
    return found[::-1]


def _unescape(path: str) -> str:
    """`faulthandler` writes only ASCII, and spells other characters as Python does."""
    return path.encode().decode("unicode_escape", errors="replace")
