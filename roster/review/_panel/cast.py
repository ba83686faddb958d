"""Who may answer: the executors of a role, and which of them wrote the work."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import attrs

from ..._base.errors import ConfigError
from ..._base.spelling import hint
from ...leasing import ExecutorState, Roster
from ...leasing._internal import lineup, scope_on
from ...models import CommandModel, Model, Request, Usage, effective_settings
from ...models._internal import info_of, made_of, plain_name
from .cache import digest


@attrs.frozen(eq=False)
class Candidate:
    """An executor, with the tokens of ``room`` for a prompt.

    ``identity`` is all that shapes its answers. A model that does not say what it is has none, and no cache.
    """

    id: str
    state: ExecutorState
    family: str
    rank: int
    slots: int
    window: int
    room: int
    identity: str | None
    model: Model
    caches_prefix: bool

    @property
    def maker(self) -> str:
        return self.state.maker or self.family

    @property
    def is_program(self) -> bool:
        from ...models import AgentModel  # it loads on first use, and a review with no model never needs it

        return any(isinstance(part, CommandModel | AgentModel) for part in made_of(self.model))

    def is_filled_by(self, usage: Usage) -> bool:
        """Some servers cut a prompt to fit and say nothing. A combinator's usage is that of several calls."""
        return usage.input_tokens >= self.window and not info_of(self.model).inner


@attrs.frozen
class Cast:
    """The executors for one role, best first. ``lender`` is an author who may stand in if they cannot."""

    authors: tuple[str, ...]
    independent: tuple[Candidate, ...]
    avoided: tuple[Candidate, ...]
    lender: Candidate | None

    @property
    def allowed(self) -> tuple[Candidate, ...]:
        return self.independent or ((self.lender,) if self.lender else ())


def holder_of(roster: Roster, role: str) -> Candidate | None:
    """The present holder of the innermost enclosing hold of the role."""
    line = lineup(roster, role)
    holder = dict(line.holders).get(role)
    return next((_candidate(roster, state, role) for state in line.executors if state.id == holder), None)


def cast_for(roster: Roster, role: str, *, may_borrow: bool = False) -> Cast:
    """Judge the roster as a seat in the present scope would. Executors that are out count too."""
    line = lineup(roster, role)
    role, holders = line.role, {holder for _, holder in line.holders}
    authors = [state for state in line.executors if state.id in line.avoided]
    lender = min(
        (state for state in authors if may_borrow and state.roles != {"analyzer"}),
        # A holder comes first, since its block's own slot can be shared.
        key=lambda each: (each.exclusion is not None, each.id not in holders, role not in each.roles),
        default=None,
    )
    return Cast(
        line.authors,
        tuple(_candidate(roster, state, role) for state in line.candidates),
        tuple(_candidate(roster, state, role) for state in authors if role in state.roles),
        _candidate(roster, lender, role) if lender else None,
    )


def _candidate(roster: Roster, state: ExecutorState, role: str) -> Candidate:
    model, policy = roster.executor(state.id).model, scope_on(roster).policy
    info = info_of(model)
    settings = effective_settings(Request(()), own=info.settings) | (
        policy.settings.get(role) if policy else None
    )
    window, answer = state.context_window, settings.max_tokens or 0
    if info.provider == "ollama":  # its server has said by now what the model can take
        window = min(window, info.context_window or window)
    return Candidate(
        id=state.id,
        state=state,
        family=plain_name(state.family or state.id),
        rank=state.priority.get(role, 0),
        slots=state.slots,
        window=window,
        room=window - (answer if 2 * answer <= window else window // 4),
        identity=info.cache_key
        and digest(
            state.id,
            info.cache_key,
            attrs.evolve(settings, idle_timeout=None, cache=None),
            scope_on(roster).effort,
        ),
        model=model,
        caches_prefix=info.caches_prefix and settings.cache is not False,
    )


def authors_named(roster: Roster, names: Iterable[str]) -> tuple[str, ...]:
    known = {each.id: (each.family, each.model) for each in lineup(roster, "reviewer").executors}
    return tuple(id for name in names for id in resolve_author(name, known))


def resolve_author(name: str, known: Mapping[str, tuple[str | None, ...]]) -> tuple[str, ...]:
    """The ids that an id, a family or a model's name stands for. A misspelt one would avoid nobody."""
    wanted = name.strip().casefold()
    ids = [id for id, names in known.items() if wanted in {each.casefold() for each in (id, *names) if each}]
    if not ids:
        choices = dict.fromkeys(each for id, names in known.items() for each in (id, *names) if each)
        raise ConfigError(f'the author "{name}" is no executor or family {hint(name, choices)}')
    return tuple(ids)
