"""What a job records of a file that it wrote, and how it recognises that file later."""

import os
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import asdict, replace

from crawlkit.outputs.destinations.paths import FileStat, OutputPath
from crawlkit.outputs.formats.base import Layout


class FileCheckpoint(msgspec.Struct, frozen=True, kw_only=True):
    """A file's durable content: the items of the events in `start < seq <= through`.

    It is stored under its field names: rename none, and give new fields a default.
    """

    path: bytes
    claimed: int  # The log's head when the file's latest writer began.
    start: int
    through: int
    revision: int  # The job's latest retraction when the file was written.
    style: str  # The format's label for the settings that shaped it.
    items: int = 0
    length: int = 0  # Without the format's ending, which each append overwrites.
    checksum: int = 0
    stamp: FileStat = ()
    appending: bool = False  # If set, whatever follows `length` is a torn write of ours.
    layout: Layout = {}
    drafted_length: int = 0  # Its length when it was last written whole.
    template: bytes = b""  # The absolute path with its placeholders, such as {date}.
    # The RunStarted of the run that created the file, if that is not `start`: a dated file begins
    # where the one before it ended.
    created_in: int = 0

    @property
    def run_start(self) -> int:
        """The sequence number of the RunStarted of the run that created the file."""
        return self.created_in or self.start


class CheckpointKeys(NamedTuple):
    """The keys of one file's checkpoints in its output's state."""

    current: str  # The file that is in place.
    intent: str  # The file that is about to be renamed into its place.

    def read(self, state: dict[str, Any]) -> list[FileCheckpoint]:
        """Return the checkpoints that the file may match: the intent first, if there is one."""
        stored = [state[key] for key in (self.intent, self.current) if key in state]
        try:
            return msgspec.convert(stored, list[FileCheckpoint])
        except msgspec.ValidationError:
            return []  # The state is that of a user's own output, which has a key of this name.

    def set_intent(self, state: dict[str, Any], checkpoint: FileCheckpoint) -> None:
        state[self.intent] = asdict(checkpoint)

    def set_current(self, state: dict[str, Any], checkpoint: FileCheckpoint) -> None:
        state[self.current] = asdict(checkpoint)
        state.pop(self.intent, None)

    def clear(self, state: dict[str, Any]) -> None:
        state.pop(self.current, None)
        state.pop(self.intent, None)


MAIN_FILE = CheckpointKeys(current="file", intent="intent")
PARTIAL_FILE = CheckpointKeys(current="partial file", intent="partial intent")


def checkpoints_if_moved(
    path: OutputPath, states: Iterable[dict[str, Any]], claimed_after: int
) -> list[FileCheckpoint]:
    """Return other outputs' checkpoints that may describe this file, the latest first.

    A file changes its cursor's name when its project is moved or copied, and in a container that
    has a new host name each night.
    """
    name = os.fsencode(path.path.name)
    candidates = [
        checkpoint
        for state in states
        for checkpoint in MAIN_FILE.read(state)
        if checkpoint.claimed > claimed_after
        and (os.path.basename(checkpoint.path) == name or not os.path.exists(checkpoint.path))
    ]
    candidates.sort(key=lambda checkpoint: checkpoint.claimed, reverse=True)

    def may_have_torn_tail(checkpoint: FileCheckpoint) -> bool:
        # Only the latest writer can have left one. A file with no items has no bytes to show that
        # it is ours, so any file of that name would pass for its torn tail.
        return checkpoint.items > 0 and checkpoint.claimed == candidates[0].claimed

    return [
        checkpoint if may_have_torn_tail(checkpoint) else replace(checkpoint, appending=False)
        for checkpoint in candidates
    ]


def find_match(
    path: OutputPath, checkpoints: Iterable[FileCheckpoint], ending: bytes
) -> FileCheckpoint | None:
    """Return the first of the checkpoints that describes the file as it is now."""
    stat = path.stat()
    if not stat:
        return None
    size, checksum_of = stat[0], cache(path.checksum)
    for checkpoint in checkpoints:
        if checkpoint.stamp == stat:
            return checkpoint
        if checkpoint.length > size:
            continue
        ends_well = checkpoint.appending or path.ends_with(checkpoint.length, ending)
        if ends_well and checksum_of(checkpoint.length) == checkpoint.checksum:
            return checkpoint
    return None
