"""One process of an agent, with the session that it has open."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path

import anyio
import anyio.to_thread

from ...._base.scope import current_scope
from ..._call import ATTEMPT
from ..._errors import AuthenticationFailed, ModelError, Outage, UsageLimited
from ..._keep import Work
from ..folder import copy_prefix
from ..program import Program
from .connection import Connection, Ended, ErrorResponse, Json, fields
from .turn import text_of

_VERSION = 1
_HANDSHAKE_PATIENCE = 30.0
_LOGIN_REQUIRED = -32000
_KINDS: dict[object, type[ModelError]] = {
    _LOGIN_REQUIRED: AuthenticationFailed,
    -32003: UsageLimited,
    -32004: Outage,
}
_NOT_AN_AGENT = (
    "does not speak the Agent Client Protocol: add the flag or adapter that makes it, "
    'or use the provider "command"'
)


class Session:
    """With no ``folder``, it works in an empty one that lasts as long as the process."""

    def __init__(self, program: Program, folder: Path | None, start_soon: Callable[[Work], object]) -> None:
        self._program = program
        self._is_temporary = folder is None
        if folder is None:
            folder = Path(tempfile.mkdtemp(prefix=copy_prefix(current_scope().folder)))
        self.folder = folder.absolute()
        self.connection = Connection(program, self.folder)
        self.id = ""
        self.can_load = False
        self._logins: list[str] = []
        #: Of a loaded session: its latest prompt, and what the agent had answered to it.
        self.last_prompt: list[str] = []
        self.last_answer: list[str] = []
        start_soon(self._live)

    async def _live(self) -> None:
        try:
            await self.connection.run()
        finally:
            if self._is_temporary:
                with anyio.CancelScope(shield=True):
                    await anyio.to_thread.run_sync(partial(shutil.rmtree, self.folder, ignore_errors=True))

    async def open(self, earlier: str | None) -> None:
        """Load the ``earlier`` session if the agent can, and else begin a new one."""
        await self._shake_hands()
        place = {"cwd": str(self.folder), "mcpServers": []}
        if earlier and self.can_load:
            try:
                await self.connection.request("session/load", {"sessionId": earlier, **place}, self._hear)
                self.id = earlier
                return
            except ErrorResponse as error:
                if error.code in _KINDS:
                    raise
        id = (await self.connection.request("session/new", place, self._hear)).get("sessionId")
        if not isinstance(id, str) or not id:
            raise self._program.failures.error(AuthenticationFailed, _NOT_AN_AGENT, "it named no session")
        self.id = id

    async def _shake_hands(self) -> None:
        failures = self._program.failures
        greeting = {
            "protocolVersion": _VERSION,
            "clientCapabilities": {"fs": {"readTextFile": False, "writeTextFile": False}, "terminal": False},
            "clientInfo": {"name": "roster", "version": version("roster")},
        }
        patience = min(_HANDSHAKE_PATIENCE, 0.9 * ATTEMPT.get().timeout)  # or it would pass for an outage
        try:
            with anyio.fail_after(patience):
                result = await self.connection.request("initialize", greeting, self._hear)
        except TimeoutError:
            words = f"no answer within {patience:.3g} s. {self.connection.noise.decode(errors='replace')}"
            raise failures.error(AuthenticationFailed, _NOT_AN_AGENT, words) from None
        except ErrorResponse as error:
            if error.code in _KINDS:
                raise
            raise failures.error(AuthenticationFailed, _NOT_AN_AGENT, error.text) from None
        except Ended as ended:
            if isinstance(ended.how, OSError) or ended.how.status < 0:
                raise
            raise failures.of_wrong_program(ended.how, _NOT_AN_AGENT) from None
        if (spoken := result.get("protocolVersion")) != _VERSION:
            what = f"does not speak version {_VERSION} of the Agent Client Protocol: upgrade it, or roster"
            raise failures.error(AuthenticationFailed, what, f"it offers {spoken}")
        self.can_load = fields(result.get("agentCapabilities")).get("loadSession") is True
        if isinstance(methods := result.get("authMethods"), list):
            self._logins = [str(each.get("description") or each.get("name")) for each in map(fields, methods)]

    async def _hear(self, message: Json) -> None:
        """A loaded session is replayed, and none of that is news."""
        ATTEMPT.get().stay_alive()
        self.connection.decline(message)
        update = fields(fields(message.get("params")).get("update"))
        if update.get("sessionUpdate") == "user_message_chunk":
            if self.last_answer:
                self.last_prompt, self.last_answer = [], []
            self.last_prompt.append(text_of(update))
        elif update.get("sessionUpdate") == "agent_message_chunk":
            self.last_answer.append(text_of(update))

    def explain(self, failure: ErrorResponse | Ended, prompt: str, said: str, *, edited: bool) -> ModelError:
        """The error for a failed request, before which the agent's last words were ``said``."""
        failures = self._program.failures
        if limit := failures.of_answer(said, prompt):
            return limit
        if isinstance(failure, Ended):
            if isinstance(failure.how, OSError):
                return self._program.cannot_run(failure.how)
            return failures.of_exit(failure.how, prompt, edited=edited)
        kind = _KINDS.get(failure.code if isinstance(failure.code, int) else None)
        error = failures.judge("failed", [failure.text], edited=edited and not kind, otherwise=kind or Outage)
        if not isinstance(error, AuthenticationFailed):
            return error
        ways = f" ({'; '.join(self._logins)})" if self._logins else ""
        what = "is not logged in: run it in a terminal and log in, or give it a key in env"
        return failures.error(AuthenticationFailed, what, failure.text + ways)
