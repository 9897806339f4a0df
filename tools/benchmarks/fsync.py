"""The shop again, on a disk whose every fsync takes 10 ms."""

from pathlib import Path
from statistics import median

from tools.benchmarks.crawlers import label
from tools.benchmarks.harness import BenchError, Options, Row, Table, measure, require
from tools.benchmarks.speed import shop_contest

PLAIN, SLOW, SLOWER = "as it is", "slow fsync", "slow fsync and O_DSYNC"


def run(options: Options) -> Table:
    shim, tally = options.folder / "slow_sync.so", options.folder / "syncs"
    source = Path(__file__).with_name("slow_sync.c")
    compiler = require("cc", "gcc")
    measure([compiler, "-shared", "-fPIC", "-O2", "-o", shim, source, "-ldl"], options.folder)
    slow = {"LD_PRELOAD": str(shim), "SYNC_TALLY": str(tally)}
    disks = {PLAIN: {}, SLOW: slow, SLOWER: slow | {"SLOW_DSYNC": "1"}}
    runs: dict[tuple[str, str], list[tuple[float, int]]] = {}
    with shop_contest(options) as contest:

        def crawl(name: str, disk: str) -> None:
            tally.write_bytes(b"")
            wall = contest.crawl(name, disks[disk]).wall
            runs.setdefault((name, disk), []).append((wall, tally.stat().st_size))

        for _ in range(options.repeats):
            for disk in disks:
                crawl("crawlkit", disk)
        # A peer that never syncs cannot be slowed, and one run shows that.
        for peer in options.peers:
            crawl(peer, SLOWER)
    if not all(syncs for _, syncs in runs["crawlkit", SLOW]):
        raise BenchError("The shim saw no fsync, so this Python ignores LD_PRELOAD.")
    plain = median(wall for wall, _ in runs["crawlkit", PLAIN])
    rows: list[Row] = []
    for (name, disk), results in runs.items():
        wall = median(wall for wall, _ in results)
        slowed = disk != PLAIN
        rows.append(
            {
                "crawler": label(name),
                "disk": disk,
                "syncs": round(median(syncs for _, syncs in results)) if slowed else None,
                "wall s": wall,
                "more": f"{wall / plain - 1:+.0%}" if slowed and name == "crawlkit" else None,
            }
        )
    return Table(f"{contest.item_count:,} shop pages, with 10 ms added to each sync", rows)
