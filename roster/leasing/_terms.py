"""What a caller asks for, and what that comes to in the caller's scope."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Literal, TypeAlias

import attrs

from .._base.errors import ConfigError
from .._base.scope import Authors, Scope, author_names
from ._checks import check_name, check_names, check_seconds, is_strict
from ._ledger.records import Want
from ._ledger.roles import rules_of
from ._nesting import blocks_of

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
    #: The role to lease instead. Only that changes: a review that escalates still avoids the author.
    escalated: str | None = None

    @property
    def role(self) -> str:
        return self.want.role

    def want_in(self, scope: Scope, within: tuple[str, ...] = ()) -> Want:
        """What they come to in ``scope``, for a task that is ``within`` those blocks of its own."""
        asked = self.want
        if not (within or scope._holds or scope.authors or scope.policy or self.escalated):
            return asked
        blocks = blocks_of(scope, asked.origin)
        others = [block for block in blocks if block.role != asked.role]
        avoid = {*asked.avoid, *scope.authors, *(name for block in others for name in block.authors)}
        lender = next((block for block in reversed(others) if block.holder), None)
        borrow, follows_hold = asked.borrow, asked.follows_hold
        if lender and follows_hold and (asked.only is None or lender.holder in asked.only):
            borrow, follows_hold = lender.holder, lender.is_hold  # A lease never moves.
        around = [block.id for block in blocks if block.holder and (block.is_hold or block in others)]
        # The ledger sees only the role that is leased, and neither a policy nor escalation lifts a rule.
        roles = asked.role, scope._role_for(asked.role)
        return asked._replace(
            role=scope._role_for(self.escalated or asked.role),
            avoid=tuple(sorted(avoid)),
            within=tuple(dict.fromkeys((*around, *within))),
            only=None if self.escalated else asked.only,
            borrow=borrow,
            follows_hold=follows_hold,
            strict=asked.strict or not all(rules_of(role).may_be_author for role in roles),
        )


def checked_terms(
    origin: str,
    borrow_after: float,
    default_independence: Independence,
    role: str,
    avoid: Authors | None,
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
        avoid=_avoided(avoid) if avoid else (),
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


def _avoided(avoid: Authors) -> tuple[str, ...]:
    try:
        names = author_names(avoid)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"each of avoid must be a name or a reply: {error}") from None
    return check_names(names, "avoid")
