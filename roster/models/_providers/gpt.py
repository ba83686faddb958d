"""What OpenAI's two APIs have in common: strict schemas, efforts, prompt caching and usage."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Set
from typing import TYPE_CHECKING

from .._info import plain_name
from .._types import Message, Usage
from .wire import Format, Json, Plan

if TYPE_CHECKING:
    from pydantic import BaseModel

_REASONS = re.compile(r"o\d|gpt-([5-9]|(?!35)\d\d)(?!.*-chat)|codex")
_DOES_NOT_REASON = re.compile(r"(chat)?gpt-[34]")
_TAKES_BREAKPOINTS = re.compile(r"gpt-(5-[6-9]|[6-9])")
_BREAKPOINTS = 3  # a request writes four, and the API's own choice may be one
_BREAKPOINT = "prompt_cache_breakpoint"


class GptFormat(Format):
    def __init__(self, model_name: str, *, is_official: bool) -> None:
        super().__init__(model_name)
        name = plain_name(model_name)
        self._reasons = bool(_REASONS.match(name))
        self._never_reasons = bool(_DOES_NOT_REASON.match(name))
        self._takes_breakpoints = bool(_TAKES_BREAKPOINTS.match(name))
        self._is_openais = is_official or self._reasons or self._never_reasons

    @staticmethod
    def strict_schema(schema: type[BaseModel]) -> Json:
        import openai

        return dict(openai.pydantic_function_tool(schema)["function"]["parameters"])

    def option_named(self, complaint: str, body: Json) -> str | None:
        if re.search("prompt_cache_(breakpoint|options)", complaint):
            return _BREAKPOINT
        plain = ("temperature", "top_p", "seed", "stream_options", "prompt_cache_key", "chat_template_kwargs")
        return next((name for name in plain if name in body and name in complaint), None)

    def _effort(self, plan: Plan, declined: Set[str]) -> str | None:
        wanted = "none" if plan.settings.thinking is False else plan.settings.reasoning
        if wanted is None or self._never_reasons:
            return None
        instead = {"max": "high", "none": "low" if self._reasons else None}.get(wanted)
        return next((each for each in (wanted, instead) if f"effort {each}" not in declined), None)

    def _options(self, plan: Plan, declined: Set[str]) -> Json:
        """Those that both APIs take. ``None`` stands for one that is not sent."""
        settings = plan.settings
        # Left to itself the API caches the whole prompt, at a price, which pays only if that will grow.
        is_final = self._breakpoints(plan, declined) and not plan.request.tools
        is_explicit = (
            self._takes_breakpoints and _BREAKPOINT not in declined and (is_final or not settings.cache)
        )
        return {
            "temperature": None if self._reasons else settings.temperature,
            "top_p": None if self._reasons else settings.top_p,
            "prompt_cache_key": _cache_key(plan) if self._is_openais and settings.cache else None,
            "prompt_cache_options": {"mode": "explicit"} if is_explicit else None,
        }

    def _breakpoints(self, plan: Plan, declined: Set[str]) -> list[int]:
        """The ``id`` of each message that ends a prefix to cache."""
        if not (self._takes_breakpoints and plan.settings.cache) or _BREAKPOINT in declined:
            return []
        marked = [each for each in plan.request.messages if each.cache and each.role in ("system", "user")]
        return list(map(id, marked[-_BREAKPOINTS:]))


def text_part(kind: str, message: Message, breakpoints: list[int]) -> Json:
    mark = {_BREAKPOINT: {"mode": "explicit"}} if id(message) in breakpoints else {}
    return {"type": kind, "text": message.text, **mark}


def usage_of(usage: Json, given: str, made: str) -> tuple[Usage, int]:
    """The usage and the tokens written to the cache. The APIs differ in their names for the two counts."""
    details = usage.get(f"{given}_details") or {}
    cost = usage.get("cost")  # OpenRouter names it
    counted = Usage(
        input_tokens=int(usage.get(given) or 0),
        output_tokens=int(usage.get(made) or 0),
        cached_tokens=int(details.get("cached_tokens") or 0),
        cost=float(cost) if isinstance(cost, int | float) else None,
    )
    return counted, int(details.get("cache_write_tokens") or 0)


def _cache_key(plan: Plan) -> str | None:
    """A name for the prefix that calls share, which routes them to the machine that has it cached."""
    prefix = hashlib.sha256()
    for message in plan.request.messages:
        prefix.update(message.text.encode(errors="replace"))
        if message.cache:
            return prefix.hexdigest()[:32]
    return None
