"""`crawlkit completion`: print a completion script, made from the table of commands."""

from crawlkit.cli.options import COMMANDS, CompletionOptions, Options
from crawlkit.spider.settings import SETTING_NAMES

_HELP = ("-h", "--help")
# Where it offers nothing, `-o default` has the shell complete a file's name.
_SCRIPT = """_crawlkit() {{
    local word=${{COMP_WORDS[COMP_CWORD]}} flags= choices=
    case $COMP_CWORD:${{COMP_WORDS[1]}} in
{cases}
    esac
    case ${{COMP_WORDS[COMP_CWORD-1]}}:$word in
        -s:*) choices="{settings}"; compopt -o nospace 2>/dev/null ;;
        *:-*) choices=$flags ;;
    esac
    COMPREPLY=($(compgen -W "$choices" -- "$word"))
}}
complete -o default -F _crawlkit crawlkit"""
_ZSH_SET_UP = """(( $+functions[compdef] )) || { autoload -U compinit && compinit }
autoload -U bashcompinit && bashcompinit"""


def main(options: CompletionOptions) -> int:
    cases = [_case("1:*", flags=[*_HELP, "--version"], choices=list(COMMANDS))]
    cases += [_command_case(command) for command in COMMANDS.values()]
    settings = " ".join(f"{name}=" for name in sorted(SETTING_NAMES))
    if options.shell == "zsh":
        print(_ZSH_SET_UP)
    print(_SCRIPT.format(cases="\n".join(cases), settings=settings))
    return 0


def _command_case(command: type[Options]) -> str:
    flags, choices = list(_HELP), []
    for argument in command.declared().values():
        if argument.flags:
            flags += argument.flags
        else:
            choices += argument.details.get("choices", [])
    return _case(f"*:{command.command}", flags=flags, choices=choices)


def _case(pattern: str, *, flags: list[str], choices: list[str]) -> str:
    """Write one branch of the script's `case`, whose subject is WORD_NUMBER:COMMAND."""
    flag_words, choice_words = " ".join(flags), " ".join(choices)
    return f'        {pattern}) flags="{flag_words}" choices="{choice_words}" ;;'
