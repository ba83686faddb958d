"""A coding agent as a model, over the Agent Client Protocol."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..._base.scope import NO_SETTINGS, Settings
from ..._base.spelling import hint
from ..._base.tasks import task_group
from .._ask import Askable
from .._call import ATTEMPT
from .._info import ModelInfo
from .._types import Emit, Reply, Request
from .acp import Conversation
from .command import CommandTask
from .failures import Signs
from .permissions import ALLOWED, Allowed, duty
from .program import Program


class AgentModel(Askable):
    """A coding agent that speaks the Agent Client Protocol on stdio. It is not sandboxed.

    A hold keeps one process and one conversation, and any other call has its own. The agent works in the
    scope's folder, or else in ``cwd``. A coder may edit there, and ``allow`` lets it do more: ``execute``,
    ``fetch``, ``outside`` (paths beyond the folder) or ``other``. A reviewer, verifier, judge or planner may
    only read, and works in a copy. The other arguments are those of ``CommandModel``.
    """

    def __init__(
        self,
        command: Sequence[str | os.PathLike[str]],
        *,
        env: Mapping[str, str] | None = None,
        inherit_env: bool = True,
        cwd: str | os.PathLike[str] | None = None,
        name: str | None = None,
        allow: Allowed | Iterable[Allowed] = (),
        errors: Signs | None = None,
        settings: Settings | None = None,
    ) -> None:
        self._program = Program(command, env=env, inherit_env=inherit_env, cwd=cwd, errors=errors)
        self._allow: tuple[Allowed, ...] = (allow,) if isinstance(allow, str) else tuple(allow)
        for word in self._allow:
            if word not in ALLOWED:
                raise ValueError(f'allow cannot hold "{word}" {hint(str(word), ALLOWED)}')
        self._info = self._program.info("acp", name, settings or NO_SETTINGS)

    def __repr__(self) -> str:
        return f"AgentModel({self._program.name!r})"

    @property
    def model_info(self) -> ModelInfo:
        """What it is. Its arguments are there only as a digest, since one may be a key."""
        return self._info

    async def __call__(self, request: Request, emit: Emit) -> Reply[Any]:
        """Take one turn."""
        self._program.refuse_tools(request)
        folder = self._program.folder(request.task.cwd if isinstance(request.task, CommandTask) else None)
        keep, key = ATTEMPT.get().leased.keep, (self, folder, duty())
        # Taken out while in use, so that a combinator's parallel calls do not talk over each other.
        conversation: Conversation | None = keep.things.pop(key, None) if keep else None
        conversation = conversation or Conversation(self._program, self._info, folder, duty(), self._allow)
        if keep is None:
            async with task_group() as tasks:
                try:
                    return await conversation.take_turn(request, emit, tasks.start_soon)
                finally:
                    conversation.close()
        try:
            return await conversation.take_turn(request, emit, keep.start_soon)
        finally:
            if keep.things.setdefault(key, conversation) is not conversation:
                conversation.close()
