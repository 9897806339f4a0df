"""Reads object literals in JavaScript, with chompjs."""

import json
import re
from contextlib import suppress
from typing import Any

# chompjs would turn these into strings. Minifiers write them for true, false and undefined.
_CONSTANTS = {"!0": "true", "!1": "false", "undefined": "null", "void 0": "null"}
_STRING_OR_COMMENT = (
    r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+"|`(?:[^`\\]|\\.)*+`|//[^\n]*|/\*.*?(?:\*/|\Z)"""
)
_CONSTANT = re.compile(
    rf"{_STRING_OR_COMMENT}|(?<![\w$.!])(?P<constant>{'|'.join(_CONSTANTS)})(?=\s*[,}}\]])",
    re.DOTALL,
)


def js_object(script: str, name: str | None = None) -> Any:
    """Returns the first object or array that is not empty, or the one that is assigned to `name`.

    Returns None if there is none.
    """
    import chompjs

    if name is not None:
        assignment = re.search(
            rf"""(?<![\w$]){re.escape(name)}["'\]]*\s*[=:]\s*(?=[{{\[])""", script
        )
        if assignment is None:
            return None
        script = script[assignment.end() :]
    if script.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            return json.JSONDecoder().raw_decode(script.lstrip())[0]

    script = _CONSTANT.sub(lambda match: _CONSTANTS.get(match["constant"], match[0]), script)
    if name is None:
        # `window.dataLayer = window.dataLayer || []` often comes before the data.
        return next(iter(chompjs.parse_js_objects(script, omitempty=True)), None)
    try:
        return chompjs.parse_js_object(script)
    except ValueError:
        return None
