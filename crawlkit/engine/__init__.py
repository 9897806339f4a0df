"""Runs a crawl: the actors, and the services that they use."""
