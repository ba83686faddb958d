"""Review a change through parallel lenses, fix what blocks it, or run lenses over any text."""

from ._change import Change
from ._diff_types import DiffError
from ._events import LensesPlanned, LensFinished
from ._fix import Fix, fix
from ._formats import render
from ._lenses import Lens
from ._report import Call, Finding, Report, ReviewedFile
from ._review import Estimate, estimate, review
from ._ruff import RuffModel
from ._runner import Opinion, Opinions, run_lenses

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
    "Report",
    "ReviewedFile",
    "RuffModel",
    "estimate",
    "fix",
    "render",
    "review",
    "run_lenses",
]
