"""What the supervisor and the pool of workers need from the operating system."""

import ctypes
import math
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from functools import cache

_PR_SET_PDEATHSIG = 1
_POLL_SECONDS = 0.05


def die_with_parent(parent_pid: int) -> None:
    """Have this forked process killed when its parent ends, so that `kill -9` leaves no orphan.

    On Linux the parent is the thread that forked, so that thread must outlive this process.
    """
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    else:
        threading.Thread(target=_poll_parent, args=(parent_pid,), daemon=True).start()
    if os.getppid() != parent_pid:  # It ended before we asked.
        os.kill(os.getpid(), signal.SIGKILL)


def _poll_parent(parent_pid: int) -> None:
    while os.getppid() == parent_pid:
        time.sleep(_POLL_SECONDS)
    os.kill(os.getpid(), signal.SIGKILL)


def usable_cores() -> int:
    """How many cores this process can keep busy, given its affinity and any container's quota."""
    if sys.platform != "linux":
        return os.cpu_count() or 1
    return math.ceil(min(len(os.sched_getaffinity(0)), cpu_quota()))


@cache
def cpu_quota(root: str = "/") -> float:
    """The least quota, in cores, of this process's cgroups and their ancestors, or infinity."""
    from pathlib import Path

    least = math.inf
    with suppress(OSError):
        for line in Path(root, "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers:  # Version 2.
                mount, names = Path(root, "sys/fs/cgroup"), ["cpu.max"]
            elif "cpu" in controllers.split(","):
                mount = Path(root, "sys/fs/cgroup/cpu")
                names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
            else:
                continue
            # A container may be told its path on the host, while only its own group is mounted.
            path = Path(group.lstrip("/"))
            for folder in (path, *path.parents):
                with suppress(OSError, ValueError):  # With no quota, it is "max" or -1.
                    text = " ".join((mount / folder / name).read_text() for name in names)
                    quota, period = map(int, text.split())
                    if quota > 0:
                        least = min(least, quota / period)
    return least
