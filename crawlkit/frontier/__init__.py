"""Decides which request is sent next, and when."""
