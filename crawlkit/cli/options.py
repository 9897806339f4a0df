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


class _CommandParser(ArgumentParser):
    """Lets options stand between positionals, as in `shell shop.py -s timeout=5 URL`."""

    _intermixing = False

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if self._intermixing:  # Some versions of argparse call back here.
            return super().parse_known_args(args, namespace)
        self._intermixing = True
        try:
            return self.parse_known_intermixed_args(args, namespace)
        finally:
            self._intermixing = False


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="crawlkit",
        description="The crawler you can kill: the same command always continues.",
        epilog=_EXIT_CODES,
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"crawlkit {VERSION}")
    commands = parser.add_subparsers(
        dest="command", required=True, metavar="COMMAND", parser_class=_CommandParser
    )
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


def _outputs(parser: ArgumentParser, purpose: str) -> None:
    _repeated(parser, "-o", "--output", dest="outputs", metavar="OUT", help=purpose)


def _run_number(parser: ArgumentParser) -> None:
    parser.add_argument("--run", type=int, metavar="N", help="the run with this number")


def _crawling(parser: ArgumentParser) -> None:
    """The options of the commands that fetch."""
    kinds = ".jsonl, .json, .csv, .sqlite, .parquet, .xlsx, -, mongodb:// or redis://"
    _outputs(parser, f"where items go: {kinds}")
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
    parser.add_argument(
        "--urls", metavar="FILE", help="start from these URLs, one a line; - reads standard input"
    )


@_command("retry", "try the failed requests again, and follow on from them", "--status 503")
def _retry(parser: ArgumentParser) -> None:
    _job(parser)
    _crawling(parser)
    _repeated(parser, "--status", type=int, metavar="N", help="only those that had this status")


@_command("replay", "crawl again offline, from stored pages, with today's code", "--commit")
def _replay(parser: ArgumentParser) -> None:
    _job(parser)
    _outputs(parser, "write the replayed items here")
    _settings(parser)
    _run_number(parser)
    parser.add_argument("--url", help="run one page, and show what it yields")
    parser.add_argument("--pdb", action="store_true", help="stop in the callback that raises")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--commit", action="store_true", help="mend the job and its outputs")
    mode.add_argument("--verify", action="store_true", help="check the tables against the log")
    mode.add_argument("--rebuild", action="store_true", help="make the tables anew from the log")
    mode.add_argument("--until", type=int, metavar="SEQ", help="show the job as of an event")
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
    parser.add_argument("-v", "--verbose", action="store_true", help="a line for each request")


@_command("compact", "forget old URLs and pages, and give disk back", "--older-than 30d")
def _compact(parser: ArgumentParser) -> None:
    _job(parser)
    parser.add_argument("--older-than", metavar="AGE", help="forget URLs last fetched before (90d)")
    parser.add_argument("--keep-last", type=int, metavar="N", help="keep the N most recent URLs")
    parser.add_argument("--drop-pages", action="store_true", help="delete every stored page")
    parser.add_argument("--drop-items", action="store_true", help="delete finished runs' items")
    parser.add_argument("--dry-run", action="store_true", help="only say what would go")
    parser.add_argument("--json", action="store_true", help="print the counts as one JSON object")


@_command("status", "show how far the job has got", "--json")
def _status(parser: ArgumentParser) -> None:
    _job(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


@_command("failed", "list the requests that failed, and why", "--json")
def _failed(parser: ArgumentParser) -> None:
    _job(parser)
    parser.add_argument("--json", action="store_true", help="print a JSON object a line")


@_command("log", "print the job's events", "--kind RequestFailed --run 3")
def _log(parser: ArgumentParser) -> None:
    _job(parser)
    _repeated(parser, "--kind", dest="kinds", metavar="KIND", help="only events of this kind")
    parser.add_argument("--url", help="only events whose URL holds this text")
    _run_number(parser)
    parser.add_argument("-f", "--follow", action="store_true", help="wait for more events")
    parser.add_argument("--json", action="store_true", help="print a JSON object a line")


@_command("why", "explain how a URL was reached, and what became of it", "https://example.com/a")
def _why(parser: ArgumentParser) -> None:
    _job(parser)
    parser.add_argument("url", metavar="URL")


@_command("export", "write items from the job's log", "-o books.xlsx")
def _export(parser: ArgumentParser) -> None:
    _job(parser)
    _outputs(parser, "where the items go")
    _settings(parser)
    _run_number(parser)


@_command("report", "write one HTML page about the run", "-o report.html")
def _report(parser: ArgumentParser) -> None:
    _job(parser)
    parser.add_argument("-o", "--output", default="report.html", metavar="FILE", help="the page")
    _run_number(parser)


@_command("new", "write a starter spider", "shop https://shop.example/")
def _new(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the spider goes in NAME.py")
    parser.add_argument("url", metavar="URL", nargs="?", help="where it starts")


@_command("shell", "open a prompt with `response` loaded", "https://shop.example/")
def _shell(parser: ArgumentParser) -> None:
    _job(parser)
    parser.add_argument("url", metavar="URL")
    _settings(parser)
    parser.add_argument("--stored", action="store_true", help="use the job's copy of the page")


@_command("completion", "print a shell's completion script", "bash >> ~/.bashrc")
def _completion(parser: ArgumentParser) -> None:
    parser.add_argument("shell", choices=["bash", "zsh"])
