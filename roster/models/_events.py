"""What a call publishes."""

from __future__ import annotations

from typing import ClassVar

import attrs

from ..events import Event, printable


@attrs.frozen(kw_only=True)
class CallFinished(Event):
    """One attempt at a call ended. ``seconds`` and ``first_token`` count from its start.

    ``outcome`` is ``ok``, ``rate_limit``, ``usage_limit``, ``outage``, ``authentication``, ``bad_request``,
    ``bad_output``, ``refusal``, ``cancelled`` or ``error``. ``estimated`` says that the call was cut off,
    or its model reported no usage, so that its tokens were counted from its text.
    """

    type: ClassVar[str] = "call.finished"

    executor: str | None = None
    model: str | None = None
    role: str | None = None
    label: str | None = None
    purpose: str | None = None
    attempt: int = 1
    seconds: float = 0.0
    first_token: float | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cost: float | None = None
    outcome: str = "ok"
    cache_write_tokens: int = 0
    estimated: bool = False
    provider: str | None = None
    tenant: str | None = None
    lease: str | None = None
    independent: bool | None = None

    def __str__(self) -> str:
        line = f"{self.executor or self.model or 'a model'} ends a call"
        line += (f" for {self.label}" if self.label else "") + (f" · {self.purpose}" if self.purpose else "")
        line += f": {self.outcome.replace('_', ' ')} in {self.seconds:.1f} s"
        if self.attempt > 1:
            line += f", attempt {self.attempt}"
        if self.input_tokens or self.output_tokens:
            line += (
                f", {'about ' * self.estimated}{self.input_tokens:,} tokens in and {self.output_tokens:,} out"
            )
        if self.cost is not None:
            line += f", ${self.cost:.4f}"
        return printable(line)
