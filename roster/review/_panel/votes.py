"""Spreading votes over model families, and saying how many families really answered."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import cycle, product

import attrs

from ...models._internal import plain_name
from .._options import Options
from .._prose import count, lenses_named, listed
from .._report import Call
from .cast import Candidate, Cast
from .questions import Answer, Question


def deal(candidates: Sequence[Candidate], hands: int, led: Counter[str]) -> list[list[Candidate]]:
    """Share the executors among at most ``hands`` votes, keeping a maker, or else a family, together.

    The first of each hand is the one to prefer. ``led`` counts those, so that they spread over the slots.
    """
    ordered = _varied(sorted(candidates, key=lambda each: (each.rank, (led[each.id] + 1) / each.slots)))
    for kind in ("maker", "family", "id"):
        groups: dict[str, list[Candidate]] = {}
        for each in ordered:
            groups.setdefault(getattr(each, kind), []).append(each)
        if len(units := list(groups.values())) >= hands:
            break
    dealt = [[each for unit in units[hand::hands] for each in unit] for hand in range(min(hands, len(units)))]
    led.update(hand[0].id for hand in dealt)
    return dealt


@attrs.frozen(eq=False)
class Cut:
    """One way to split a text: for these votes, whose ``leaders`` have ``room`` tokens for a prompt."""

    room: int
    votes: list[int]
    leaders: list[Candidate]
    ranks: list[list[Candidate]]


def cuts_for(cast: Cast, able: Sequence[Candidate], votes: Sequence[int], ample: int) -> list[Cut]:
    """A cut for each size of window among those who would vote. Sizes from ``ample`` up are all one."""
    if not able:  # the questions will fail, and say why
        return [Cut(ample, list(votes), [], [])]
    rooms = {each: min(each.room, ample) for each in able}
    able = sorted(able, key=lambda each: (each.rank, -rooms[each]))
    leading = dict(zip(votes, cycle(_varied(able))))
    independent, cuts = [each for each in able if each in cast.independent], list[Cut]()
    for room in dict.fromkeys(rooms[each] for each in leading.values()):
        own = {vote: each for vote, each in leading.items() if rooms[each] == room}
        # Those who lead no vote help with the first cut only, so that no family votes twice.
        others = {each.family for vote, each in leading.items() if vote not in own}
        first = [each for each in independent if each in own.values() or not (cuts or each.family in others)]
        ranks = [first, [each for each in independent if each not in first]]
        cuts.append(Cut(room, list(own), list(own.values()), ranks))
    return cuts


def _varied(candidates: Sequence[Candidate]) -> list[Candidate]:
    """The first of each maker, then the first of each further family, and then their kin."""
    makers, families, turns = Counter[str](), Counter[str](), {}
    for each in candidates:
        turns[each] = families[each.family], makers[each.maker]
        makers[each.maker] += 1
        families[each.family] += 1
    return sorted(candidates, key=turns.__getitem__)


def strangers_first(candidates: Sequence[Candidate], calls: Iterable[Call]) -> list[list[Candidate]]:
    """Ranks for judging what these calls said: other families, then their kin, and last their executors."""
    calls = list(calls)
    ids, families = {call.executor for call in calls}, set(map(family_of, calls))
    ranks: list[list[Candidate]] = [[], [], []]
    for each in candidates:
        ranks[2 if each.id in ids else each.family in families].append(each)
    return ranks


def family_of(call: Call) -> str:
    return plain_name(call.family or call.executor or "")


@attrs.frozen
class Poll:
    """The votes of one lens on one text. Each of ``cuts`` has the questions of one way to split that text."""

    lens: str
    cuts: list[list[Question]]

    def fewest(self, name_of: Callable[[Call], str]) -> tuple[str, ...]:
        """The name behind each vote, on the stretch of the text that the fewest different names saw."""
        voters = (
            {tuple(name_of(each.call) for each in question.answers if each.ok) for question in cut}
            for cut in self.cuts
        )
        stretches = [sum(each, ()) for each in product(*map(sorted, voters))]
        return min(stretches, key=lambda names: len(set(names)))


def shortfalls(polls: Iterable[Poll], options: Options) -> tuple[list[str], list[str]]:
    """The gaps and the notes that too few different voters make."""
    votes, shared, narrow = options.votes_needed, False, dict[str, set[str]]()
    for poll in polls if votes > 1 else ():
        executors, families = poll.fewest(lambda call: call.executor or ""), poll.fewest(family_of)
        shared |= len(set(executors)) < len(executors)
        wanted = max(len(families), options.min_families)
        if families and len(set(families)) < wanted:
            narrow[poll.lens] = min(narrow.get(poll.lens, set(families)), set(families), key=len)

    def only(lenses: list[str]) -> str:
        names = min([sorted(narrow[lens]) for lens in lenses], key=len)
        families = f"{len(names)} model famil{'y' if len(names) == 1 else 'ies'} ({listed(names)})"
        return f"Only {families} answered the {lenses_named(lenses)}"

    too_few = [lens for lens, families in narrow.items() if len(families) < options.min_families]
    gaps = [f"{only(too_few)}, and min_families asks for {options.min_families}"] if too_few else []
    notes = [f"Fewer than {votes} reviewers were to be had, so some votes share an executor."] * shared
    if others := [lens for lens in narrow if lens not in too_few]:
        notes.append(f"{only(others)}, in {votes} votes.")
    return gaps, notes


def failures(answers: Iterable[Answer]) -> list[str]:
    """A sentence for each cause of missing answers, with the lenses that it hit."""
    causes: dict[str, list[str]] = {}
    for answer in answers:
        if not answer.ok:
            causes.setdefault(answer.call.error or answer.call.outcome, []).append(answer.call.lens or "")
    return [
        f"No answer from the {lenses_named(lenses)} ({count(len(lenses), 'call')}): {cause}"
        for cause, lenses in causes.items()
    ]
