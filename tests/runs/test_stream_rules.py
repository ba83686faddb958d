"""Cut a run anywhere, in any way: its transcript and the rules of its stream hold."""

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from roster.models import Chunk, Outage, Reply, tool
from roster.runs import Retry, RunState, RunStoreError, advance, ask_user
from tests.runs.script import call, check_replays, check_stream, through_json
from tests.support.clock import anyio_backend  # noqa: F401

TOOLS = ("safe", "risky", "gated", "ask_user", "missing")

turns = st.lists(
    st.tuples(
        st.lists(st.sampled_from(["text", "reasoning"]), max_size=3),
        st.lists(st.sampled_from(TOOLS), min_size=1, max_size=3),
    ),
    max_size=3,
)
cuts = st.lists(
    st.tuples(
        st.sampled_from(["budget", "cancel", "crash", "crash after save", "outage", "steps"]),
        st.integers(1, 14),
    ),
    max_size=8,
)


class Host:
    """Keeps a scripted run as JSON, and each chunk or tool takes a second."""

    def __init__(self, script):
        self.script = [*script, (["text", "text"], [])]
        self.state, self.events, self.live = RunState.new("Ship", id="r"), [], []
        self.outage_at = None
        self.tools = [
            tool(self.work, name="safe", repeatable=True),
            tool(self.work, name="risky"),
            tool(self.work, name="gated", approval=True),
            ask_user,
        ]

    async def model(self, request, emit):
        turn = sum(message.role == "assistant" for message in request.messages)
        kinds, names = self.script[turn]
        # Each turn uses the same call ids, as some servers do.
        calls = [call(name, f"c{n}", question=f"{turn}.{n}") for n, name in enumerate(names)]
        chunks = [Chunk(f"{kind}{turn} ", kind=kind) for kind in kinds] + [
            Chunk(half, kind="tool_input", tool_call_id=each.id, tool_name=each.name)
            for each in calls
            for half in (each.arguments[:15], each.arguments[15:])
        ]
        for chunk in chunks:
            await emit(chunk)
            await anyio.sleep(1)
            if self.outage_at is not None and anyio.current_time() >= self.outage_at:
                self.outage_at = None
                raise Outage("cut")
        return Reply("".join(chunk.text for chunk in chunks if chunk.kind == "text"), tool_calls=tuple(calls))

    async def work(self, question: str) -> str:
        assert all(message.text != f"did {question}" for message in self.state.messages), "ran again"
        await anyio.sleep(1 + int(question[-1]))
        return f"did {question}"

    async def slice(self, cut=None, at=0):
        saves, first = [], len(self.events)

        def save(state, events):
            saves.append(state)
            if cut == "crash" and len(saves) == at:
                raise OSError
            self.state = through_json(state)
            self.events += events
            if cut == "crash after save" and len(saves) == at:
                raise OSError

        self.outage_at = anyio.current_time() + at if cut == "outage" else None
        with (
            anyio.move_on_after(at - 0.5 if cut == "cancel" else None),
            pytest.MonkeyPatch.context() as patch,
        ):
            patch.setattr("roster.runs._slice.slice.MAX_CUTS", 99)
            try:
                await advance(
                    self.state,
                    self.model,
                    tools=self.tools,
                    budget=at / 2 if cut == "budget" else 750,
                    max_steps=at if cut == "steps" else None,
                    model_retry=Retry(99),
                    on_save=save,
                    on_event=self.live.append,
                )
            except RunStoreError:
                assert "crash" in cut
        check_replays(self.events[first:])
        if self.state.pending:
            ask = self.state.pending[-1]
            self.state = (
                self.state.answer(ask.id, "eu") if ask.kind == "input" else self.state.approve(ask.id)
            )

    async def play(self, cuts):
        for cut in cuts:
            await self.slice(*cut)
        while self.state.outcome is None:
            await self.slice()
        return self


@pytest.mark.anyio
@settings(max_examples=40)
@given(turns, cuts)
async def test_a_run_that_is_cut_anywhere_has_the_same_transcript_and_one_lawful_stream(script, cuts):
    whole, cut = await Host(script).play([]), await Host(script).play(cuts)
    assert (cut.state.outcome, cut.state.messages) == ("completed", whole.state.messages)
    check_stream(cut.events, cut.state)
    assert all(event == cut.events[event.seq - 1] for event in cut.live)
    assert len({event.seq for event in cut.live}) == len(cut.live)
