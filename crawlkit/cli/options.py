"""The syntax of every command, as a table from which the parser and shell completion are built.

This module imports nothing heavy, so that `--help` is quick. The command `x` is run by the module
`crawlkit.cli.commands.x`, whose `Options` class has a field for each of its arguments here.
"""

from argparse import ArgumentParser, ArgumentTypeError, RawDescriptionHelpFormatter
from collections.abc import Sequence
from typing import Any, NamedTuple

from crawlkit.version import VERSION

_EXIT_CODES = """exit codes:
  0 done, or paused by a limit    4 paused by an outage
  1 error                         5 held, since it differs from earlier runs
  2 usage                         130, 143 paused by a signal
  3 finished with failures"""


class Argument:
    """An option or a positional argument, described as for `ArgumentParser.add_argument`."""

    def __init__(self, *names: str, **details: Any) -> None:
        self.names = names
        self.details = details

    @property
    def is_positional(self) -> bool:
        return not self.names[0].startswith("-")


class Subcommand(NamedTuple):
    """A command's name, help and arguments. At most one of `exclusive` may be given."""

    name: str
    summary: str
    example: str
    arguments: Sequence[Argument]
    exclusive: Sequence[Argument] = ()


def _flag(*names: str, help: str) -> Argument:
    return Argument(*names, action="store_true", help=help)


def _repeated(*names: str, **details: Any) -> Argument:
    return Argument(*names, action="append", default=[], **details)


def _outputs(help: str) -> Argument:
    return _repeated("-o", "--output", dest="outputs", metavar="OUT", help=help)


