"""What a call may spend, and telling those who count what it has spent."""

from __future__ import annotations

import json
from contextvars import ContextVar
from typing import Protocol

from .._base.scope import Scope
from ._errors import BudgetExceeded
from ._events import CallFinished
from ._types import Request
from ._verbatim import Verbatim

#: Close to what tokenizers make of prose and code, for a bill. ``_base.tokens`` errs high, for a window.
CHARACTERS_A_TOKEN = 4
_LONGEST_COUNTED = 4000  # of a string in a body that could not be translated, which may be an image


class Meter(Protocol):
    """Sees each innermost call."""

    def check(self, tenant: str | None, /) -> None:
        """Raise ``BudgetExceeded`` if no call may start."""

    def charge(self, event: CallFinished, /, at_most: float) -> None:
        """Count a call that has ended. ``at_most`` is the dollars that it counts for against a limit."""


METERS: ContextVar[tuple[Meter, ...]] = ContextVar("roster.meters", default=())


def check_budgets(scope: Scope) -> None:
    for budget in scope.budgets:
        if budget.tokens is not None and budget.spent_tokens >= budget.tokens:
            raise BudgetExceeded(
                f"the budget of {budget.tokens:,} tokens is spent ({budget.spent_tokens:,} used)"
            )
        if budget.cost is not None and budget.spent_cost >= budget.cost:
            raise BudgetExceeded(f"the budget of ${budget.cost:g} is spent (${budget.spent_cost:.4g} used)")
    for meter in METERS.get():
        meter.check(scope.tenant)


def texts_of(request: Request) -> list[str]:
    """All that a model reads of a request, but for its schema."""
    texts = [message.text for message in request.messages]
    texts += [call.arguments for message in request.messages for call in message.tool_calls]
    return texts + [tool.description + json.dumps(tool.parameters, default=str) for tool in request.tools]


def input_tokens_of(request: Request) -> int:
    """A guess at the tokens of a request, for where no count is reported."""
    if isinstance(task := request.task, Verbatim) and not task.translated:
        size = _size_of(task.body)
    else:
        size = sum(map(len, texts_of(request)))
    return -(-size // CHARACTERS_A_TOKEN)


def _size_of(body: object) -> int:
    size, nodes = 0, [body]
    while nodes:
        if isinstance(node := nodes.pop(), str):
            size += len(node) if " " in node else min(len(node), _LONGEST_COUNTED)
        elif isinstance(node, dict | list):
            nodes += node.values() if isinstance(node, dict) else node
    return size
