"""Posts a crawl's items, summaries and pauses to a URL. See docs/webhook.md."""

from crawlkit_webhook.plugin import Webhook

__all__ = ["Webhook"]
