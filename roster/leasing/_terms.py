"""What a caller asks for, and what that comes to in the caller's scope."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

from .._scope import Scope
from ._checks import check_name, check_names, check_seconds, is_strict
from ._records import Want

if TYPE_CHECKING:
    from ._runner import Runner

Independence: TypeAlias = Literal["borrow", "strict"]
Names: TypeAlias = str | Iterable[str]


class Terms(NamedTuple):
    """The arguments of ``lease``, ``seat`` or ``hold``, checked."""

    role: str
    avoid: tuple[str, ...]
    prefer: str | None
    borrow: str | None
    strict: bool
    label: str | None
    purpose: str | None
    timeout: float | None
    only: tuple[str, ...] | None
    max_wait: float | None


def checked_terms(
    role: str,
    avoid: Names | None,
    prefer: str | None,
    borrow: str | None,
    independence: Independence,
    label: str | None,
    purpose: str | None,
    timeout: float | None,
    only: Names | None,
    max_wait: float | None,
) -> Terms:
    if not (type(role) is str and role):
        role = check_name(role, "a role")
    return Terms(
        role,
        check_names(avoid, "avoid") if avoid else (),
        prefer and check_name(prefer, "prefer"),
        borrow and check_name(borrow, "borrow"),
        independence != "borrow" and is_strict(independence),
        label and str(label),
        purpose and str(purpose),
        None if timeout is None else check_seconds(timeout, "timeout"),
        None if only is None else check_names(only, "only"),
        None if max_wait is None or max_wait == math.inf else check_seconds(max_wait, "max_wait"),
    )


class Block:
    """A hold, as the requests inside it see it."""

    __slots__ = ("_authors", "holder", "id", "origin", "role")

    def __init__(self, id: str, origin: str, role: str) -> None:
        self.id = id
        self.origin = origin
        #: As it was asked for. A policy that maps two roles to one must not make a reviewer its own author.
        self.role = role
        self.holder: str | None = None
        self._authors: dict[Runner, None] = {}

    def add_author(self, runner: Runner) -> None:
        self._authors[runner] = None

    @property
    def authors(self) -> tuple[str, ...]:
        """The ids of its present and past holders, and the families of those whose ids may be reused."""
        families = [family for runner in self._authors if runner.retired for family in runner.spec.families]
        return tuple(dict.fromkeys([runner.spec.id for runner in self._authors] + families))


def blocks_of(scope: Scope, origin: str) -> list[Block]:
    return [hold for hold in scope.holds if isinstance(hold, Block) and hold.origin == origin]


def want_of(
    terms: Terms, scope: Scope, origin: str, borrow_after: float, own_leases: tuple[str, ...]
) -> Want:
    role, avoid, _, borrow, strict, _, _, _, only, max_wait = terms
    within, follows_hold = own_leases, borrow is None
    if scope.holds or scope.authors:
        blocks = blocks_of(scope, origin)
        others = [block for block in blocks if block.role != role]
        avoid = tuple(sorted({*avoid, *scope.authors, *(name for block in others for name in block.authors)}))
        within = (*(block.id for block in blocks if block.holder), *own_leases)
        holders = [block.holder for block in others if block.holder]
        if follows_hold and holders and (only is None or holders[-1] in only):
            borrow = holders[-1]
    if scope.policy is not None:
        strict, role = strict or role == "verifier", scope.role_for(role)
    return Want(origin, role, avoid, within, only, borrow, follows_hold, strict, max_wait, borrow_after)
