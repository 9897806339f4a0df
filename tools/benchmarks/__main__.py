"""Measures crawlkit. Each section prints a table and keeps it in .bench/SECTION.json."""

import argparse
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

from tools.benchmarks.crawlers import PEERS, peer_version
from tools.benchmarks.harness import KEPT, BenchError, Options

SECTIONS = ["speed"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/bench", description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)} (default: all)")
    add("--size", type=float, default=1.0, help="a share of the full size, such as 0.1")
    add("--repeats", type=int, default=3, help="runs to take the median of (default: 3)")
    add("--peer", action="append", choices=PEERS, help="only this peer; may be repeated")
    add("--no-peers", action="store_true", help="measure crawlkit alone")
    add("--results", type=Path, default=KEPT, metavar="FOLDER", help="in place of .bench")
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"there is no section {min(unknown)}. Choose from {', '.join(SECTIONS)}.")
    if not 0 < arguments.size <= 10 or arguments.repeats < 1:
        parser.error("--size must be above 0 and at most 10, and --repeats at least 1.")
    return arguments


def run_section(name: str, arguments: argparse.Namespace) -> None:
    peers = () if arguments.no_peers else tuple(arguments.peer or PEERS)
    for peer in peers:
        peer_version(peer)
    began, load = time.monotonic(), os.getloadavg()[0]
    # Not in /tmp, which may be memory, where an fsync is free.
    with tempfile.TemporaryDirectory(prefix=f"{name}-", dir=arguments.results) as folder:
        options = Options(Path(folder).resolve(), arguments.size, arguments.repeats, peers)
        table = import_module(f"tools.benchmarks.{name}").run(options)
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


def main() -> int:
    arguments = parse_arguments()
    arguments.results.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that servers are stopped.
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
