"""Masks a job's own secrets, beside the ones that can be known by their shape."""

import re
from collections.abc import Callable, Mapping
from urllib.parse import quote, quote_plus

from crawlkit.text.redaction import MASK, is_secret_name, redact

# Six or more characters that mix letters and digits, and are no URL.
_LOOKS_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])(?!.*://)\S{6,}")


def make_redactor(values: Mapping[str, str]) -> Callable[[str], str]:
    """A `redact` that also masks the secrets among a spider's arguments or headers.

    A plain word under a plain name, such as a category, stays legible inside URLs.
    """
    secrets = {
        spelling
        for name, value in values.items()
        if (is_secret_name(name) and len(value) >= 3) or _LOOKS_RANDOM.fullmatch(value)
        for spelling in (value, quote(value, safe=""), quote_plus(value))
    }
    if not secrets:
        return redact
    pattern = re.compile("|".join(map(re.escape, sorted(secrets, key=len, reverse=True))))
    return lambda text: redact(pattern.sub(MASK, text))
