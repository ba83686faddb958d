"""The rows of the table. Each module here has those of one subject in its ``ROWS``.

A module's ``MEASURED_ONCE`` names the rows of which only one sample is taken.
"""

import importlib
import pkgutil
from collections.abc import Callable, Iterator

from ..lines import Line

_SUBJECTS = [importlib.import_module(f".{each.name}", __name__) for each in pkgutil.iter_modules(__path__)]

ROWS: dict[str, Callable[[bool], Iterator[Line]]] = {
    name: row for subject in _SUBJECTS for name, row in subject.ROWS.items()
}
MEASURED_ONCE = {name for subject in _SUBJECTS for name in getattr(subject, "MEASURED_ONCE", ())}
