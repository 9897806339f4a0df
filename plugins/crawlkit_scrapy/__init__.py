"""Runs Scrapy spiders unchanged. See docs/coming-from-scrapy.md.

The spider gets Scrapy's own requests, responses and middleware managers.
crawlkit does the queue, the fetching, the log and the outputs, in place of Scrapy's engine.

    loader.py      finds the spider, in a file or a project
    spider.py      the crawlkit spider that stands in for it, and opens and closes it
    crawler.py     what the spider sees as `crawler`: signals, stats, logging, and refusals
    settings.py    Scrapy's settings, as ours
    requests.py    a Scrapy request as a stored one, and back
    downloader.py  downloader middlewares, and our answers as Scrapy's responses and errors
    scraper.py     callbacks, spider middlewares and item pipelines
"""
