"""Sends requests and judges their answers, for the fetcher and for `self.fetch`."""
