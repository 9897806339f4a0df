"""Prepares text for people: redaction and formatting."""
