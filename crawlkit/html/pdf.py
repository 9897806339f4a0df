"""Reads a PDF's text with PDFium, in a process of its own.

A small PDF can expand to gigabytes, or crash the library. Only a process can be held to a limit
of memory, and can die without taking the crawl with it.
"""

import re
import resource
import signal
import subprocess
import sys

from crawlkit.extras import require
from crawlkit.model.errors import CrawlkitError

MAX_CPU_SECONDS = 30
MAX_MEMORY = 2**30
MAX_CHARACTERS = 50_000_000

_REFUSED = 3  # The reader's exit code when what it printed is the reason, and not the text.
# PDFium joins two lines that a hyphen divides, and puts this mark in the hyphen's place.
_LINE_END_HYPHEN = re.compile(r"\x02(.?)")


def pdf_text(body: bytes) -> str:
    """Returns the text of the pages, with a blank line between them. Raises CrawlkitError."""
    require("pypdfium2", extra="pdf", purpose="Reading a PDF")
    limits = (MAX_CPU_SECONDS, MAX_MEMORY, MAX_CHARACTERS)
    command = [sys.executable, "-P", "-m", __name__, *map(str, limits)]
    reader = subprocess.run(command, input=body, capture_output=True, check=False)
    if reader.returncode == 0:
        return reader.stdout.decode()
    if reader.returncode == _REFUSED:
        reason = reader.stdout.decode()
    elif reader.returncode == -signal.SIGXCPU:
        reason = f"it takes more than {MAX_CPU_SECONDS} s to read"
    else:
        reason = f"it is damaged, or needs more than {MAX_MEMORY // 2**20:,} MiB of memory"
    raise CrawlkitError(f"This PDF has no readable text: {reason}. Its bytes are in response.body.")


def _read(body: bytes, max_characters: int) -> str:
    import pypdfium2

    pages, length = [], 0
    try:
        for page in pypdfium2.PdfDocument(body):
            text = page.get_textpage().get_text_bounded()
            page.close()
            length += len(text)
            if length > max_characters:
                raise CrawlkitError(f"it has more than {max_characters:,} characters")
            text = _LINE_END_HYPHEN.sub(_join_word, text)
            pages.append("\n".join(text.splitlines()).strip())
    except pypdfium2.PdfiumError as error:
        is_locked = error.err_code == pypdfium2.raw.FPDF_ERR_PASSWORD
        reason = "it needs a password" if is_locked else "it is damaged or cut off"
        raise CrawlkitError(reason) from None
    return "\n\n".join(filter(None, pages))


def _join_word(hyphen: re.Match[str]) -> str:
    """Drops the hyphen from "tea-house", and keeps the one in "A-4"."""
    return hyphen[1] if hyphen[1].islower() else f"-{hyphen[1]}"


def _main(cpu_seconds: int, memory: int, max_characters: int) -> None:
    """Reads a PDF from standard input, and prints its text."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The first Ctrl-C lets pages finish.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds, cpu_seconds + 1))
    if sys.platform == "linux":  # macOS refuses a limit on memory.
        resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
    try:
        sys.stdout.buffer.write(_read(sys.stdin.buffer.read(), max_characters).encode())
    except CrawlkitError as error:
        print(error, end="")
        sys.exit(_REFUSED)


if __name__ == "__main__":
    _main(*map(int, sys.argv[1:]))
