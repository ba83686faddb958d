"""One request of an SDK's, as a call to a seat, and its answer in the SDK's own API."""

from __future__ import annotations

import json
import re
import string
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any
from urllib.parse import quote

import attrs

from .._base.spelling import hint
from ..leasing import Executor, Roster, RosterExhausted
from ..leasing._internal import lineup, observed_seat
from ..models import BadOutput, Chunk, Emit, Model, Refused, Reply, ToolCall
from ..models._internal import (
    PAST_REASONING,
    UNSENT,
    Frame,
    Verbatim,
    VerbatimReply,
    arguments_of,
    discard,
    info_of,
    is_program,
    new_caller,
    speaks,
    standing_for,
    takes_tools,
)
from ._apis import Api
from ._apis.format import Json, Writer, event_bytes
from ._apis.translation import Translation
from ._failures import Failure, failure_of
from ._thoughts import Thoughts

#: The only headers that go on to a provider. Any other might hold the caller's key.
_PASSED_HEADERS = ("anthropic-beta", "openai-beta")
#: The stages of ``retry`` and ``fallback``. What any other combinator streams is a draft.
_NO_DRAFT = re.compile(r"(/?(attempt \d+|escalation|primary|fallback \d+))*")
_FIT_FOR_HEADER = " " + string.punctuation.replace("%", "")
_NAMED_FIELDS = 5


