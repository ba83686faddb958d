"""Who wrote a change: those whom the caller names, and the models that its commits name as co-authors."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from ..leasing import ExecutorState, Roster
from ..leasing._internal import lineup
from ..models import Model, ModelInfo
from ..models._internal import info_of, made_of
from ._git.change import Change
from ._panel.cast import Cast, authors_named
from ._prose import clip, listed
from ._secrets import mask

TRAILERS = "trailers"

_MAKERS_DOMAINS = {"anthropic.com": "anthropic", "openai.com": "openai"}
_AGENTS = {"jules": "google"}
#: These are also people's names, so alone they prove nothing.
_GIVEN_NAMES = frozenset(("claude", "gemma", "jules", "kimi", "nova", "phi"))
_PRODUCT_WORDS = frozenset(
    ("ai", "agent", "anthropic", "assist", "cli", "code", "coder", "google", "labs", "openai", "pro")
)


def co_authors(change: Change) -> dict[str, str]:
    """The maker of each model or coding agent that a ``Co-Authored-By`` trailer names."""
    makers = {trailer: _maker_in(trailer[:300].lower()) for trailer in (change._original or change)._trailers}
    return {
        clip(mask(each.partition("<")[0].strip() or each), 100): makers[each]
        for each in makers
        if makers[each]
    }


def _maker_in(trailer: str) -> str:
    """Whose model this is, or nothing for a person, even one called Claude."""
    name, _, address = trailer.partition("<")
    name, (mailbox, _, domain) = name.strip(), address.strip("> ").partition("@")
    words = re.findall(r"[a-z]+\d*", name)
    makers = {word: maker for word in words if (maker := _AGENTS.get(word) or ModelInfo(word).maker)}
    maker = next(iter(makers.values()), "")
    if mailbox in ("noreply", "no-reply") or "[bot]" in name + mailbox:
        return maker or _MAKERS_DOMAINS.get(domain, "")
    if name in _GIVEN_NAMES:
        return maker if not domain or (mailbox == name and domain in _MAKERS_DOMAINS) else ""
    is_product = set(words) <= {*makers, *_PRODUCT_WORDS} or re.search(r"\d", name)
    return maker if is_product else ""


def authors_of(change: Change, names: Sequence[str], roster: Roster) -> tuple[str, ...]:
    """The ids of the executors whom reviewers avoid. Trailers count only when the caller asks for them."""
    executors = lineup(roster, "reviewer").executors
    named = [name for name in names if not means_trailers(name, [each.id for each in executors])]
    makers = set(co_authors(change).values()) if len(named) < len(names) else set()
    made = [
        each.id for each in executors if makers and makers & _makers(each, roster.executor(each.id).model)
    ]
    return (*authors_named(roster, named), *made)


def means_trailers(name: str, ids: Iterable[str]) -> bool:
    return name.strip().casefold() == TRAILERS and TRAILERS not in map(str.casefold, ids)


def notes_on_authors(change: Change, names: Sequence[str], reviewers: Cast) -> Iterator[str]:
    written_by = co_authors(change)
    if any(means_trailers(name, reviewers.authors) for name in names):
        if not written_by:
            yield "No commit names a model of a known maker as co-author, so trailers rule out no reviewer."
        return
    reviewing = {each.id: _makers(each.state, each.model) for each in reviewers.independent}
    if shared := set(written_by.values()) & set().union(*reviewing.values()):
        kin = [id for id, makers in reviewing.items() if makers & shared]
        models = listed(name for name, maker in written_by.items() if maker in shared)
        yield (
            f"The commits name {models} as co-author, and the same maker's model reviews ({listed(kin)}). "
            "To avoid that, pass --author trailers."
        )


def _makers(state: ExecutorState, model: Model) -> set[str]:
    """A program names no model, so the family that it was given counts too."""
    family = (state.family or "").casefold()
    named = (family, ModelInfo(family).maker, *(info_of(part).maker for part in made_of(model)))
    return set(filter(None, named))
