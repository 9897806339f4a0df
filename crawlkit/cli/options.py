"""Every command's options. This imports nothing heavy, so `--help` is quick.

The command `x` is run by `main(options)` in `crawlkit.cli.x`.
"""

from argparse import ArgumentParser, ArgumentTypeError, RawDescriptionHelpFormatter
from collections.abc import Callable
from typing import Any

from crawlkit.version import VERSION

Define = Callable[[ArgumentParser], None]
_COMMANDS: list[tuple[str, str, str, Define]] = []

_EXIT_CODES = """exit codes:
  0 done, or paused by max_pages    3 finished with failures
  1 error                           4 paused by an outage
  2 usage                           130, 143 paused by a signal"""


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="crawlkit",
        description="The crawler you can kill: the same command always continues.",
        epilog=_EXIT_CODES,
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"crawlkit {VERSION}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary, example, define in _COMMANDS:
        command = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=f"example:\n  crawlkit {name} {example}",
            formatter_class=RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        define(command)
    return parser


def _command(name: str, summary: str, example: str) -> Callable[[Define], Define]:
    def register(define: Define) -> Define:
        _COMMANDS.append((name, summary, example, define))
        return define

    return register


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not name.strip():
        raise ArgumentTypeError("write it as NAME=VALUE")
    return name.strip(), value


def _repeated(parser: ArgumentParser, *flags: str, **details: Any) -> None:
    parser.add_argument(*flags, action="append", default=[], **details)


def _job(parser: ArgumentParser, *, spider_required: bool = False) -> None:
    """The options by which every command finds its job."""
    parser.add_argument(
        "spider",
        metavar="SPIDER.py",
        nargs=None if spider_required else "?",
        help="the spider's file; FILE:Name picks one of several",
    )
    parser.add_argument("--job", help="the job's folder or redis:// URL (default: .crawlkit/NAME)")
    _repeated(
        parser,
        "-a",
        dest="arguments",
        type=_pair,
        metavar="NAME=VALUE",
        help="an argument for the spider; each set of arguments has a job of its own",
    )


def _settings(parser: ArgumentParser) -> None:
    _repeated(parser, "-s", dest="settings", type=_pair, metavar="NAME=VALUE", help="a setting")


def _crawling(parser: ArgumentParser) -> None:
    """The options of the commands that fetch."""
    _repeated(
        parser,
        "-o",
        "--output",
        dest="outputs",
        metavar="OUT",
        help="where items go: .jsonl, .json, .csv, .sqlite, .parquet, .xlsx, -, mongodb://, redis://",
    )
    _repeated(
        parser,
        "-O",
        "--overwrite",
        dest="overwritten",
        metavar="FILE",
        help="as -o, but replace a file that this job did not write",
    )
    _settings(parser)
    _repeated(parser, "--plugin", dest="plugins", metavar="MODULE:Class", help="add a plugin")
    parser.add_argument("--json", action="store_true", help="print the stats as one JSON object")
    parser.add_argument("-v", "--verbose", action="store_true", help="a line for each request")
    parser.add_argument("-q", "--quiet", action="store_true", help="only warnings and errors")
    parser.add_argument("--log-file", metavar="FILE", help="append the messages as JSON lines")


@_command("run", "crawl, or continue the crawl that was stopped", "shop.py -o books.csv")
def _run(parser: ArgumentParser) -> None:
    _job(parser, spider_required=True)
    _crawling(parser)
    parser.add_argument("--fresh", action="store_true", help="abandon an unfinished run")
    parser.add_argument("--incremental", action="store_true", help="deliver only what is new")
