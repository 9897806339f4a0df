"""What all events have in common."""

import msgspec

# Fields whose name in the log differs from their name here.
_STORED_NAMES = {"queued": "task", "spec": "ask", "sole_worker": "alone"}

# Fields that are large or may hold secrets, so that `repr` and `crawlkit log` leave them out.
HIDDEN_FIELDS = frozenset(
    {
        "data",
        "changes",
        "headers",
        "spec",
        "state",
        "rows",
        "snapshot",
        "provisional",
        "result",
        "doubt",
    }
)


class Event(msgspec.Struct, frozen=True, omit_defaults=True, rename=_STORED_NAMES):
    """One fact in the log."""

    seq: int
    at: float  # Seconds since 1970.

    def __repr__(self) -> str:
        names = [name for name in self.__struct_fields__ if name not in HIDDEN_FIELDS]
        fields = ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
        return f"{type(self).__name__}({fields})"
