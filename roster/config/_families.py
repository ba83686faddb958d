"""One model under the names that different servers give it."""

from __future__ import annotations

import re

# A vendor's prefix as routers and Bedrock write it, and a date or tag that only pins a release.
_DECORATION = re.compile(
    r"\A.*/|\A(?:[a-z]{2,6}\.)?anthropic\.|(?:[-@]20\d\d-?\d\d-?\d\d|[-:]latest)?(?:-v\d:\d)?\Z"
)


class Families:
    """Gives every spelling of a model the family of the first, so that it does not review itself."""

    def __init__(self) -> None:
        self._first: dict[str, str] = {}

    def of(self, model: str) -> str:
        plain = _DECORATION.sub("", model.casefold()).replace(".", "-")
        return self._first.setdefault(plain, model)
