"""Runs a spider over a job's stored pages, compares the items, and commits the differences."""
