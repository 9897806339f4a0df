"""The manual, crawled through ten SIGKILLs, against the pages that `wget -r` reaches."""

import time
from collections import Counter
from pathlib import Path

from tools.benchmarks.crawlers import COMMANDS, Workload, read_items
from tools.benchmarks.harness import BenchError, Options, Process, Row, Table, require, scratch
from tools.benchmarks.manual import FIELDS, START, require_manual
from tools.benchmarks.servers import nginx

KILLS = 10
WGET_MET_A_404 = 8


class AccessLog:
    """The pages that nginx serves from now on."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._read = path.stat().st_size
        self._served: Counter[bytes] = Counter()

    def served(self) -> Counter[bytes]:
        with self._path.open("rb") as log:
            log.seek(self._read)
            whole, newline, _ = log.read().rpartition(b"\n")
        self._read += len(whole + newline)
        paths = (line.split()[6] for line in whole.splitlines())
        self._served.update(path for path in paths if path.endswith(b".html"))
        return self._served


def _wget(origin: str, folder: Path) -> tuple[set[str], float]:
    command = [require("wget", "wget"), "--no-config", "-q", "-r", "-l", "inf", "-nH"]
    with Process([*command, origin + START], folder) as wget:
        usage = wget.finish(allowed_code=WGET_MET_A_404)
    return {f"{origin}/{file.relative_to(folder)}" for file in folder.rglob("*.html")}, usage.wall


def _crawl(folder: Path, log: AccessLog, reached: set[str], kills: int) -> Row:
    began, killed = time.monotonic(), 0
    for kill in range(1, kills + 1):
        mark = len(reached) * kill / (kills + 1)
        with Process(COMMANDS["crawlkit"], folder) as crawl:
            crawl.wait_until(lambda mark=mark: len(log.served()) >= mark, pause=0.002)
            killed += not crawl.has_ended()
    with Process(COMMANDS["crawlkit"], folder) as crawl:
        crawl.finish()
    seconds = time.monotonic() - began
    urls = Counter(item["url"] for item in read_items(folder))
    return {
        "crawler": "crawlkit",
        "kills": killed,
        "pages": urls.total(),
        "lost": len(reached - urls.keys()),
        "doubled": urls.total() - len(urls),
        "extra": len(urls.keys() - reached),
        "fetched again": log.served().total() - len(log.served()),
        "wall s": seconds,
    }


def run(options: Options) -> Table:
    require_manual(options)
    access_log = options.folder / "access.log"
    rows: list[Row] = []
    with nginx(options.manual, options.folder, access_log) as origin:
        with scratch(options.folder / "wget") as folder:
            reached, seconds = _wget(origin, folder)
        for kills in (0, options.scaled(KILLS, 2)):
            with scratch(options.folder / "crawl") as folder:
                Workload([origin + START], FIELDS).save(folder)
                rows.append(_crawl(folder, AccessLog(access_log), reached, kills))
    wget: Row = {"crawler": "wget -r", "kills": 0, "pages": len(reached), "wall s": seconds}
    table = Table(f"{options.manual}, with SIGKILL at even steps of the way", [*rows, wget])
    if any(row["lost"] or row["doubled"] or row["extra"] for row in rows):
        raise BenchError(f"crawlkit and wget disagree.\n{table.markdown()}")
    return table
