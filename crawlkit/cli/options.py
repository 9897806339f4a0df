"""Every command's options, from which the parser, the help and shell completion are built.

This module imports nothing heavy, so that `--help` is quick. The command `x` is run by
`crawlkit.cli.commands.x.main`, which is given an instance of its class here.
"""

from argparse import Action, ArgumentError, ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Sequence
from typing import Any, ClassVar

from crawlkit.version import VERSION

# These say how a command's work went. docs/guarantees.md lists all the codes.
EXIT_FAILURES = 3  # It ended, but left some of its work undone.
EXIT_OUTAGE = 4
EXIT_HELD = 5
_EXIT_CODES = """exit codes:
  0 done, or paused by a limit    4 paused by an outage
  1 error                         5 held, since it differs from earlier runs
  2 usage                         130, 143 paused by a signal
  3 finished with failures"""


class Argument:
    """An option, or with no `flags` a positional argument. `details` are for `add_argument`.

    A command takes at most one of its `exclusive` arguments. When a crawl's summary suggests
    running the same command again, it leaves out those that have `repeat=False`.
    """

    def __init__(
        self, *flags: str, exclusive: bool = False, repeat: bool = True, **details: Any
    ) -> None:
        self.flags = flags
        self.exclusive = exclusive
        self.repeat = repeat
        self.details = details


# These return Any so that a field can be annotated with the type of its parsed value.


def _argument(*flags: str, **details: Any) -> Any:
    return Argument(*flags, **details)


def _flag(*flags: str, **details: Any) -> Any:
    return Argument(*flags, action="store_true", **details)


def _list(*flags: str, **details: Any) -> Any:
    return Argument(*flags, action="append", default=[], **details)


def _pairs(*flags: str, **details: Any) -> Any:
    return Argument(*flags, action=_AddPair, default={}, metavar="NAME=VALUE", **details)


class _AddPair(Action):
    """Collects a repeated NAME=VALUE option in a dict. The last value of a name wins."""

    def __call__(self, parser: Any, namespace: Any, text: Any, option_string: Any = None) -> None:
        name, equals, value = text.partition("=")
        if not equals or not name.strip():
            raise ArgumentError(self, "write it as NAME=VALUE")
        setattr(namespace, self.dest, {**getattr(namespace, self.dest), name.strip(): value})


def _outputs(help: str) -> Any:
    return _list("-o", "--output", metavar="OUT", help=help)


def _run_number(help: str = "the run with this number", **details: Any) -> Any:
    return _argument("--run", type=int, metavar="N", help=help, **details)


def _json(help: str = "print a JSON object a line") -> Any:
    return _flag("--json", help=help, repeat=False)


_SPIDER_HELP = "the spider's file (FILE:Name picks one of several), or a URL to mirror"
_SETTINGS = _pairs("-s", help="a setting")
_VERBOSE = _flag("-v", "--verbose", help="a line for each request", repeat=False)

COMMANDS: dict[str, type["Options"]] = {}


class Options:
    """A parsed command line. A subclass that has a `command` is one of the commands."""

    command: ClassVar[str]
    summary: ClassVar[str]
    example: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "command" in vars(cls):
            COMMANDS[cls.command] = cls

    def __init__(self, **values: Any) -> None:
        vars(self).update(values)

    @classmethod
    def declared(cls) -> dict[str, Argument]:
        """Return the class's arguments by the names of their fields, its base classes' first."""
        members = {name: value for kind in cls.__mro__[::-1] for name, value in vars(kind).items()}
        return {name: value for name, value in members.items() if isinstance(value, Argument)}


class JobOptions(Options):
    """The options by which a command finds its job."""

    spider: str | None = _argument(metavar="SPIDER.py", nargs="?", help=_SPIDER_HELP)
    job: str | None = _argument(
        "--job", help="the job's folder or redis:// URL (default: .crawlkit/NAME)"
    )
    arguments: dict[str, str] = _pairs(
        "-a", help="an argument for the spider; each set of arguments has a job of its own"
    )


