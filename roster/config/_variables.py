"""``${VAR}`` in values."""

from __future__ import annotations

import os
import re
from pathlib import Path

FOLDER = "ROSTER_CONFIG_DIR"
_REFERENCE = re.compile(r"\$\$\{|\$\{(?:([A-Za-z_][A-Za-z0-9_]*)(?::-([^{}]*))?\})?")


class Unset(ValueError):
    """A value names variables that the environment lacks."""


def expand(text: str, folder: Path) -> str:
    """Fill in ``${VAR}`` and ``${VAR:-default}``. ``$${`` is a literal ``${``.

    An empty variable counts as unset, because that is how CI passes a secret that it does not have.
    """
    unset: list[str] = []

    def fill(match: re.Match[str]) -> str:
        name, default = match.groups()
        if match[0] == "$${":
            return "${"
        if name is None:
            raise ValueError("has a ${ that is not ${NAME} or ${NAME:-default} (write $${ for a literal one)")
        value = str(folder) if name == FOLDER else os.environ.get(name) or default
        if value is None:
            unset.append(name)
        return value or ""

    expanded = _REFERENCE.sub(fill, text)
    if unset:
        names = list(dict.fromkeys(unset))
        raise Unset(f"needs {' and '.join(names)}, which {'is' if len(names) == 1 else 'are'} not set")
    return expanded
