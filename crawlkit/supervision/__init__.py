"""Surviving a callback that crashes or hangs its process, and telling which page did it.

This package imports little, because `crawlkit run` forks its supervisor before it loads a crawler.
"""
