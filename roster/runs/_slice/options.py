"""What a slice is asked to do, and within which limits."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import anyio
import attrs

from ..._base.backoff import backoff
from ...models import AuthenticationFailed, BadRequest, BudgetExceeded, Model, Refused, Tool, tool
from ...models._internal import transcript
from .._format import ENDED, WAITING
from .._state import RunState
from .._stream import RunEvent

_LONGEST_DELAY = 30.0
_NEVER_RETRIED = (AuthenticationFailed, BadRequest, BudgetExceeded, Refused)


@attrs.frozen
class Retry:
    """How often one kind of step is attempted, and after which errors.

    The wait starts at about ``backoff`` seconds and doubles, unless the error names a ``retry_after``.
    A bad request, a bad key, a refusal and a spent budget are never retried.
    """

    attempts: int = attrs.field(default=1, validator=attrs.validators.ge(1))
    backoff: float = attrs.field(default=0.5, kw_only=True, validator=attrs.validators.ge(0))
    on: type[Exception] | tuple[type[Exception], ...] = attrs.field(default=Exception, kw_only=True)


ONCE = Retry()


def retry_delay(policy: Retry, error: Exception, failures: int) -> float | None:
    """The seconds until the next attempt, or ``None`` if there is none."""
    if failures >= policy.attempts or isinstance(error, _NEVER_RETRIED) or not isinstance(error, policy.on):
        return None
    if isinstance(named := getattr(error, "retry_after", None), int | float) and named > 0:
        return named
    return backoff(failures, first=policy.backoff, longest=_LONGEST_DELAY, jitter=True)


@tool(approval=True)  # so that `tool_loop`, which cannot wait for a person, refuses it
def ask_user(question: str) -> str:
    """Ask the user a question, and wait for the answer."""
    raise RuntimeError("ask_user is answered by a person: give it to advance() among the tools")


@attrs.frozen(kw_only=True)
class SliceOptions:
    model: Model = attrs.field(validator=attrs.validators.is_callable())
    tools: Mapping[str, Tool[..., Any]]
    budget: float = attrs.field(validator=attrs.validators.gt(0))
    max_turns: int = attrs.field(validator=attrs.validators.ge(1))
    max_steps: int | None = attrs.field(validator=attrs.validators.optional(attrs.validators.ge(1)))
    model_retry: Retry = attrs.field(validator=attrs.validators.instance_of(Retry))
    tool_retry: Retry = attrs.field(validator=attrs.validators.instance_of(Retry))
    close_retry: Retry = attrs.field(validator=attrs.validators.instance_of(Retry))
    close_timeout: float = attrs.field(validator=attrs.validators.gt(0))
    on_finish: Callable[[RunState], object] | None
    on_event: Callable[[RunEvent], object] | None
    began: float = attrs.field(factory=anyio.current_time)

    @property
    def deadline(self) -> float:
        return self.began + self.budget

    def has_work(self, state: RunState) -> bool:
        """Whether a slice would change anything. A missing tool that the run needs is an error."""
        if state.status in ENDED:
            return False
        asked = {ask.call_id for ask in state.pending}
        calls = [call for call in transcript.open_calls(state.messages) if call.id not in asked]
        for call in calls:
            known = state._head.calls.get(call.id)
            if known and not known.answer and not state._head.outcome and call.name not in self.tools:
                raise ValueError(
                    f"run {state.id} has a call of {call.name} to make: pass that tool in tools="
                )
        return bool(calls) or state.status not in WAITING
