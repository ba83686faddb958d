"""What each role may do. Any role that is not in the table is a plain one."""

from __future__ import annotations

from typing import NamedTuple


class Rules(NamedTuple):
    #: Its work is reviewed while its ``lease`` is open. So that lease pins its slot, as a hold does, and an
    #: executor that has other roles too keeps one slot from it.
    writes: bool = False
    #: Whether an author of the work may take it, when nobody else can and the reply says so.
    may_be_author: bool = True


ROLES = {
    "coder": Rules(writes=True),
    "verifier": Rules(may_be_author=False),  # An author must not clear the findings against its own work.
}
WRITERS = frozenset(role for role, rules in ROLES.items() if rules.writes)
_PLAIN = Rules()


def rules_of(role: str) -> Rules:
    return ROLES.get(role, _PLAIN)
