"""The tasks of a running crawl, one in each file."""
