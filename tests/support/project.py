"""A user's folder: a spider's file, and real `crawlkit` processes run beside it."""

import csv
import json
import os
import signal
import subprocess
import sys
import threading
import time
from textwrap import dedent, indent

TITLES_AND_LINKS = """
async def parse(self, response):
    yield {"title": response.css("h1::text").get()}
    for link in response.css("a::attr(href)").getall():
        yield response.follow(link)
"""


def until(condition, patience=60):
    give_up = time.monotonic() + patience
    while not condition():
        assert time.monotonic() < give_up, "the condition never came true"
        time.sleep(0.01)


class Project:
    def __init__(self, path):
        self.path = path
        self.env = {name: v for name, v in os.environ.items() if "proxy" not in name.lower()}
        self._started = []

    def write(self, name, text):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(dedent(text), encoding="utf-8")

    def spider(self, *start_urls, methods=TITLES_AND_LINKS, preamble="", **settings):
        """Write spider.py, with the class `Demo`."""
        members = {"name": "demo", "start_urls": list(start_urls), "retry_delay": 0.02, **settings}
        body = "".join(f"{name} = {value!r}\n" for name, value in members.items()) + dedent(methods)
        head = f"from crawlkit import *\n{dedent(preamble)}\nclass Demo(Spider):\n"
        self.write("spider.py", head + indent(body, "    "))

    def python(self, *words, exit=0, **options):
        options = {"cwd": self.path, "env": self.env, "timeout": 120, **options}
        done = subprocess.run([sys.executable, *words], capture_output=True, text=True, **options)
        assert done.returncode == exit, f"exit {done.returncode}:\n{done.stderr[-3000:]}"
        return done

    def crawlkit(self, *words, **options):
        return self.python("-m", "crawlkit", *words, **options)

    def run(self, *words, **options):
        """Crawl into items.jsonl. Returns the finished process, with its `stats`."""
        done = self.crawlkit("run", "spider.py", "-o", "items.jsonl", "--json", *words, **options)
        done.stats = json.loads(done.stdout or "null")
        return done

    def spawn(self, *words):
        """Start crawlkit in the background. What it prints goes to the file `.output`."""
        output = self.path / f"output-{len(self._started)}.txt"
        with output.open("wb") as file:
            process = subprocess.Popen(
                [sys.executable, "-m", "crawlkit", *words],
                cwd=self.path,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                # A test run that was itself started in the background ignores SIGINT.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        process.output = output
        self._started.append(process)
        return process

    def stop_after(self, site, visits, *words, how=signal.SIGKILL):
        """Crawl until the site has had that many more visits, then send the signal."""
        enough = len(site.visits) + visits
        intercept, signalled = site.intercept, threading.Event()

        def hold_later_visits(visit):
            # Otherwise the crawl could finish before the signal, on a loaded machine.
            if len(site.visits) >= enough:
                signalled.wait(60)
            return intercept(visit)

        site.intercept = hold_later_visits
        try:
            process = self.spawn("run", "spider.py", "-o", "items.jsonl", *words)
            until(lambda: len(site.visits) >= enough or process.poll() is not None)
            assert process.poll() is None, process.output.read_text()
            process.send_signal(how)
        finally:
            site.intercept = intercept
            signalled.set()
        return process.wait(60)

    def items(self, name="items.jsonl"):
        text = (self.path / name).read_bytes().decode("utf-8-sig")
        if name.endswith(".csv"):
            return list(csv.DictReader(text.splitlines(keepends=True)))
        if name.endswith(".json"):
            return json.loads(text)
        return [json.loads(line) for line in text.split("\n") if line]

    def titles(self, name="items.jsonl"):
        return sorted(str(item["title"]) for item in self.items(name))

    def close(self):
        for process in self._started:
            process.kill()
            process.wait()
