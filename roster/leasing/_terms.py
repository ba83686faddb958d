"""What a caller asks for, and what that comes to in the caller's scope."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, TypeAlias

import attrs

from .._base.scope import Scope
from ._checks import check_name, check_names, check_seconds, is_strict
from ._ledger.records import Want

if TYPE_CHECKING:
    from ._runner import Runner

Independence: TypeAlias = Literal["borrow", "strict"]
Names: TypeAlias = str | Iterable[str]


@attrs.define(weakref_slot=False)
class Terms:
    """The arguments of ``lease``, ``seat`` or ``hold``. ``want`` is what they come to outside any scope."""

    want: Want
    prefer: str | None
    label: str | None
    purpose: str | None
    timeout: float | None

    @property
    def role(self) -> str:
        return self.want.role


def checked_terms(
    origin: str,
    borrow_after: float,
    default_independence: Independence,
    role: str,
    avoid: Names | None,
    prefer: str | None,
    borrow: str | None,
    independence: Independence | None,
    label: str | None,
    purpose: str | None,
    timeout: float | None,
    only: Names | None,
    max_wait: float | None,
) -> Terms:
    want = Want(
        origin=origin,
        role=check_name(role, "a role"),
        avoid=check_names(avoid, "avoid") if avoid else (),
        only=None if only is None else check_names(only, "only"),
        borrow=check_name(borrow, "borrow") if borrow else None,
        follows_hold=not borrow,
        strict=is_strict(independence or default_independence),
        max_wait=None if max_wait in (None, math.inf) else check_seconds(max_wait, "max_wait"),
        borrow_after=borrow_after,
    )
    return Terms(
        want,
        prefer and check_name(prefer, "prefer"),
        label and str(label),
        purpose and str(purpose),
        None if timeout is None else check_seconds(timeout, "timeout"),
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
    return [hold for hold in scope._holds if isinstance(hold, Block) and hold.origin == origin]


def want_of(asked: Want, scope: Scope, own_leases: tuple[str, ...]) -> Want:
    """What ``asked`` comes to in ``scope``, for a task that is inside ``own_leases``."""
    blocks = blocks_of(scope, asked.origin)
    others = [block for block in blocks if block.role != asked.role]
    avoid = {*asked.avoid, *scope.authors, *(name for block in others for name in block.authors)}
    holders = [block.holder for block in others if block.holder]
    may_borrow_holder = asked.follows_hold and holders and (asked.only is None or holders[-1] in asked.only)
    return asked._replace(
        role=scope._role_for(asked.role),
        avoid=tuple(sorted(avoid)),
        within=(*(block.id for block in blocks if block.holder), *own_leases),
        borrow=holders[-1] if may_borrow_holder else asked.borrow,
        strict=asked.strict or asked.role == "verifier",
    )
