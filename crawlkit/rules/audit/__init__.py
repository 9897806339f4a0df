"""Audit: compares a run's results with the accepted ones. docs/audit.md explains it whole."""
