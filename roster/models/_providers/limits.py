"""Token limits: roomy enough for a model to think, and no more than its window and its server allow."""

from __future__ import annotations

import re
from collections.abc import Sequence

import attrs

from ..._base.tokens import least_tokens_in, tokens_in
from .._server_errors import ServerError
from .._spending import CHARACTERS_A_TOKEN
from .._types import Reply, Request

_TO_THINK = 16_384
_LEAST = 256
_TEMPLATE, _EACH_MESSAGE = 64, 8  # what a chat template adds
# An executor has this window when nobody knows its real one, so from here on the server is the judge.
_LARGE_WINDOW = 128_000
_KEPT_COUNTS = 100
_ABOUT_THE_LIMIT = re.compile(
    r"max.{0,20}tokens|\bcompletion\b|output.(tokens|length|limit)|request too large for", re.I
)
_NAMED_WINDOW = re.compile(r"maximum context length (?:is|of) (\d{3,8})", re.I)


def prompt_tokens(texts: Sequence[str]) -> int:
    """A guess that errs high."""
    return _TEMPLATE + sum(tokens_in(text) + _EACH_MESSAGE for text in texts)


@attrs.frozen
class Limit:
    """One request's token limit. ``plain`` is that of its settings, and ``texts`` is all of its prompt."""

    tokens: int
    plain: int
    texts: Sequence[str]
    #: The window that it was cut to fit.
    window: int | None = None
    #: The server has refused a larger one.
    lowered: bool = False


class Limits:
    """Chooses the limits of one provider's requests, and learns from what becomes of them."""

    def __init__(self) -> None:
        self._to_think = _TO_THINK
        self._named_window: int | None = None
        #: From our guess at a prompt to the server's count, for prompts that will be sent again.
        self._counts: dict[int, int] = {}

    def first(self, texts: Sequence[str], plain: int, *, up_to: int, window: int | None) -> Limit:
        """The limit to try first. It may be raised from ``plain`` as far as ``up_to``, to allow thinking."""
        limit = Limit(max(plain, min(self._to_think, up_to)), plain, texts)
        windows = (window if window and window < _LARGE_WINDOW else None, self._named_window)
        window = min(filter(None, windows), default=None)
        return (window and self._fitted(limit, window)) or limit

    def _fitted(self, limit: Limit, window: int) -> Limit | None:
        """``None`` if the prompt alone seems too long, which only the server can know for sure."""
        guess = prompt_tokens(limit.texts)
        room = window - self._counts.get(guess, guess)
        if room < _LEAST and guess not in self._counts:
            room = (window - sum(map(len, limit.texts)) // CHARACTERS_A_TOKEN) // 2
        return attrs.evolve(limit, tokens=min(limit.tokens, room), window=window) if room > 0 else None

    def lowered(self, limit: Limit, error: ServerError) -> Limit | None:
        """The next limit to try, if the error says that this one is too large."""
        names_a_bound = re.search(r"\d{3}", error.message) is not None
        if not _ABOUT_THE_LIMIT.search(error.text):
            return None
        if named := _NAMED_WINDOW.search(error.text):
            self._named_window = int(named[1])
            fitted = self._fitted(limit, self._named_window)
            if fitted is None or fitted.tokens < limit.tokens:
                return fitted
        if error.status in (400, 422) and names_a_bound:
            least = _LEAST
        elif error.status in (400, 402, 413, 422) or "too large" in error.text:
            least = limit.plain  # it may be no more than the room that we added to think
        else:
            return None
        half = limit.tokens // 2
        return attrs.evolve(limit, tokens=half, lowered=True) if half >= least else None

    def learn(self, limit: Limit, reply: Reply[object]) -> int | None:
        """Learn from the reply. Return the most that another try could be given, if anything bounds that."""
        if limit.lowered:
            if limit.window is None:
                self._to_think = min(self._to_think, limit.tokens)
            return limit.tokens
        if reply.stop_reason != "length":
            if reply.usage.output_tokens > self._to_think:
                self._to_think = limit.tokens
            return None
        if limit.window is None:
            return None
        if len(self._counts) >= _KEPT_COUNTS:
            self._counts.clear()
        guess = prompt_tokens(limit.texts)
        self._counts[guess] = count = (
            reply.usage.input_tokens + _EACH_MESSAGE if reply.usage.input_tokens else guess
        )
        return limit.window - count


def tokens_cut_from(request: Request, counted: int) -> int | None:
    """About how many tokens the prompt has, if the server has counted too few to have read it all."""
    # Templates strip the thinking from a model's own turns. No window is so small as to explain a tiny count.
    text = "\n".join(message.text for message in request.messages if message.role != "assistant")
    if _LEAST <= counted < len(text) // 5 and counted < (least := least_tokens_in(text)):
        return max(least, len(text) // CHARACTERS_A_TOKEN)
    return None
