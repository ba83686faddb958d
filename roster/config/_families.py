"""One model under the names that different servers give it."""

from __future__ import annotations

from ..models._internal import plain_name


class Families:
    """Gives every spelling of a model the family of the first, so that it does not review itself."""

    def __init__(self) -> None:
        self._first: dict[str, str] = {}

    def of(self, model: str) -> str:
        return self._first.setdefault(plain_name(model), model)
