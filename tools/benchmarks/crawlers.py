"""Runs one workload through crawlkit and its peers, and checks that they agree."""

import json
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from statistics import median

from tools.benchmarks.harness import (
    KEPT,
    BenchError,
    Command,
    Options,
    Row,
    Usage,
    measure,
    scratch,
)

SPIDERS = Path(__file__).parent / "spiders"
CRAWLKIT = Path(sys.executable).parent / "crawlkit"
PEER_PYTHON = KEPT / "peers" / "bin" / "python"
PEERS = {"scrapy": "scrapy", "scrapling": "scrapling[fetchers]", "crawlee": "crawlee[parsel]"}
ITEMS = "items.jsonl"
COMMANDS: dict[str, Command] = {
    "crawlkit": [CRAWLKIT, "run", SPIDERS / "with_crawlkit.py", "-o", ITEMS],
    "scrapy": [PEER_PYTHON, "-m", "scrapy", "runspider", SPIDERS / "with_scrapy.py", "-o", ITEMS],
    "scrapling": [PEER_PYTHON, SPIDERS / "with_scrapling.py"],
    "crawlee": [PEER_PYTHON, SPIDERS / "with_crawlee.py"],
    "lxml": [sys.executable, SPIDERS / "with_lxml.py"],
    "sockets": [sys.executable, SPIDERS / "with_sockets.py"],
}


@dataclass(frozen=True)
class Workload:
    """What a spider is to do. It reads this from workload.json in its folder."""

    start_urls: list[str]
    fields: Mapping[str, str]
    at_once: int = 32
    per_host: int = 32
    hosts: list[str] = field(default_factory=lambda: ["127.0.0.1"])
    files: str = ""
    # For crawlkit and Scrapling: a function in spiders/extractors.py, and the site's authority.
    extractor: str = "fields"
    ca_file: str | None = None

    def save(self, folder: Path) -> None:
        (folder / "workload.json").write_text(json.dumps(asdict(self)))


@cache
def peer_version(name: str) -> str:
    """Installs the peer if it is absent."""
    ask = [PEER_PYTHON, "-c", f"import importlib.metadata as m; print(m.version({name!r}))"]
    if not PEER_PYTHON.exists():
        subprocess.run([sys.executable, "-m", "venv", PEER_PYTHON.parents[1]], check=True)
    if subprocess.run(ask, capture_output=True).returncode:
        print(f"Installing {name} into {PEER_PYTHON.parents[1]} ...", file=sys.stderr)
        subprocess.run([PEER_PYTHON, "-m", "pip", "install", "--quiet", PEERS[name]], check=True)
    return subprocess.check_output(ask, text=True).strip()


def label(name: str) -> str:
    if name in PEERS:
        return f"{name.capitalize()} {peer_version(name)}"
    return name if name == "crawlkit" else f"{name} alone"


def read_items(folder: Path) -> list[dict[str, str]]:
    return [json.loads(line) for line in (folder / ITEMS).read_bytes().splitlines()]


class Contest:
    """Crawls that must all give the same items, each from an empty folder."""

    def __init__(self, workload: Workload, options: Options, item_count: int | None = None):
        self.workload = workload
        self.options = options
        self.item_count = item_count
        self._agreed: Counter[str] | None = None

    def crawl(self, name: str, env: Mapping[str, str] | None = None) -> Usage:
        shown = label(name)  # First, since it installs a peer.
        with scratch(self.options.folder / name) as folder:
            self.workload.save(folder)
            usage = measure(COMMANDS[name], folder, env)
            self._check(name, read_items(folder))
        print(f"  {shown}: {usage.cpu:.2f} s CPU, {usage.wall:.2f} s", file=sys.stderr)
        return usage

    def compare(self, names: Iterable[str]) -> list[Row]:
        """A row of medians each. They take turns, so that a busy minute is shared among them."""
        runs: dict[str, list[Usage]] = {name: [] for name in names}
        for _ in range(self.options.repeats):
            for name, usages in runs.items():
                usages.append(self.crawl(name))
        ours = median(usage.cpu for usage in runs["crawlkit"])
        rows: list[Row] = []
        for name, usages in runs.items():
            cpu = sorted(usage.cpu for usage in usages)
            rows.append(
                {
                    "crawler": label(name),
                    "CPU s": median(cpu),
                    "range": f"{cpu[0]:.2f} to {cpu[-1]:.2f}",
                    "× crawlkit": median(cpu) / ours,
                    "wall s": median(usage.wall for usage in usages),
                }
            )
        return rows

    def _check(self, name: str, items: list[dict[str, str]]) -> None:
        if self.item_count is None:
            self.item_count = len(items)
        if len(items) != self.item_count or not items:
            raise BenchError(f"{label(name)} gave {len(items)} items, not {self.item_count}.")
        found = Counter(json.dumps(item, sort_keys=True) for item in items)
        self._agreed = self._agreed or found
        if odd := found - self._agreed:
            raise BenchError(f"{label(name)} gave an item that crawlkit did not: {min(odd)}")
