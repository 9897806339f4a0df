"""Where a job's activity files are, which say what its callbacks are working on."""

import hashlib
import os
import stat
import tempfile

from crawlkit.store.opening import JobLocation, is_remote


def activity_folder(location: JobLocation, spider_name: str) -> str | None:
    """The job's own folder or, for a job on a server, one that is private to this machine's user.

    None if no such folder can be made.
    """
    if not is_remote(location.location):
        return os.path.abspath(location.location)
    name = hashlib.sha256(f"{location.location} {spider_name}".encode()).hexdigest()[:16]
    path = os.path.join(tempfile.gettempdir(), f"crawlkit-{os.getuid()}-{name}")
    try:
        os.makedirs(path, mode=0o700, exist_ok=True)
        found = os.lstat(path)
    except OSError:
        return None
    # Anybody may write in the temporary folder, so another user may have made this one first.
    is_private = found.st_uid == os.getuid() and stat.S_IMODE(found.st_mode) == 0o700
    return path if stat.S_ISDIR(found.st_mode) and is_private else None
