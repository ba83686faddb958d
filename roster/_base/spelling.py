"""What a misspelt name should have been."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


def closest(word: object, known: Iterable[str], *, likeness: float = 0.6) -> str | None:
    """The known name that is most like ``word``, whatever its letter case, if any is like enough."""
    names = {name.lower(): name for name in known}
    close = difflib.get_close_matches(str(word)[:100].lower(), names, n=1, cutoff=likeness)
    return names[close[0]] if close else None


def hint(word: object, known: Iterable[str], *, otherwise: str | None = None) -> str:
    """In brackets, what to write in place of ``word``; else ``otherwise``, or the names that there are."""
    names = list(known)
    if close := closest(word, names):
        return f'(did you mean "{close}"?)'
    choices = f"there {'is' if len(names) == 1 else 'are'}: {', '.join(names)}" if names else "there are none"
    return f"({otherwise or choices})"
