"""Review a change through parallel lenses, fix what blocks it, or run lenses over any text."""

import importlib
from typing import TYPE_CHECKING

from ._change import Change
from ._diff_types import DiffError
from ._events import LensesPlanned, LensFinished
from ._formats import render
from ._lenses import Lens
from ._report import Call, Finding, Report, ReviewedFile
from ._review import Estimate, estimate, review
from ._ruff import RuffModel

if TYPE_CHECKING:
    from ._fix import Fix, fix
    from ._runner import Opinion, Opinions, run_lenses
else:
    # A review needs none of these, and its start-up time counts.
    _ON_FIRST_USE = {"._fix": ("Fix", "fix"), "._runner": ("Opinion", "Opinions", "run_lenses")}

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
