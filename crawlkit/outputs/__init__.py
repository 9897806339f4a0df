"""Outputs: the log consumers that deliver items.

A file output is a format (`formats/`) and a destination (`destinations/`), joined in `file.py`.
A database (`databases/`) is both at once. `registry.py` turns a target into an output, and
`selection.py` opens those of one run.
"""
