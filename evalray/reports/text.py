"""Words and numbers as they are shown to a person."""

import re
from typing import IO

from rich.console import Console

from evalray.core.secrets import redact

# Control characters other than tab and newline, lone surrogates, and the marks that reorder text.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    """Text that holds no secret and cannot drive a terminal."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], redact(text))


def one_line(text: str, longest: int | None = None) -> str:
    line = " ".join(inert(text).split())
    return line if longest is None or len(line) <= longest else f"{line[: longest - 3]}..."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def number(value: float) -> str:
    """Four decimals, unless they would hide a small value or stretch a huge one."""
    return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e7 else f"{value:.3e}"


def spending(tokens: int, cost: float | None) -> str:
    """A cost has no currency sign: it is in whatever the prices were given in."""
    return counted(tokens, "token") + (f", cost {number(cost)}" if cost else "")


def plain_console(file: IO[str]) -> Console:
    """A console that interprets nothing in what it is given, and leaves long lines whole."""
    return Console(file=file, markup=False, emoji=False, highlight=False, soft_wrap=True, force_jupyter=False)
