"""The names under which log consumers save their cursors. They are stored, so they never change."""

OUTPUT_PREFIX = "output:"
PLUGIN_PREFIX = "plugin:"
ON_ERROR_CURSOR = "on_error"


def output_cursor(name: str) -> str:
    return OUTPUT_PREFIX + name


def plugin_cursor(name: str) -> str:
    return PLUGIN_PREFIX + name


def output_name(cursor: str) -> str | None:
    """Return the name of the output that owns this cursor, or None if no output does."""
    if cursor.startswith(OUTPUT_PREFIX):
        return cursor.removeprefix(OUTPUT_PREFIX)
    return None
