"""Forks a worker from a process that is running trio.

A fork gives the worker all that `on_start` has put on the spider, be it a model or a lambda.
"""

import contextvars
import gc
import io
import os
import queue
import signal
import stat
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from crawlkit.supervision.processes import die_with_parent


def fork_worker(main: Callable[[], None], *, keep: int, on_exit: Callable[[int], None]) -> int:
    """Run `main` in a new process, and return its id.

    `keep` is the one socket that it inherits. `on_exit` is given its exit code, on another thread.
    """
    parent = os.getpid()
    context = contextvars.copy_context()
    forked: queue.SimpleQueue[int | BaseException] = queue.SimpleQueue()

    def fork_and_wait() -> None:
        try:
            # Python warns of a fork in a process that has threads. If warnings are errors, 3.15
            # raises once the child exists, and its id is lost.
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                pid = os.fork()
        except BaseException as error:
            forked.put(error)
            return
        if pid == 0:
            context.run(_be_worker, main, parent, keep)
        forked.put(pid)
        try:
            exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        except ChildProcessError:  # The program ignores SIGCHLD, so the code was discarded.
            exit_code = 1
        on_exit(exit_code)

    # The child gets only the thread that forks. This new one is outside trio, so the child can
    # start a trio run of its own. Our thread waits, so that it is holding no lock at the fork.
    threading.Thread(target=fork_and_wait, name="crawlkit-worker", daemon=True).start()
    result = forked.get()
    if isinstance(result, BaseException):
        raise result
    return result


def flush_output(spider: object = None) -> None:
    """Write out what is buffered, so that a fork does not repeat it, nor an exit lose it.

    That is what was printed, and what was written to any file that is an attribute of the spider.
    """
    attributes = list(getattr(spider, "__dict__", {}).values())
    files = [value for value in attributes if isinstance(value, io.IOBase)]
    for stream in (sys.stdout, sys.stderr, *files):
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()


def _be_worker(main: Callable[[], None], parent: int, keep: int) -> NoReturn:
    exit_code = 1
    try:
        die_with_parent(parent)
        gc.freeze()  # The parent's objects are not ours to finalize.
        signal.set_wakeup_fd(-1)
        # Ctrl-C reaches the whole process group, and the parent lets callbacks in flight finish.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda number, frame: None)
        # A progress display may have replaced these, and only the parent may draw it.
        sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
        _release_connections(keep)
        main()
        exit_code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        flush_output()
        os._exit(exit_code)


def _release_connections(keep: int) -> None:
    """Let go of the parent's sockets and pipes, which would otherwise stay open after it closes.

    Each becomes /dev/null, so that its number is not reused while an old object still names it.
    """
    descriptors = [int(name) for name in os.listdir("/dev/fd")]
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in descriptors:
        if descriptor > 2 and descriptor != keep:
            with suppress(OSError):
                mode = os.fstat(descriptor).st_mode
                if stat.S_ISSOCK(mode) or stat.S_ISFIFO(mode):
                    os.dup2(null, descriptor, inheritable=False)
    os.close(null)
