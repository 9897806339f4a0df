"""Crawling again from stored pages, comparing the items, and mending the job with them."""
