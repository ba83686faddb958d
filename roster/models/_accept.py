"""Whether a reply answers its request."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import attrs

from ._errors import BadOutput, CutShort, ModelError, Refused, Rejected
from ._typed import Unreadable, read_value, validated
from ._types import Reply, Request
from ._verbatim import Verbatim, VerbatimReply


def accepted(
    reply: Reply[Any], request: Request, *, limit: int, cap: int, room: int | None, may_be_silent: bool
) -> Reply[Any]:
    """The reply with its typed value, or the error that says why it is no answer.

    ``limit`` is the token limit that it had. The next may be up to ``cap``, as far as there is ``room``.
    """
    if not isinstance(reply, Reply):
        raise TypeError(f"a model must return a Reply, not {type(reply).__name__}")
    if isinstance(reply, VerbatimReply):
        return reply
    if reply.stop_reason == "length":
        raise _cut_short(reply, limit, cap, room)
    if reply.stop_reason == "refusal":
        raise Refused("the model declined to answer", reply=reply)
    if reply.tool_calls:
        return reply
    if reply.value is None and not reply.text.strip() and not _may_be_empty(request, may_be_silent):
        spent = f"{reply.usage.output_tokens:,} output tokens"
        raise BadOutput(f"the reply is empty (stop reason: {reply.stop_reason}; {spent})", reply=reply)
    if request.schema is None or isinstance(reply.value, request.schema):
        return reply
    try:
        if isinstance(reply.value, dict | list):
            return attrs.evolve(reply, value=validated(reply.value, request.schema))
        return attrs.evolve(reply, value=read_value(reply.text, request.schema))
    except Unreadable as problem:
        error = Rejected(f"the reply is not a valid {request.schema.__name__}: {problem}", reply=reply)
        error.feedback = f"Your reply cannot be used: {problem}. Answer again, with only the corrected JSON."
        raise error from None


def _may_be_empty(request: Request, may_be_silent: bool) -> bool:
    """A program may have nothing to say, and so may a model whose tools have done the work."""
    after_tools = bool(request.messages) and request.messages[-1].role == "tool"
    is_for_program = request.task is not None and not isinstance(request.task, Verbatim)
    return request.schema is None and (is_for_program or after_tools or may_be_silent)


def _cut_short(reply: Reply[Any], limit: int, cap: int, room: int | None) -> CutShort:
    spent = f"stop reason: length; {reply.usage.output_tokens:,} output tokens"
    if reply.text.strip() or reply.tool_calls:
        message = f"the token limit of {limit:,} cut the reply ({spent})"
    else:
        message = f"the reply is empty: the token limit of {limit:,} was spent on reasoning ({spent})"
    if room is not None and room <= limit:
        return CutShort(f"{message}; the model has no room for more after this prompt", reply=reply)
    if cap <= limit:
        return CutShort(f"{message}; raise max_tokens_cap to allow more", reply=reply)
    error = CutShort(message, reply=reply)
    error.next_limit = min(2 * limit, cap, room or cap)
    return error


class Check:
    """A caller's check that runs once for a reply, however many loops that reply passes through."""

    def __init__(self, function: Callable[[Reply[Any]], object]) -> None:
        self._function = function
        self._passed: Reply[Any] | None = None

    def __call__(self, reply: Reply[Any]) -> object:
        return self._function(reply)

    async def enforce(self, reply: Reply[Any]) -> None:
        passed = self._passed
        if reply.tool_calls or (passed and passed.text == reply.text and passed.value is reply.value):
            return
        try:
            verdict = self._function(reply)
            if inspect.isawaitable(verdict):
                verdict = await verdict
        except BadOutput as error:
            verdict = str(error) or False
        except ModelError as error:  # of a model that the check asked
            error.usage = reply.usage + error.usage
            raise
        if (not verdict) if isinstance(verdict, str) else (verdict is None or verdict):
            self._passed = reply
            return
        reason = f": {verdict}" if verdict else ""
        rejection = Rejected(f"the check rejected the reply{reason}", reply=reply)
        rejection.feedback = f"Your reply was rejected{reason or '.'}\nAnswer again."
        rejection.executor = reply.executor
        raise rejection
