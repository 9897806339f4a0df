"""How long a command takes to answer."""

import sys
from statistics import median

from tools.benchmarks.crawlers import CRAWLKIT
from tools.benchmarks.harness import Command, Options, Row, Table, measure

COMMANDS: dict[str, Command] = {
    "crawlkit --help": [CRAWLKIT, "--help"],
    "crawlkit run --help": [CRAWLKIT, "run", "--help"],
    "from crawlkit import Spider": [sys.executable, "-c", "from crawlkit import Spider"],
    "Python alone": [sys.executable, "-c", "pass"],
}


def run(options: Options) -> Table:
    runs = options.scaled(5) * options.repeats
    rows: list[Row] = []
    for name, command in COMMANDS.items():
        usages = [measure(command, options.folder) for _ in range(runs)]
        wall, cpu = median(u.wall for u in usages), median(u.cpu for u in usages)
        rows.append({"command": name, "wall s": wall, "CPU s": cpu})
    return Table(f"The median of {runs} starts", rows)
