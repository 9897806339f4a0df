"""Writes selectors from values: for a new spider from an example, and for a repair."""
