"""What lenses said of a text, as frozen values, and its JSON form."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Generic

import attrs
from typing_extensions import TypeVar

from ...models import Usage
from .._report import Call, plain

if TYPE_CHECKING:
    from pydantic import BaseModel

VERSION = 1

S = TypeVar("S", bound="BaseModel", default=Any)
J = TypeVar("J", bound="BaseModel", default=Any)


@attrs.frozen
class Opinion(Generic[S]):
    """One vote of one lens: its answer, and the call that gave it.

    If the text was split, ``section`` says which part of it the answer is about.
    """

    lens: str
    value: S
    call: Call
    section: str | None = attrs.field(default=None, kw_only=True)


@attrs.frozen(kw_only=True)
class Opinions(Generic[S, J]):
    """What the lenses said, and the judge if there was one. ``calls`` has the failed ones too.

    ``gaps``, ``notes`` and ``authors`` are as in a ``Report``.
    """

    opinions: tuple[Opinion[S], ...]
    judgement: J | None
    calls: tuple[Call, ...]
    gaps: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    authors: tuple[str, ...] = ()

    @property
    def complete(self) -> bool:
        """Whether every vote, and the judge, answered, and enough families voted."""
        return not self.gaps and all(call.outcome == "ok" for call in self.calls)

    @property
    def usage(self) -> Usage:
        """The tokens and cost of all calls."""
        return sum((call.usage for call in self.calls), Usage())

    def to_json(self) -> dict[str, Any]:
        """The result as plain data."""
        return {
            "version": VERSION,
            "complete": self.complete,
            "opinions": [
                {
                    "lens": each.lens,
                    "section": each.section,
                    "value": _data(each.value),
                    "call": plain(each.call),
                }
                for each in self.opinions
            ],
            "judgement": None if self.judgement is None else _data(self.judgement),
            "calls": [plain(call) for call in self.calls],
            "usage": plain(self.usage),
            "gaps": list(self.gaps),
            "notes": list(self.notes),
            "authors": list(self.authors),
        }


def _data(value: BaseModel) -> Any:
    return value.model_dump(mode="json", by_alias=True)
