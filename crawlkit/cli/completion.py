"""`crawlkit completion`: a script made from the options themselves, so that it cannot drift."""

from argparse import ArgumentParser, Namespace

from crawlkit.cli.options import build_parser
from crawlkit.spider.settings import SETTING_NAMES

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


def main(options: Namespace) -> int:
    parser = build_parser()
    commands = next(a.choices for a in parser._actions if isinstance(a.choices, dict))
    cases = [_case("1:*", parser), *(_case(f"*:{name}", one) for name, one in commands.items())]
    settings = " ".join(f"{name}=" for name in sorted(SETTING_NAMES))
    if options.shell == "zsh":
        print(_ZSH_SET_UP)
    print(_SCRIPT.format(cases="\n".join(cases), settings=settings))
    return 0


def _case(pattern: str, parser: ArgumentParser) -> str:
    flags = " ".join(flag for action in parser._actions for flag in action.option_strings)
    positional = (action for action in parser._actions if not action.option_strings)
    choices = " ".join(choice for action in positional for choice in action.choices or ())
    return f'        {pattern}) flags="{flags}" choices="{choices}" ;;'
