"""A conversation with an agent, which outlasts its process if the agent can load its sessions."""

from __future__ import annotations

from collections.abc import Callable, Collection
from itertools import dropwhile
from pathlib import Path
from typing import Any

import anyio
import anyio.lowlevel
import attrs

from ..._bookmark import BOOKMARK, NOTHING_MORE, Place, turn_of
from ..._call import ATTEMPT
from ..._errors import CutShort, ModelError
from ..._info import ModelInfo
from ..._keep import Work
from ..._types import Emit, Reply, Request, Usage
from ..folder import Edits, copy_files
from ..permissions import Allowed, Duty, Permissions, granted
from ..program import Program, as_prompt
from .connection import Ended, ErrorResponse
from .session import Session
from .turn import Turn

# The protocol has no way to take up a turn that has stopped, but to say so.
_GO_ON = "Your turn was interrupted. Go on from exactly where you stopped, and repeat nothing."
_GO_ON_WITHOUT = "That tool is not allowed here. Go on without it, and give your answer."
_MOST_URGINGS = 3


class Conversation:
    def __init__(
        self, program: Program, info: ModelInfo, folder: Path | None, duty: Duty, allow: Collection[Allowed]
    ) -> None:
        self._program = program
        self._info = info
        self._folder = folder
        self._only_reads = duty == "read"
        self._granted = granted(duty, allow)
        self._session: Session | None = None
        self._id: str | None = None
        #: The role and text of each message that the session holds.
        self._heard: set[tuple[str, str]] = set()
        self._totals = Usage()

    def close(self) -> None:
        if self._session is not None:
            self._session.connection.close()

    async def take_turn(
        self, request: Request, emit: Emit, start_soon: Callable[[Work], object]
    ) -> Reply[Any]:
        """``start_soon`` starts the task that owns the agent's process, if it needs a new one."""
        bookmark, name = BOOKMARK.get(), turn_of(self._info.identity, request)
        cut = bookmark.find(name) if bookmark else None
        if cut and cut["session"] != self._id:
            self.close()
            self._id, self._heard, self._totals = cut["session"], set(), Usage(**cut["totals"])
        edits = await Edits.watch(self._folder, expected="edit" in self._granted)
        if self._session is None or not self._session.connection.is_open:
            await anyio.lowlevel.checkpoint_if_cancelled()  # as it is, if its executor has stopped
            folder = None if self._only_reads else self._folder or Path.cwd()
            self._session = Session(self._program, folder, start_soon)
        session, turn = self._session, None
        try:
            await self._get_ready(session)
            permissions = Permissions(self._granted, session.folder)
            turn = Turn(session.connection, session.id, permissions, self._totals, emit)
            cut = cut if cut and _has_turn(session, cut, request) else None
            if bookmark and session.can_load:
                bookmark.mark(name, turn.place, goes_on=cut is not None)
            if cut:
                await turn.catch_up(cut, "".join(session.last_answer))
            stop = await self._prompt(turn, _GO_ON if cut else self._news(request))
            reply = self._reply(turn, stop, request)
            if cut:
                await emit(NOTHING_MORE)
        except (ErrorResponse, Ended) as failure:
            said = turn.last_words if turn else ""
            error = session.explain(
                failure, as_prompt(request.messages, None), said, edited=await edits.any()
            )
            error.usage = turn.usage if turn else error.usage
            raise error from None
        finally:
            self._totals = turn.totals if turn else self._totals
            if not (session.id and session.connection.is_idle):
                session.connection.close()
                with anyio.CancelScope(shield=True):  # the next attempt must not meet it in the folder
                    await session.connection.gone.wait()
        self._heard |= {(each.role, each.text) for each in request.messages} | {("assistant", reply.text)}
        return reply

    async def _get_ready(self, session: Session) -> None:
        if self._only_reads:
            await copy_files(self._folder, session.folder)
        if not session.id:
            await session.open(self._id)
            if session.id != self._id:
                self._id, self._heard, self._totals = session.id, set(), Usage()

    def _news(self, request: Request) -> str:
        """A caller may send the whole conversation each time, or only its next message."""
        earlier = dropwhile(lambda each: (each.role, each.text) in self._heard, request.messages[:-1])
        return as_prompt([*earlier, *request.messages[-1:]], request.schema)

    async def _prompt(self, turn: Turn, text: str) -> object:
        """The reason why the agent stopped. Some stop when a tool is refused, and are urged on."""
        stop = await turn.prompt(text)
        for _ in range(_MOST_URGINGS):
            if not turn.was_refused or (stop != "cancelled" and (stop != "end_turn" or turn.text.strip())):
                break
            stop = await turn.prompt(_GO_ON_WITHOUT)
        return stop

    def _reply(self, turn: Turn, stop: object, request: Request) -> Reply[Any]:
        failures, reply = self._program.failures, Reply(turn.text, usage=turn.usage)
        if stop == "refusal":
            return attrs.evolve(reply, stop_reason="refusal")
        if stop in ("max_tokens", "max_turn_requests"):  # its limits are its own, so another try cannot help
            message = f"{self._program.name} stopped at its own limit ({stop})"
            raise CutShort(message, reply=attrs.evolve(reply, stop_reason="length"))
        error = failures.of_answer(turn.last_words, as_prompt(request.messages, None))
        if error is None and stop != "end_turn":
            error = failures.error(ModelError, "did not finish its turn", f"the stop reason is {stop}")
        if error is not None:
            error.usage = turn.usage
            raise error
        if turn.used_tools and not self._only_reads and (attempt := ATTEMPT.get()).idle is not None:
            attempt.may_be_silent = True
        return reply


def _has_turn(session: Session, cut: Place, request: Request) -> bool:
    """Whether the session holds the turn. A cut may come before the agent has read the prompt."""
    if session.id != cut["session"]:
        return False
    return bool(cut["has_begun"]) or request.messages[-1].text.strip() in "".join(session.last_prompt)
