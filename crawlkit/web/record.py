"""The base class of the immutable values that a job stores."""

import msgspec


class Record(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Stored as an array, so add fields only at the end, with a default."""