class CrawlOptions(JobOptions):
    """The options of the commands that start a crawl."""

    outputs: list[str] = _outputs(
        "where items go: .jsonl, .csv (both also .gz or .zst), .json, .sqlite, .parquet, .xlsx,"
        " -, postgresql://, mongodb://, redis:// or s3://"
    )
    overwritten: list[str] = _list(
        "-O",
        "--overwrite",
        metavar="FILE",
        help="as -o, but replace a file that this job did not write",
    )
    plugins: list[str] = _list("--plugin", metavar="MODULE:Class", help="add a plugin")
    settings: dict[str, str] = _SETTINGS
    json: bool = _json("print the stats as one JSON object")
    verbose: bool = _VERBOSE
    quiet: bool = _flag("-q", "--quiet", help="only warnings and errors", repeat=False)
    log_file: str | None = _argument(
        "--log-file", metavar="FILE", help="append the messages as JSON lines", repeat=False
    )
    metrics: str | None = _argument(
        "--metrics", metavar="FILE", help="keep a Prometheus text file current"
    )


class RunOptions(CrawlOptions):
    command = "run"
    summary = "crawl, or continue the crawl that was stopped"
    example = "shop.py -o books.csv"

    spider: str = _argument(metavar="SPIDER.py", help=_SPIDER_HELP)
    fresh: bool = _flag("--fresh", help="abandon an unfinished run", repeat=False)
    incremental: bool = _flag("--incremental", help="deliver only what is new")
    full: bool = _flag("--full", help="in an incremental job, skip no page that was done before")
    urls: str | None = _argument(
        "--urls",
        metavar="FILE",
        help="start from this list or CSV file of URLs; - reads standard input",
    )
    include: list[str] = _list("--include", metavar="REGEX", help="only these URLs give items")
    exclude: list[str] = _list("--exclude", metavar="REGEX", help="do not fetch these URLs")
    browser: bool = _flag("--browser", help="render each page in a browser")


class RetryOptions(CrawlOptions):
    command = "retry"
    summary = "fetch failed requests and doubtful pages again, and follow on from them"
    example = "--status 503"

    statuses: list[int] = _list(
        "--status", type=int, metavar="N", help="only those that had this status"
    )


class AcceptOptions(CrawlOptions):
    command = "accept"
    summary = "publish a held run, and make it the baseline"
    example = "shop.py"


class ReplayOptions(JobOptions):
    command = "replay"
    summary = "crawl again offline, from stored pages, with today's code"
    example = "--commit"

    outputs: list[str] = _outputs("write the replayed items here")
    settings: dict[str, str] = _SETTINGS
    run: int | None = _run_number()
    url: str | None = _argument("--url", help="run one page, and show what it yields")
    pdb: bool = _flag("--pdb", help="stop in the callback that raises")
    json: bool = _json("print the result as one JSON object")
    verbose: bool = _VERBOSE
    commit: bool = _flag("--commit", help="correct the job and its outputs", exclusive=True)
    verify: bool = _flag("--verify", help="check the tables against the log", exclusive=True)
    rebuild: bool = _flag("--rebuild", help="rebuild the tables from the log", exclusive=True)
    until: int | None = _argument(
        "--until", type=int, metavar="SEQ", help="show the job as of an event", exclusive=True
    )


class RepairOptions(JobOptions):
    command = "repair"
    summary = "propose new selectors after a redesign, as a diff of the spider"
    example = "shop.py --apply"

    settings: dict[str, str] = _SETTINGS
    run: int | None = _run_number("learn from that run's pages (default: the last accepted)")
    apply: bool = _flag("--apply", help="write the new selectors into the spider's file")
    json: bool = _json("print the result as one JSON object")
    verbose: bool = _VERBOSE


class CompactOptions(JobOptions):
    command = "compact"
    summary = "forget old URLs and pages, and give disk back"
    example = "--older-than 30d"

    older_than: str | None = _argument(
        "--older-than", metavar="AGE", help="forget URLs last fetched before (90d)"
    )
    keep_last: int | None = _argument(
        "--keep-last", type=int, metavar="N", help="keep the N most recent URLs"
    )
    drop_pages: bool = _flag("--drop-pages", help="delete every stored page")
    drop_items: bool = _flag("--drop-items", help="delete accepted runs' items")
    dry_run: bool = _flag("--dry-run", help="only say what would go")
    json: bool = _json("print the counts as one JSON object")


