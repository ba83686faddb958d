"""Review a change through parallel lenses, fix what blocks it, or run lenses over any text."""

from typing import TYPE_CHECKING

from .._base.exports import publish
from ._analyzers.ruff import RuffModel
from ._diff.values import DiffError
from ._events import LensesPlanned, LensFinished
from ._formats import render
from ._git.change import Change
from ._lens import Lens
from ._plan import Estimate, estimate
from ._report import Call, Finding, Place, Report, ReviewedFile
from ._review import review

if TYPE_CHECKING:
    from ._fix.fix import Fix, fix
    from ._opinions.result import Opinion, Opinions
    from ._opinions.run import run_lenses

__all__ = [
    "Call",
    "Change",
    "DiffError",
    "Estimate",
    "Finding",
    "Fix",
    "Lens",
    "LensFinished",
    "LensesPlanned",
    "Opinion",
    "Opinions",
    "Place",
    "Report",
    "ReviewedFile",
    "RuffModel",
    "estimate",
    "fix",
    "render",
    "review",
    "run_lenses",
]

# A review needs none of these, and its start-up time counts.
publish(
    globals(),
    on_first_use=dict.fromkeys(("Fix", "fix"), "._fix.fix")
    | dict.fromkeys(("Opinion", "Opinions"), "._opinions.result")
    | {"run_lenses": "._opinions.run"},
)