class Exchange:
    """Its methods raise ``Failure`` for whatever the SDK should see as an error.

    ``timeout`` is the SDK's. An executor that is out for longer than that is not waited for.
    """

    def __init__(
        self,
        roster: Roster,
        api: Api,
        body: Json,
        headers: Mapping[str, str],
        thoughts: Thoughts,
        timeout: float | None,
    ) -> None:
        self.timeout = timeout
        self._roster = roster
        self._api = api
        self._role: str = body["model"]
        self._thoughts = thoughts
        self._translation = translation = Translation(body, api.read)
        self._request = translation.request(thoughts.restored(translation.messages))
        self._task = Verbatim(
            api=api.name,
            body=body,
            headers={name: headers[name] for name in _PASSED_HEADERS if name in headers},
            messages=self._request.messages,
            translated=not translation.obstacles,
            shows=self._shows,
        )
        self.is_streamed = body.get("stream") is True
        self._went_whole = False
        self._unsent: set[str] = set()

    async def whole(self) -> bytes:
        """The body of an answer that is not streamed."""
        reply = await self._call(discard)
        if isinstance(reply, VerbatimReply):
            self._went_whole = True
            return reply.body
        return json.dumps(self._writer.whole(self._finished(reply))).encode()

    async def stream(self, send: Callable[[bytes], None]) -> None:
        """Send the events of the answer as they come, and no bytes for a sign of life that is not shown."""
        said: list[str] = []

        def say(text: str) -> None:
            opening = () if said else self._writer.opening()
            said.append(text)
            send(event_bytes([*opening, *(self._writer.text(text) if text else ())]))

        async def emit(chunk: Chunk) -> None:
            if isinstance(chunk, Frame):
                self._went_whole = True
                send(chunk.data)
            elif self._shows(chunk):
                say(chunk.text)
            else:
                send(b"")

        with new_caller():
            reply = await self._call(standing_for(discard, emit))
        if not self._went_whole:
            reply, text = self._finished(reply), "".join(said)
            say(reply.text[len(text) :] if reply.text.startswith(text) else "")
            send(event_bytes(self._writer.closing(attrs.evolve(reply, text="".join(said)))))

    def headers(self, content_type: str) -> dict[str, str]:
        """Those of an answer that has begun."""
        fields = {
            "Roster-Executor": self._executor.id,
            "Roster-Independent": "unknown" if self._independent is None else str(self._independent).lower(),
            "Roster-Because": self._because if self._independent is False else None,
            "Roster-Omitted": ", ".join(self._omitted()),
        }
        given = {
            name: quote(text, _FIT_FOR_HEADER, errors="replace") for name, text in fields.items() if text
        }
        return {"Content-Type": content_type, **given}

    def _shows(self, chunk: Chunk) -> bool:
        """Whether a chunk goes to the caller at once. Until one has, the call can be made again."""
        if isinstance(chunk, Frame):
            return True
        is_answer = chunk.kind == "text" and (chunk.stage is None or _NO_DRAFT.fullmatch(chunk.stage))
        return bool(is_answer and chunk.text) and not self._translation.is_checked

    async def _call(self, emit: Emit) -> Reply[Any]:
        token = UNSENT.set(self._unsent)
        try:
            if (only := self._able()) == []:
                raise self._nobody_can() or self._untranslatable()
            if self._api.name == "embeddings":
                self._refuse_mixed_vectors(only or [])
            seat = observed_seat(
                self._roster, self._role, only=only, on_lease=self._note_lease, max_wait=self.timeout
            )
            return await seat(attrs.evolve(self._request, task=self._task), emit)
        except (BadOutput, Refused) as error:
            if error.reply and error.stop_reason in ("length", "refusal"):  # to these APIs it is an answer
                return attrs.evolve(error.reply, usage=error.usage)
            raise failure_of(error) from None
        except RosterExhausted as error:
            raise self._nobody_can() or failure_of(error, self._passed_over()) from None
        except Exception as error:
            raise failure_of(error) from None
        finally:
            UNSENT.reset(token)

    def _note_lease(self, executor: Executor, independent: bool | None, because: str | None) -> None:
        self._executor, self._independent, self._because = executor, independent, because
        self._unsent.clear()

    def _able(self) -> list[str] | None:
        """The executors that can take the request, unless all can. One of another role may be borrowed."""
        if self._task.translated and not self._request.tools:
            return None
        ids = [each.id for each in lineup(self._roster, self._role).executors]
        able = [id for id in ids if self._can_take(self._roster.executor(id).model)]
        return None if self._task.translated and able == ids else able

    def _can_take(self, model: Model) -> bool:
        return takes_tools(model) if self._task.translated else speaks(model, self._api.name)

    def _with_role(self) -> list[str]:
        team = lineup(self._roster, self._role)
        return [each.id for each in team.executors if team.role in each.roles]

    def _refuse_mixed_vectors(self, able: list[str]) -> None:
        ids = [id for id in self._with_role() if id in able]
        if len(names := {info_of(self._roster.executor(id).model).name or id for id in ids}) > 1:
            mixed = f"the role {self._role!r} has the models {', '.join(sorted(names))}"
            raise Failure(400, f"{mixed}, whose vectors do not mix: give each a role of its own")

    def _nobody_can(self) -> Failure | None:
        """The failure of a request that no executor of its role could ever take."""
        if self._roster.closed:
            return Failure(503, "the roster is closed")
        if not (ids := set(self._with_role())):
            team = lineup(self._roster, self._role)
            known = hint(team.role, sorted({name for each in team.executors for name in each.roles}))
            message = f"no executor has the role {team.role!r}, which is what model= names {known}"
            return Failure(404, message, code="model_not_found")
        able = self._able()
        return None if able is None or ids.intersection(able) else self._untranslatable()

    def _passed_over(self) -> str:
        """The reasons that the roster cannot give, since it was asked only for the able executors."""
        able = self._able()
        ids = [id for id in self._with_role() if able and id not in able]
        return f"; {', '.join(ids)} cannot be sent {self._obstacles()}" if ids else ""

    def _untranslatable(self) -> Failure:
        nobody = f"no executor of the role {self._role!r}"
        if self._task.translated:
            return Failure(400, f"{nobody} takes a caller's tools: a program or a tool loop has only its own")
        problem = f"these are invalid or cannot be translated: {self._obstacles()}"
        return Failure(400, f"{nobody} speaks the {self._api.name} API, and {problem}")

    def _obstacles(self) -> str:
        fields = self._translation.obstacles or ["tools"]
        return ", ".join(fields[:_NAMED_FIELDS]) + (", …" if fields[_NAMED_FIELDS:] else "")

    def _omitted(self) -> list[str]:
        if self._went_whole:
            name = "thinking" if self._api.name == "messages" else "reasoning"
            return [name] if PAST_REASONING in self._unsent else []
        takes_none = is_program(self._executor.model)
        lost = [
            field for name, field in self._translation.named.items() if takes_none or name in self._unsent
        ]
        return sorted({*self._translation.omitted, *self._task.headers, *lost})

    @cached_property
    def _writer(self) -> Writer:
        if self._api.writer is None:
            raise Failure(502, f"{self._executor.id} did not answer in the {self._api.name} API")
        return self._api.writer(self._task.body, info_of(self._executor.model).name or self._executor.id)

    def _finished(self, reply: Reply[Any]) -> Reply[Any]:
        reply = self._translation.as_asked(reply)
        # This API has arguments only as an object, and with none the tool would run on its defaults.
        if self._api.name == "messages" and (broken := list(filter(_is_broken, reply.tool_calls))):
            if reply.stop_reason != "length":
                what = f"{self._executor.id} called {broken[0].name!r}"
                raise Failure(502, f"{what} with arguments that are not a JSON object")
            reply = attrs.evolve(reply, tool_calls=(), provider_data=None)
        self._thoughts.keep(self._translation.messages, reply)
        return reply


def _is_broken(call: ToolCall) -> bool:
    return not arguments_of(call) and "".join(call.arguments.split()) not in ("", "{}", "null")