class StatusOptions(JobOptions):
    command = "status"
    summary = "show how far the job has got"
    example = "--json"

    all: bool = _flag("--all", help="list every job under this folder, one a line")
    json: bool = _json("print a JSON object for each job")


class ChangesOptions(JobOptions):
    command = "changes"
    summary = "show the items that were added, changed and removed"
    example = "--since 7d -o week.csv"

    keys: list[str] = _list(
        "--key",
        metavar="VALUE",
        help="one item's history; for a key of several fields, repeat it as FIELD=VALUE",
    )
    json: bool = _json()
    outputs: list[str] = _outputs("write the changes to this file")
    run: int | None = _run_number(exclusive=True)
    since: str | None = _argument(
        "--since", metavar="AGE", help="the runs accepted in this time (7d)", exclusive=True
    )


class FailedOptions(JobOptions):
    command = "failed"
    summary = "list the requests that failed, and why"
    example = "--json"

    doubtful: bool = _flag("--doubtful", help="list the doubtful and believed pages instead")
    json: bool = _json()


class LogOptions(JobOptions):
    command = "log"
    summary = "print the job's events"
    example = "--kind RequestFailed --run 3"

    kinds: list[str] = _list("--kind", metavar="KIND", help="only events of this kind")
    url: str | None = _argument("--url", help="only events whose URL holds this text")
    run: int | None = _run_number()
    follow: bool = _flag("-f", "--follow", help="wait for more events")
    json: bool = _json()


class WhyOptions(JobOptions):
    command = "why"
    summary = "explain how a URL was reached, and what became of it"
    example = "https://example.com/a"

    url: str = _argument(metavar="URL")


class ExportOptions(JobOptions):
    command = "export"
    summary = "write items, or stored pages as WARC, from the job's log"
    example = "-o books.xlsx"

    outputs: list[str] = _outputs("where the items go")
    settings: dict[str, str] = _SETTINGS
    run: int | None = _run_number()


class ReportOptions(JobOptions):
    command = "report"
    summary = "write one HTML page about the run"
    example = "-o report.html"

    output: str = _argument(
        "-o", "--output", default="report.html", metavar="FILE", help="the page"
    )
    run: int | None = _run_number()


class NewOptions(Options):
    command = "new"
    summary = "write a spider, from the values of one item or as a starter"
    example = 'shop https://shop.example/ --example title="Steel kettle" --example price=24.90'

    name: str = _argument(metavar="NAME", help="the spider goes in NAME.py")
    url: str | None = _argument(metavar="URL", nargs="?", help="where it starts")
    examples: dict[str, str] = _pairs("--example", help="a field, as one item's page shows it")
    page: str | None = _argument("--page", metavar="URL", help="the page that has those values")
    settings: dict[str, str] = _SETTINGS
    verbose: bool = _VERBOSE


class ShellOptions(JobOptions):
    command = "shell"
    summary = "open a prompt with `response` loaded"
    example = "https://shop.example/"

    url: str = _argument(metavar="URL")
    settings: dict[str, str] = _SETTINGS
    stored: bool = _flag("--stored", help="use the job's copy of the page")


class CompletionOptions(Options):
    command = "completion"
    summary = "print a shell's completion script"
    example = "bash >> ~/.bashrc"

    shell: str = _argument(choices=["bash", "zsh"])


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
    for name, command in COMMANDS.items():
        subparser = subparsers.add_parser(
            name,
            help=command.summary,
            description=f"{command.summary[0].upper()}{command.summary[1:]}.",
            epilog=f"example:\n  crawlkit {name} {command.example}",
            formatter_class=RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        _add_arguments(subparser, command.declared())
    return parser


def _add_arguments(parser: ArgumentParser, arguments: dict[str, Argument]) -> None:
    # argparse cannot print the usage of an empty group.
    has_group = any(argument.exclusive for argument in arguments.values())
    group = parser.add_mutually_exclusive_group() if has_group else parser
    for field, argument in arguments.items():
        container = group if argument.exclusive else parser
        container.add_argument(*argument.flags, dest=field, **argument.details)


def parse_options(words: Sequence[str] | None) -> Options:
    """Parse a command line, by default the process's own. A usage error exits the process."""
    values = vars(build_parser().parse_args(words))
    return COMMANDS[values.pop("command")](**values)
