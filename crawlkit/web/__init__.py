"""URLs, cookies, robots.txt and dates, with no crawl state."""
