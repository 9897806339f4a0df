"""Publish: which items are new, which wait for a verdict, and how they reach the outputs."""
