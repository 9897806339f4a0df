"""The rules of a crawl, with no I/O and no clock."""
