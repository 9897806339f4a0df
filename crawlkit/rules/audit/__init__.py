"""Audit: compares a run's results with the accepted ones."""
