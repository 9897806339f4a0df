"""Databases, which hold one row for each item's identity."""
