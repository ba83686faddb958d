"""The stored form of a run: a head that is rewritten, and messages and events that are only appended.

The head holds nothing that grows with the number of turns, so neither does the cost of a save.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, TypeAlias

import attrs
from pydantic import BaseModel, ConfigDict, NonNegativeInt, ValidationError

from .._base.scope import Scope
from ..models import Message, ToolCall, Usage
from ..models._internal import transcript
from ._errors import UnreadableRun

#: Of the stores' layout, and of a head. One that has a ``cut`` is of the next, so that a release which does
#: not know of cuts leaves it alone, and reads all others.
VERSION = 1
_WITH_CUT = 2

Status: TypeAlias = Literal[
    "running", "timed_out", "awaiting_approval", "awaiting_input", "finished", "failed"
]
Outcome: TypeAlias = Literal[
    "completed", "model_step_failed", "tool_batch_failed", "close_failed", "too_many_turns"
]
PartKind: TypeAlias = Literal["text", "reasoning"]

ENDED = ("finished", "failed")
WAITING = ("awaiting_approval", "awaiting_input")


class _Stored(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Pending(_Stored):
    """A question that waits for a person, who answers it by ``id``.

    ``kind`` is ``approval`` before a tool runs, ``repeat`` after one was cut off, or ``input``.
    ``question`` is written for the person, and ``arguments`` is the call's JSON.
    """

    model_config = ConfigDict(frozen=True)

    id: str
    kind: Literal["approval", "repeat", "input"]
    question: str
    tool: str
    arguments: str
    call_id: str


class UserAnswer(_Stored):
    granted: bool
    text: str = ""
    #: Tells a write that was sent twice from a second person's answer.
    nonce: str = ""


class CallProgress(_Stored):
    """A tool call that has no result yet."""

    cleared: bool = False  # needs no approval, or has it
    started: bool = False  # may have had effects
    answer: UserAnswer | None = None  # a denial or an input, which becomes its result


class Attempt(_Stored):
    """A model step under way: what to close and disown if it never ends."""

    parts: list[str] = []
    open: PartKind | None = None  # the kind of the last part, until that is closed
    stage: str | None = None
    inputs: dict[str, str] = {}  # the tool's name for each call whose input is streaming


class Cut(_Stored):
    """A turn that a slice has cut and the next may go on with."""

    turn: str
    place: dict[str, Any]
    steps: list[list[str]]  # the parts that it has streamed in each slice


class _StoredUsage(_Stored):
    input_tokens: NonNegativeInt
    output_tokens: NonNegativeInt
    cached_tokens: NonNegativeInt
    cost: float | None

    @classmethod
    def of(cls, usage: Usage) -> _StoredUsage:
        return cls.model_validate(usage, from_attributes=True)


class Head(_Stored):
    """All of a run but its messages and events."""

    id: str
    key: str
    status: Status = "running"
    #: Set when the loop ends. The status follows once the close step is done.
    outcome: Outcome | None = None
    error: str | None = None
    updated: float
    scope: dict[str, Any] = {}
    holders: dict[str, list[str]] = {}  # by role, of the holds that the run has been inside
    executor: str | None = None
    spent: _StoredUsage = _StoredUsage.of(Usage())
    length: NonNegativeInt
    seq: NonNegativeInt = 0
    streaming: bool = False  # the present prompt's start event is out
    turns: NonNegativeInt = 0
    attempt: Attempt | None = None
    cut: Cut | None = None
    calls: dict[str, CallProgress] = {}
    asked: NonNegativeInt = 0
    pending: list[Pending] = []
    #: Of the present step: attempts that raised, slices that the budget cut, and slices that never ended.
    failures: NonNegativeInt = 0
    cuts: NonNegativeInt = 0
    crashes: NonNegativeInt = 0

    @property
    def usage(self) -> Usage:
        return Usage(**self.spent.model_dump())

    def spend(self, usage: Usage) -> None:
        self.spent = _StoredUsage.of(self.usage + usage)

    def waiting_status(self) -> Status:
        if not self.pending:
            return "running"
        return "awaiting_input" if all(ask.kind == "input" for ask in self.pending) else "awaiting_approval"

    def take_answer(self, ask: Pending, answer: UserAnswer) -> None:
        self.pending.remove(ask)
        if answer.granted and ask.kind != "input":
            self.calls[ask.call_id] = CallProgress(cleared=True)
        else:
            self.calls[ask.call_id].answer = answer
        if self.status in WAITING:
            self.status = self.waiting_status()


class _StoredCall(_Stored):
    id: str
    name: str
    arguments: str


class _StoredMessage(_Stored):
    role: Literal["system", "user", "assistant", "tool"]
    text: str
    tool_calls: list[_StoredCall] = []
    tool_call_id: str | None = None
    is_error: bool = False
    cache: bool = False
    provider_data: dict[str, Any] | None = None


def write_head(head: Head) -> dict[str, Any]:
    if head.cut is None:
        return {"version": VERSION, **head.model_dump(exclude={"cut"})}
    return {"version": _WITH_CUT, **head.model_dump()}


def write_message(message: Message) -> dict[str, Any]:
    return _StoredMessage.model_validate(message, from_attributes=True).model_dump(exclude_defaults=True)


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn each way in which stored data can be wrong into ``UnreadableRun``."""
    try:
        yield
    except (ValueError, TypeError, RecursionError) as error:
        cause = str(error)
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            cause = f"{'.'.join(map(str, first['loc'])) or 'a record'}: {first['msg']}"
        raise UnreadableRun(f"{name} is damaged, and was left as it is: {cause}") from None


def check_version(version: object, name: str, *, newest: int = VERSION) -> None:
    if type(version) is not int or version < 1:
        raise UnreadableRun(f"{name} is damaged, and was left as it is: it has no version number")
    if version > newest:
        raise UnreadableRun(
            f"{name} has format version {version} and this roster reads up to {newest}, "
            "so it was left as it is: upgrade roster"
        )


def read_head(data: object, name: str) -> Head:
    with reading(name):
        if not isinstance(data, dict):
            raise TypeError("it is not a JSON object")
        check_version(data.get("version"), name, newest=_WITH_CUT)
        # A default would hide a lost field, such as the mark that a tool has started.
        if (
            lost := Head.model_fields.keys()
            - data.keys()
            - ({"cut"} if data["version"] == VERSION else set())
        ):
            raise ValueError(f"it lacks {', '.join(sorted(lost))}")
        head = Head.model_validate({key: data[key] for key in data if key != "version"}, strict=True)
        Scope.from_json(head.scope)
        if any(ask.call_id not in head.calls for ask in head.pending):
            raise ValueError("a question belongs to no tool call")
        return head


def read_messages(records: Iterable[object], head: Head, name: str) -> tuple[Message, ...]:
    messages: list[Message] = []
    with reading(name):
        for record in records:
            stored = _StoredMessage.model_validate(record, strict=True)
            calls = tuple(ToolCall(**dict(call)) for call in stored.tool_calls)
            if stored.role != "tool":  # results are stored as they arrive
                transcript.sort_results(messages)
            messages.append(attrs.evolve(Message(**dict(stored)), tool_calls=calls))
        transcript.sort_results(messages)
        if len(messages) != head.length or not messages:
            raise ValueError(f"it has {len(messages)} of its {head.length} messages")
        if head.calls.keys() - {call.id for call in transcript.open_calls(messages)}:
            raise ValueError("it waits for a tool call that is not in its messages")
    return tuple(messages)
