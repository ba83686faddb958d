"""Review a change through parallel lenses, fix what blocks it, or run lenses over any text."""

import importlib
from typing import TYPE_CHECKING

from ._analyzers.ruff import RuffModel
from ._diff.values import DiffError
from ._events import LensesPlanned, LensFinished
from ._formats import render
from ._git.change import Change
from ._lenses.lens import Lens
from ._plan import Estimate, estimate
from ._report import Call, Finding, Report, ReviewedFile
from ._review import review

if TYPE_CHECKING:
    from ._fix.rounds import Fix, fix
    from ._opinions import Opinion, Opinions, run_lenses
else:
    # A review needs none of these, and its start-up time counts.
    _ON_FIRST_USE = {"._fix.rounds": ("Fix", "fix"), "._opinions": ("Opinion", "Opinions", "run_lenses")}

    def __getattr__(name: str) -> object:
        for module, names in _ON_FIRST_USE.items():
            if name in names:
                return getattr(importlib.import_module(module, __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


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
