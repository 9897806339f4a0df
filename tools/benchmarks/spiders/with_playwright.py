"""Loads the start URLs in one browser context, with a new tab for each: a browser's floor."""

import asyncio
import json
import shutil
from pathlib import Path

from playwright.async_api import async_playwright

WORK = json.loads(Path("workload.json").read_text())


async def visit(context, urls):
    for url in urls:
        page = await context.new_page()
        await page.goto(url)
        await page.content()
        await page.close()


async def main():
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        context = await browser.new_context()
        urls = iter(WORK["start_urls"])
        await asyncio.gather(*(visit(context, urls) for _ in range(WORK["per_host"])))
        await browser.close()


asyncio.run(main())