def _name_and_value(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not name.strip():
        raise ArgumentTypeError("write it as NAME=VALUE")
    return name.strip(), value


_SPIDER_HELP = "the spider's file (FILE:Name picks one of several), or a URL to mirror"
_JOB_OPTIONS = [
    Argument("--job", help="the job's folder or redis:// URL (default: .crawlkit/NAME)"),
    _repeated(
        "-a",
        dest="arguments",
        type=_name_and_value,
        metavar="NAME=VALUE",
        help="an argument for the spider; each set of arguments has a job of its own",
    ),
]
# The arguments by which a command finds its job.
_JOB = [Argument("spider", metavar="SPIDER.py", nargs="?", help=_SPIDER_HELP), *_JOB_OPTIONS]
_SETTINGS = _repeated(
    "-s", dest="settings", type=_name_and_value, metavar="NAME=VALUE", help="a setting"
)
_RUN_NUMBER = Argument("--run", type=int, metavar="N", help="the run with this number")
_VERBOSE = _flag("-v", "--verbose", help="a line for each request")
_JSON_LINES = _flag("--json", help="print a JSON object a line")
# The options of the commands that start a crawl.
_CRAWLING = [
    _outputs(
        "where items go: .jsonl, .csv (both also .gz or .zst), .json, .sqlite, .parquet, .xlsx,"
        " -, postgresql://, mongodb://, redis:// or s3://"
    ),
    _repeated(
        "-O",
        "--overwrite",
        dest="overwritten",
        metavar="FILE",
        help="as -o, but replace a file that this job did not write",
    ),
    _SETTINGS,
    _repeated("--plugin", dest="plugins", metavar="MODULE:Class", help="add a plugin"),
    _flag("--json", help="print the stats as one JSON object"),
    _VERBOSE,
    _flag("-q", "--quiet", help="only warnings and errors"),
    Argument("--log-file", metavar="FILE", help="append the messages as JSON lines"),
    Argument("--metrics", metavar="FILE", help="keep a Prometheus text file current"),
]

COMMANDS = [
    Subcommand(
        "run",
        "crawl, or continue the crawl that was stopped",
        "shop.py -o books.csv",
        [
            Argument("spider", metavar="SPIDER.py", help=_SPIDER_HELP),
            *_JOB_OPTIONS,
            *_CRAWLING,
            _flag("--fresh", help="abandon an unfinished run"),
            _flag("--incremental", help="deliver only what is new"),
            Argument(
                "--urls",
                metavar="FILE",
                help="start from this list or CSV file of URLs; - reads standard input",
            ),
        ],
    ),
    Subcommand(
        "retry",
        "fetch failed requests and doubtful pages again, and follow on from them",
        "--status 503",
        [
            *_JOB,
            *_CRAWLING,
            _repeated(
                "--status",
                dest="statuses",
                type=int,
                metavar="N",
                help="only those that had this status",
            ),
        ],
    ),
    Subcommand(
        "accept", "publish a held run, and make it the baseline", "shop.py", [*_JOB, *_CRAWLING]
    ),
    Subcommand(
        "replay",
        "crawl again offline, from stored pages, with today's code",
        "--commit",
        [
            *_JOB,
            _outputs("write the replayed items here"),
            _SETTINGS,
            _RUN_NUMBER,
            Argument("--url", help="run one page, and show what it yields"),
            _flag("--pdb", help="stop in the callback that raises"),
            _flag("--json", help="print the result as one JSON object"),
            _VERBOSE,
        ],
        exclusive=[
            _flag("--commit", help="correct the job and its outputs"),
            _flag("--verify", help="check the tables against the log"),
            _flag("--rebuild", help="rebuild the tables from the log"),
            Argument("--until", type=int, metavar="SEQ", help="show the job as of an event"),
        ],
    ),
    Subcommand(
        "repair",
        "propose new selectors after a redesign, as a diff of the spider",
        "shop.py --apply",
        [
            *_JOB,
            _SETTINGS,
            Argument(
                "--run",
                type=int,
                metavar="N",
                help="learn from that run's pages (default: the last accepted)",
            ),
            _flag("--apply", help="write the new selectors into the spider's file"),
            _flag("--json", help="print the result as one JSON object"),
            _VERBOSE,
        ],
    ),
    Subcommand(
        "compact",
        "forget old URLs and pages, and give disk back",
        "--older-than 30d",
        [
            *_JOB,
            Argument("--older-than", metavar="AGE", help="forget URLs last fetched before (90d)"),
            Argument("--keep-last", type=int, metavar="N", help="keep the N most recent URLs"),
            _flag("--drop-pages", help="delete every stored page"),
            _flag("--drop-items", help="delete finished runs' items"),
            _flag("--dry-run", help="only say what would go"),
            _flag("--json", help="print the counts as one JSON object"),
        ],
    ),
    Subcommand(
        "status",
        "show how far the job has got",
        "--json",
        [
            *_JOB,
            _flag("--all", help="list every job under this folder, one a line"),
            _flag("--json", help="print a JSON object for each job"),
        ],
    ),
    Subcommand(
        "changes",
        "show the items that were added, changed and removed",
        "--since 7d -o week.csv",
        [
            *_JOB,
            _repeated(
                "--key",
                dest="keys",
                metavar="VALUE",
                help="one item's history; for a key of several fields, repeat it as FIELD=VALUE",
            ),
            _JSON_LINES,
            _outputs("write the changes to this file"),
        ],
        exclusive=[
            _RUN_NUMBER,
            Argument("--since", metavar="AGE", help="the runs accepted in this time (7d)"),
        ],
    ),
    Subcommand(
        "failed",
        "list the requests that failed, and why",
        "--json",
        [
            *_JOB,
            _flag("--doubtful", help="list the doubtful and believed pages instead"),
            _JSON_LINES,
        ],
    ),
    Subcommand(
        "log",
        "print the job's events",
        "--kind RequestFailed --run 3",
        [
            *_JOB,
            _repeated("--kind", dest="kinds", metavar="KIND", help="only events of this kind"),
            Argument("--url", help="only events whose URL holds this text"),
            _RUN_NUMBER,
            _flag("-f", "--follow", help="wait for more events"),
            _JSON_LINES,
        ],
    ),
    Subcommand(
        "why",
        "explain how a URL was reached, and what became of it",
        "https://example.com/a",
        [*_JOB, Argument("url", metavar="URL")],
    ),
    Subcommand(
        "export",
        "write items, or stored pages as WARC, from the job's log",
        "-o books.xlsx",
        [*_JOB, _outputs("where the items go"), _SETTINGS, _RUN_NUMBER],
    ),
    Subcommand(
        "report",
        "write one HTML page about the run",
        "-o report.html",
        [
            *_JOB,
            Argument("-o", "--output", default="report.html", metavar="FILE", help="the page"),
            _RUN_NUMBER,
        ],
    ),
    Subcommand(
        "new",
        "write a starter spider",
        "shop https://shop.example/",
        [
            Argument("name", metavar="NAME", help="the spider goes in NAME.py"),
            Argument("url", metavar="URL", nargs="?", help="where it starts"),
        ],
    ),
    Subcommand(
        "shell",
        "open a prompt with `response` loaded",
        "https://shop.example/",
        [
            *_JOB,
            Argument("url", metavar="URL"),
            _SETTINGS,
            _flag("--stored", help="use the job's copy of the page"),
        ],
    ),
    Subcommand(
        "completion",
        "print a shell's completion script",
        "bash >> ~/.bashrc",
        [Argument("shell", choices=["bash", "zsh"])],
    ),
]


class _IntermixedParser(ArgumentParser):
    """Lets options stand between positionals, as in `shell shop.py -s timeout=5 URL`."""

    _is_parsing = False

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        # In some versions of Python, parse_known_intermixed_args calls this method again.
        if self._is_parsing:
            return super().parse_known_args(args, namespace)
        self._is_parsing = True
        try:
            return self.parse_known_intermixed_args(args, namespace)
        finally:
            self._is_parsing = False


def build_parser() -> ArgumentParser:
    """Build the command line's parser. Its result has the command's name in `command`."""
    parser = ArgumentParser(
        prog="crawlkit",
        description="The crawler you can kill: the same command always continues.",
        epilog=_EXIT_CODES,
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"crawlkit {VERSION}")
    subparsers = parser.add_subparsers(
        dest="command", required=True, metavar="COMMAND", parser_class=_IntermixedParser
    )
    for command in COMMANDS:
        subparser = subparsers.add_parser(
            command.name,
            help=command.summary,
            description=f"{command.summary[0].upper()}{command.summary[1:]}.",
            epilog=f"example:\n  crawlkit {command.name} {command.example}",
            formatter_class=RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        for argument in command.arguments:
            subparser.add_argument(*argument.names, **argument.details)
        if command.exclusive:
            group = subparser.add_mutually_exclusive_group()
            for argument in command.exclusive:
                group.add_argument(*argument.names, **argument.details)
    return parser
