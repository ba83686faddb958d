"""Standard streams that can print any text, whatever the terminal's encoding."""

from __future__ import annotations

import codecs
import io
import os
import sys

_LOOKALIKES = {"·": "-", "…": "...", "×": "x", "→": "->", "–": "-", "—": "--", "’": "'", "“": '"', "”": '"'}
_ERRORS = "roster-lookalikes"


def _spell_out(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    missing = error.object[error.start : error.end]
    return "".join(_LOOKALIKES.get(char) or ascii(char)[1:-1] for char in missing), error.end


def prepare_streams() -> None:
    codecs.register_error(_ERRORS, _spell_out)
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:  # closed by the shell, as in `2>&-`
            setattr(sys, name, open(os.devnull, "w", encoding="utf-8", errors=_ERRORS))  # noqa: SIM115
        elif isinstance(stream, io.TextIOWrapper):
            # Files and pipes get UTF-8, which JSON and SARIF require, unless the user chose otherwise.
            keep = stream.isatty() or os.environ.get("PYTHONIOENCODING")
            stream.reconfigure(encoding=stream.encoding if keep else "utf-8", errors=_ERRORS)


def abandon_stdout() -> None:
    """Keep Python's last flush from failing again on an output that has already failed."""
    null = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, sys.stdout.fileno())
    os.close(null)
