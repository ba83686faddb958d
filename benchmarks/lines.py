"""One line of the table: what is measured, against whom, and the target."""

from dataclasses import dataclass, field, replace
from typing import Literal


@dataclass(frozen=True)
class Side:
    """One function to measure, as ``module:name`` under this package."""

    label: str
    function: str
    arguments: tuple[tuple[str, object], ...] = ()
    #: ``url`` for the loopback provider, or ``store`` for Valkey: an argument that the harness adds.
    needs: Literal["url", "store"] | None = None
    is_peer: bool = False
    has_trio: bool = False
    backend: str = "asyncio"

    def on_trio(self) -> "Side":
        """The same work on trio, or as it is if it does not run there."""
        return replace(self, backend="trio") if self.has_trio else self


@dataclass(frozen=True)
class Line:
    """One comparison. Its result is ours over theirs, ours less theirs, or with no ``theirs`` just ours."""

    work: str
    metric: Literal["cpu", "wall", "bytes", "failed", "unused", "refused"]
    ours: Side
    theirs: Side | None
    #: The most that the result may be. A line without one is for information.
    target: float | None = None
    is_difference: bool = field(default=False, kw_only=True)


def own(label: str, function: str, *, needs=None, has_trio: bool = True, **arguments: object) -> Side:
    return Side(label, function, tuple(arguments.items()), needs, has_trio=has_trio)


def peer(label: str, function: str, *, needs=None, **arguments: object) -> Side:
    return Side(label, function, tuple(arguments.items()), needs, is_peer=True)
