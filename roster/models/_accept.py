"""Whether a reply answers its request."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import attrs

from ._errors import BadOutput, CutShort, ModelError, Refused, Rejected
from ._typed import Unreadable, read_value, validated
from ._types import Reply, Request
from ._verbatim import VerbatimReply


def accepted(reply: Reply[Any], request: Request, *, limit: int, cap: int) -> Reply[Any]:
    """The reply with its typed value, or the error that says why it is no answer."""
    if not isinstance(reply, Reply):
        raise TypeError(f"a model must return a Reply, not {type(reply).__name__}")
    if isinstance(reply, VerbatimReply):
        return reply
    if reply.stop_reason == "length":
        raise _cut_short(reply, limit, cap)
    if reply.stop_reason == "refusal":
        raise Refused("the model declined to answer", reply=reply)
    if reply.tool_calls:
        return reply
    if reply.value is None and not reply.text.strip() and not _may_be_empty(request):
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


def _may_be_empty(request: Request) -> bool:
    """A program may have nothing to say, and so may a model whose tools have done the work."""
    after_tools = bool(request.messages) and request.messages[-1].role == "tool"
    return request.schema is None and (request.task is not None or after_tools)


def _cut_short(reply: Reply[Any], limit: int, cap: int) -> CutShort:
    spent = f"stop reason: length; {reply.usage.output_tokens:,} output tokens"
    if reply.text.strip() or reply.tool_calls:
        message = f"the token limit of {limit:,} cut the reply ({spent})"
    else:
        message = f"the reply is empty: the token limit of {limit:,} was spent on reasoning ({spent})"
    error = CutShort(message + ("" if limit < cap else "; raise max_tokens_cap to allow more"), reply=reply)
    error.next_limit = min(2 * limit, cap) if limit < cap else None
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
