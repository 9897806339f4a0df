"""Destinations: where a format's bytes go, and how each item gets there exactly once."""
