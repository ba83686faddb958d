"""One executor answers one question, with the tools if it has any use for them."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import attrs

from ...leasing import RosterExhausted
from ...models import (
    BadRequest,
    Emit,
    Message,
    Model,
    ModelError,
    Reply,
    Request,
    Usage,
    ask,
    retry,
    tool_loop,
)
from .cast import Candidate
from .fences import echoes_prompt
from .questions import Answer, Question

MOST_TURNS = 8

#: For all that the tools give in one conversation. Each later turn pays for it again.
_MOST_READ = 12_000
_LEAST_READ = 500
_LAST_TURN = Message("user", "That was your last use of a tool. Give your answer now.")
_EXCUSE = re.compile(
    r"\bsorry\b|\bapolog|\btoo (?:large|long|big) (?:for me|to (?:review|read|process|analy))"
    r"|\bno (?:diff|code|change|text) (?:was|is|has been) (?:provided|given|attached)"
    r"|(?:\bI(?:['’]m| am| was)?\s+|(?:^|[.\"])\s?)"
    r"(?:can(?:not|['’]t)|could(?: not|n['’]t)|w(?:ill not|on['’]t)|(?:unable|not able|failed) to) "
    r"(?:\w+ly )?(?:access|analy[sz]e|assist|complete|comply|do|examine|help|perform|process|read|review)\b",
    re.IGNORECASE | re.MULTILINE,
)
#: A finding's own field, filled in. What other prose means is not guessed: it may well say why all is fine.
_GRADE = re.compile(
    r"\bseverity\W{0,3}[:=]\W{0,6}(?:critical|warning|blocker|high|major|medium)\b", re.IGNORECASE
)


async def converse(
    seat: Model,
    seat_of: Callable[[str], Model],
    question: Question,
    answer: Answer,
    hand: Sequence[Candidate],
) -> Reply[Any]:
    """The reply. ``answer`` is told what was read, and of each turn as it ends, as the next may not."""

    def check(reply: Reply[Any]) -> str | None:
        if any(each.id == reply.executor and each.is_filled_by(reply.usage) for each in hand):
            cause = f"the prompt filled {reply.executor}'s context window, so it may have been cut"
            raise BadRequest(cause, usage=reply.usage)
        if echoes_prompt(reply.text, question.messages):
            return "it repeats the prompt"
        if why := _why_not_empty(reply):
            return why
        return question.check(reply.value) if question.check else None

    speaker: str | None = None

    async def turn(request: Request, emit: Emit) -> Reply[Any]:
        """Whoever began goes on while they can, since the thinking and the cached prompt are theirs."""
        nonlocal speaker
        if sum(bool(message.tool_calls) for message in request.messages) == MOST_TURNS - 1:
            request = attrs.evolve(request, messages=(*request.messages, _LAST_TURN))
        reply = None
        if speaker:
            with suppress(RosterExhausted):
                reply = await seat_of(speaker)(request, emit)
        if reply is None:
            reply = await seat(request, emit)
            speaker = None if reply.independent is False else reply.executor
        answer.update(executor=reply.executor, usage=answer.call.usage + reply.usage)
        return reply

    asked = partial(ask, prompt=question.messages, schema=question.schema, check=check)
    spent = Usage()
    room = min(_MOST_READ, (min(each.room for each in hand) - question.tokens) // 2)
    if question.readable and room >= _LEAST_READ and not hand[0].is_program:
        box = question.readable.toolbox(room)
        try:
            reply = await asked(tool_loop(turn, box.tools, max_turns=MOST_TURNS))
            answer.trail = box.trail
            return reply
        except BadRequest as refusal:  # only its server knows that a model takes no tools
            spent = refusal.usage
    try:
        reply = await asked(retry(seat, attempts=question.attempts) if question.attempts else seat)
    except ModelError as error:
        error.usage += spent
        raise
    return attrs.evolve(reply, usage=spent + reply.usage)


def _why_not_empty(reply: Reply[Any]) -> str | None:
    """Why an empty answer does not mean "I found nothing", going by the words around it."""
    if any(value for _, value in reply.value):
        return None
    said = re.split(r"</think(?:ing)?>", reply.text)[-1]
    if _EXCUSE.search(said):
        return "it says that the work was not done: examine the material, and then answer"
    return "it grades a finding that its JSON answer does not list" if _GRADE.search(said) else None
