"""The few changes to a request that goes whole. Its body is the caller's, and may have any shape."""

from __future__ import annotations

from collections.abc import Callable, Set

from .._verbatim import Api
from .chat import with_stand_ins
from .responses import SEALED_REASONING
from .wire import STALE_STATE, Json

#: The fields that are added to for roster's own sake, and that a server may decline.
EXTRAS = ("stream_options", "include")
_NEEDS_STORE = ("previous_response_id", "conversation", "background")
_CHAT_STATE = ("reasoning", "reasoning_content", "reasoning_details", "extra_content")
_THOUGHTS = ("thinking", "redacted_thinking")


def amended(api: Api, body: Json, declined: Set[str]) -> Json:
    """The body to send to a server that has ``declined`` these options."""
    amend = {"chat": _chat, "responses": _responses, "messages": _messages}.get(api)
    return amend(body, declined) if amend else body


def _chat(body: Json, declined: Set[str]) -> Json:
    def stateless(part: Json) -> Json:
        return _changed(_without(part, *_CHAT_STATE), "tool_calls", stateless)

    options = body.get("stream_options") or {}
    if body.get("stream") is True and isinstance(options, dict) and "stream_options" not in declined:
        body = body | {"stream_options": options | {"include_usage": True}}
    if STALE_STATE in declined:
        body = _changed(body, "messages", stateless)
    if declined:
        body = _changed(body, "messages", lambda turn: with_stand_ins(turn, declined))
    return body


def _responses(body: Json, declined: Set[str]) -> Json:
    def stateless(item: Json) -> Json | None:
        # The id of an answer or a call ties it to the reasoning that came before it.
        is_tied = item.get("role") or item.get("type") in ("function_call", "custom_tool_call")
        return None if item.get("type") == "reasoning" else _without(item, "id") if is_tied else item

    if body.get("store") is None and not any(map(body.get, _NEEDS_STORE)):
        body = body | {"store": False}
        # With nothing stored, reasoning that the caller sends back must hold its own content.
        included = body.get("include") or []
        if isinstance(included, list) and SEALED_REASONING not in included and "include" not in declined:
            body["include"] = [*included, SEALED_REASONING]
    return _changed(body, "input", stateless) if STALE_STATE in declined else body


def _messages(body: Json, declined: Set[str]) -> Json:
    def stateless(turn: Json) -> Json | None:
        turn = _changed(turn, "content", lambda block: None if block.get("type") in _THOUGHTS else block)
        return None if turn.get("content") == [] else turn

    if STALE_STATE not in declined:
        return body
    if isinstance(thinking := body.get("thinking"), dict) and thinking.get("type") == "enabled":
        body = _without(body, "thinking")  # with a budget, each tool turn must begin with its thinking
    return _changed(body, "messages", stateless)


def _without(holder: Json, *names: str) -> Json:
    return {name: value for name, value in holder.items() if name not in names}


def _changed(holder: Json, name: str, change: Callable[[Json], Json | None]) -> Json:
    """A copy in which each object in the list ``name`` is changed, or is left out for ``None``."""
    if not isinstance(given := holder.get(name), list):
        return holder
    made = [change(each) if isinstance(each, dict) else each for each in given]
    return holder | {name: [each for each in made if each is not None]}
