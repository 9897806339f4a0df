"""The data of a crawl: requests, results, events and table rows."""
