"""A run's state, and the changes that people make to it between slices."""

from __future__ import annotations

import time
import uuid
from collections.abc import Iterable, Mapping
from typing import Any

import attrs

from .._base.scope import current_scope
from ..models import Message, Usage
from ..models._internal import transcript
from ._errors import RunError, UnreadableRun
from ._format import (
    ENDED,
    Head,
    Outcome,
    Pending,
    Status,
    UserAnswer,
    read_head,
    read_messages,
    write_head,
    write_message,
)
from ._run_scope import remember

MAX_ID_LENGTH = 200


@attrs.frozen(repr=False)
class RunState:
    """A run at one moment. It never changes: each method that moves it on returns the next state."""

    _head: Head
    messages: tuple[Message, ...]

    @classmethod
    def new(
        cls, prompt: str | Iterable[Message], *, id: str | None = None, system: str | None = None
    ) -> RunState:
        """A run that has not begun. It keeps the current scope, and each slice restores that."""
        messages = [Message("user", prompt)] if isinstance(prompt, str) else list(prompt)
        if not all(isinstance(message, Message) for message in messages):
            raise TypeError("a prompt is a string or a list of Message")
        if not any(message.text.strip() for message in messages):
            raise ValueError("the prompt is empty")
        if system is not None:
            messages.insert(0, Message("system", system))
        key = uuid.uuid4().hex
        run_id = key[:16] if id is None else checked_id(id)
        head = Head(id=run_id, key=key, updated=time.time(), length=len(messages))
        remember(head, current_scope())
        return cls(head, tuple(messages))

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> RunState:
        """Read what ``to_json`` gave. A damaged or newer state raises ``UnreadableRun``."""
        if not isinstance(data, Mapping):
            raise UnreadableRun(f"a run's state is a JSON object, not {type(data).__name__}")
        name = "the run's state"
        head = read_head({key: value for key, value in data.items() if key != "messages"}, name)
        return cls(head, read_messages(data.get("messages", ()), head, name))

    def to_json(self) -> dict[str, Any]:
        """The whole state as plain JSON values, with its format's ``version``."""
        return {**write_head(self._head), "messages": [write_message(message) for message in self.messages]}

    @property
    def id(self) -> str:
        """The run's id."""
        return self._head.id

    @property
    def status(self) -> Status:
        """Where the run stands. ``running`` and ``timed_out`` mean that it should be advanced again."""
        return self._head.status

    @property
    def outcome(self) -> Outcome | None:
        """How a ``finished`` or ``failed`` run ended, else ``None``."""
        return self._head.outcome if self.status in ENDED else None

    @property
    def error(self) -> str | None:
        """Why the run failed, or why the step that it is retrying last did."""
        return self._head.error

    @property
    def text(self) -> str:
        """The model's latest text since the last prompt: once the run has finished, its answer."""
        for message in reversed(self.messages):
            if message.role != "tool":
                return message.text if message.role == "assistant" else ""
        return ""

    @property
    def pending(self) -> tuple[Pending, ...]:
        """The questions that wait for a person."""
        return tuple(self._head.pending)

    @property
    def usage(self) -> Usage:
        """The sum over all slices and prompts, failed attempts included."""
        return self._head.usage

    @property
    def turns(self) -> int:
        """The model steps taken for the last prompt."""
        return self._head.turns

    @property
    def executor(self) -> str | None:
        """The executor of the last model step, which the next one prefers."""
        return self._head.executor

    @property
    def seq(self) -> int:
        """The number of the last event in the run's stream."""
        return self._head.seq

    def approve(self, pending_id: str) -> RunState:
        """Let a tool call run at the next slice."""
        return answered(self, pending_id, approval=True)[0]

    def deny(self, pending_id: str, *, reason: str = "") -> RunState:
        """Refuse a tool call or a question. The model is told, with the reason."""
        return answered(self, pending_id, approval=False, text=reason)[0]

    def answer(self, pending_id: str, text: str) -> RunState:
        """Give the input that the model asked for."""
        return answered(self, pending_id, approval=None, text=text)[0]

    def resume(self, message: str | None = None) -> RunState:
        """Start a new turn of an ended run with ``message``; without one, retry a failed run's last step."""
        if self.status not in ENDED:
            raise RunError(f"run {self.id} has not ended (it is {self.status}), so it cannot be resumed")
        if message is None and self.status == "finished":
            raise RunError(f"run {self.id} has finished: give a message to start a new turn")
        head, messages = self._head.model_copy(deep=True), list(self.messages)
        head.status, head.outcome, head.error, head.updated = "running", None, None, time.time()
        head.failures = head.cuts = head.crashes = 0
        if message is not None:
            if not message.strip():
                raise ValueError("the message is empty")
            for call in transcript.open_calls(messages):  # providers refuse a call that has no result
                text = "The run failed before this call had a result. It may or may not have taken effect."
                messages.append(transcript.result_message(call, text, is_error=True))
            transcript.sort_results(messages)
            messages.append(Message("user", message))
            head.calls, head.turns, head.length = {}, 0, len(messages)
        return RunState(head, tuple(messages))

    def __repr__(self) -> str:
        detail = f", error={self.error!r}" if self.error else ""
        return f"RunState(id={self.id!r}, status={self.status!r}, turns={self.turns}{detail})"


def checked_id(run_id: str) -> str:
    if not isinstance(run_id, str):
        raise TypeError(f"a run's id is a string, not {type(run_id).__name__}")
    if not (0 < len(run_id) <= MAX_ID_LENGTH and run_id.isprintable()):
        raise ValueError(f"a run's id is 1 to {MAX_ID_LENGTH} printable characters, unlike {run_id[:40]!r}")
    return run_id


def answered(
    state: RunState, pending_id: str, *, approval: bool | None, text: str = ""
) -> tuple[RunState, UserAnswer]:
    """Approve, deny, or with ``approval=None`` give input. Returns the next state and the answer."""
    ask = _find(state, pending_id)
    if approval and ask.kind == "input":
        raise RunError(f"{pending_id} of run {state.id} asks for input: answer or deny it")
    if approval is None and ask.kind != "input":
        raise RunError(f"{pending_id} of run {state.id} asks for approval: approve or deny it")
    answer = UserAnswer(granted=approval is not False, text=text, nonce=uuid.uuid4().hex)
    head = state._head.model_copy(deep=True)
    head.take_answer(ask, answer)
    return RunState(head, state.messages), answer


def _find(state: RunState, pending_id: str) -> Pending:
    for ask in state.pending:
        if ask.id == pending_id:
            return ask
    if state.status in ENDED:
        raise RunError(f"run {state.id} has {state.status}, so it no longer waits for {pending_id}")
    if any(pending_id == question_id(number + 1) for number in range(state._head.asked)):
        raise RunError(f"{pending_id} of run {state.id} is already answered")
    waiting = ", ".join(ask.id for ask in state.pending) or "nothing"
    raise RunError(f"run {state.id} has no question {pending_id!r}: it waits for {waiting}")


def question_id(number: int) -> str:
    # Not the tool call's id: a second click on "approve" must not also approve a later repeat.
    return f"q{number}"
