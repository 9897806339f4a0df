"""Measures crawlkit. Each section prints a table and keeps it in .bench/SECTION.json."""

import argparse
import compileall
import json
import os
import platform
import signal
import sys
import tempfile
import time
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

from tools.benchmarks import chart
from tools.benchmarks.crawlers import PEERS
from tools.benchmarks.harness import KEPT, ROOT, BenchError, Options, Process, Table
from tools.benchmarks.scale import CASES

SECTIONS = [
    "speed",
    "manual",
    "workloads",
    "nights",
    "scrapy_spider",
    "paths",
    "kills",
    "hosts",
    "fsync",
    "scale",
    "startup",
    "outputs",
    "history",
    "cluster",
]
CHART = ROOT / "docs" / "performance.svg"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/bench", description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)} (default: all)")
    add("--size", type=float, default=1.0, help="a share of the full size, such as 0.1")
    add("--repeats", type=int, default=3, help="runs to take the median of (default: 3)")
    add("--peer", action="append", choices=PEERS, help="only this peer; may be repeated")
    add("--no-peers", action="store_true", help="measure crawlkit alone")
    add("--case", action="append", choices=CASES, help="scale: only this case; may be repeated")
    add("--output", action="append", help="outputs: a file name or database URL; may be repeated")
    add("--manual", type=Path, default=Options.manual, metavar="FOLDER", help="other real pages")
    add("--results", type=Path, default=KEPT, metavar="FOLDER", help="in place of .bench")
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"there is no section {min(unknown)}. Choose from {', '.join(SECTIONS)}.")
    if not 0 < arguments.size <= 10 or arguments.repeats < 1:
        parser.error("--size must be above 0 and at most 10, and --repeats at least 1.")
    return arguments


def measure_section(name: str, options: Options) -> Table:
    module = f"tools.benchmarks.{name}"
    if name != "cluster":
        return import_module(module).run(options)
    # It has one size, and prints several tables of its own.
    with Process([sys.executable, "-m", module], options.folder, {"PYTHONPATH": str(ROOT)}) as own:
        own.finish()
        return Table("A job in Redis", [], own.output().splitlines())


def run_section(name: str, arguments: argparse.Namespace) -> None:
    peers = () if arguments.no_peers else tuple(arguments.peer or PEERS)
    began, load = time.monotonic(), os.getloadavg()[0]
    # Not in /tmp, which may be memory, where an fsync is free.
    with tempfile.TemporaryDirectory(prefix=f"{name}-", dir=arguments.results) as folder:
        options = Options(
            folder=Path(folder).resolve(),
            size=arguments.size,
            repeats=arguments.repeats,
            peers=peers,
            manual=arguments.manual.resolve(),
            cases=arguments.case or (),
            outputs=arguments.output or (),
        )
        table = measure_section(name, options)
    seconds = time.monotonic() - began
    print(f"\n{name}: {table.markdown()}\n\nTook {seconds:.0f} s, from a load of {load:.1f}.\n")
    record = asdict(table) | {
        "size": options.size,
        "repeats": options.repeats,
        "seconds": seconds,
        "load": load,
        "machine": f"{platform.platform()}, {os.cpu_count()} cores",
        "python": platform.python_version(),
    }
    (arguments.results / f"{name}.json").write_text(json.dumps(record, indent=1))
    if name == "speed" and options.size == 1 and set(peers) == set(PEERS):
        CHART.write_text(chart.draw(table), encoding="utf-8")


def main() -> int:
    arguments = parse_arguments()
    arguments.results.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that servers are stopped.
    compileall.compile_dir(ROOT / "crawlkit", quiet=2)  # As pip does for the peers.
    failed = False
    for name in arguments.sections or SECTIONS:
        try:
            run_section(name, arguments)
        except BenchError as error:
            print(f"{name}: {error}", file=sys.stderr)
            failed = True
        except KeyboardInterrupt:
            return 130
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
