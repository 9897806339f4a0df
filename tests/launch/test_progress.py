import fcntl
import logging
import os
import pty
import re
import struct
import subprocess
import sys
import termios
from contextlib import suppress

import pytest
import trio
import trio.testing

from crawlkit import Spider
from crawlkit.launch.config import RunConfig
from crawlkit.launch.launcher import launch
from crawlkit.launch.progress import show_progress
from crawlkit.net.session import Reply, Session
from crawlkit.spider.logs import make_log
from crawlkit.store.memory import MemoryStore
from tests.support.site import status

CONTROL = re.compile(r"(\x1b\[[0-9;?]*[A-Za-z]|\r|\n)")
COLOUR = re.compile(r"\x1b\[[0-9;]*3\dm")


class Hosts(Session):
    """Each host behaves as its name says."""

    async def exchange(self, call):
        await trio.sleep(0.5)
        host, is_robots = call.url.host, call.url.target == "/robots.txt"
        if host == "busy.test" and not is_robots:
            return Reply(429, [(b"retry-after", b"900")], b"", public=False)
        body = b"User-agent: *\nCrawl-delay: 20" if host == "a-slow.test" else b""
        return Reply(503 if host == "down.test" else 200, [], body, public=False)


class Several(Spider):
    start_urls = [
        f"http://{host}.test/{n}" for host in ("a-slow", "busy", "down") for n in range(9)
    ]

    async def parse(self, response):
        yield {}


def messages_of_100_seconds(level, capsys):
    async def crawl():
        log = make_log(level=level)
        plan = RunConfig(
            spider=Several(), log=log, network=Hosts(), background_tasks=[show_progress]
        )
        with trio.move_on_after(100):
            await launch(plan, MemoryStore())

    trio.run(crawl, clock=trio.testing.MockClock(autojump_threshold=0))
    return [line for line in capsys.readouterr().err.splitlines() if "pages/s" in line]


def test_without_a_terminal_there_is_a_plain_line_at_growing_intervals(capsys):
    lines = messages_of_100_seconds(logging.INFO, capsys)
    assert len(lines) == 4
    assert "4 pages, 4 items, 0.1 pages/s, 23 pending, 0 failed" in lines[-1]
    assert re.search("busy.test is paused until .*Retry-After", lines[-1])
    assert re.search("down.test is down since .*: HTTP 503", lines[-1])
    assert "a-slow.test is slowed to a request every 20 s" in lines[-1]


def test_quiet_means_no_progress(capsys):
    assert messages_of_100_seconds(logging.WARNING, capsys) == []


def test_the_display_is_not_imported_without_a_terminal(project, site):
    site.grow(2)
    project.spider(f"{site.url}/0")
    script = "import sys, spider; spider.Demo().start(); print('rich.live' in sys.modules)"
    assert project.python("-c", script).stdout == "False\n"


def in_a_terminal(project, *words, columns=80, **variables):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    env = {"PATH": os.environ["PATH"], "TERM": "xterm", "LANG": "C.UTF-8", **variables}
    command = [sys.executable, "-m", "crawlkit", "run", "spider.py", *words]
    written = b""
    with subprocess.Popen(
        command, cwd=project.path, env=env, stdin=theirs, stdout=theirs, stderr=theirs
    ):
        os.close(theirs)
        with suppress(OSError):
            while data := os.read(ours, 65_536):
                written += data
    os.close(ours)
    return written.decode()


def left_on_screen(written):
    lines, row = [""], 0
    for piece in CONTROL.split(written):
        if piece == "\n":
            row += 1
            lines += [""] * (row == len(lines))
        elif piece == "\x1b[1A":
            row -= 1
        elif piece == "\x1b[2K":
            lines[row] = ""
        elif not CONTROL.match(piece):
            lines[row] += piece
    return [line for line in lines if line]


@pytest.fixture
def slow_crawl(project, site):
    site.grow(12)
    site.pages["/9"] = status(400)
    project.spider(f"{site.url}/0", download_delay=0.1)


@pytest.mark.parametrize("columns", [30, 120])
def test_a_terminal_is_left_with_whole_messages_and_its_cursor(project, site, slow_crawl, columns):
    written = in_a_terminal(project, columns=columns)
    assert "pages/s" in written
    assert COLOUR.search(written)
    assert written.index("\x1b[?25h") < written.index("pages/s")
    screen = left_on_screen(written)
    assert screen[1][9:] == f"warning: failed  url={site.url}/9  cause=HTTP 400"
    assert screen[2].startswith("Run 1 of demo finished")
    assert "pages/s" not in "".join(screen)


def test_no_color(project, slow_crawl):
    written = in_a_terminal(project, NO_COLOR="1")
    assert "pages/s" in written
    assert not COLOUR.search(written)


def test_items_on_the_same_terminal_are_not_drawn_over(project, slow_crawl):
    assert "\x1b" not in in_a_terminal(project, "-o", "-")
