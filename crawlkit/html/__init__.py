"""Parses HTML and XML, and queries the result."""
