"""A package's public names go by their public path in a traceback or a ``repr``."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Mapping
from typing import Any, ForwardRef


def publish(namespace: dict[str, Any], *, on_first_use: Mapping[str, str] | None = None) -> None:
    """Call this with a package's ``globals()``, after its ``__all__``.

    ``on_first_use`` gives the module of each name that is too slow to import for those who do not need it.
    """
    package = namespace["__name__"]

    def load(name: str) -> object:
        if not on_first_use or name not in on_first_use:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        namespace[name] = getattr(importlib.import_module(on_first_use[name], package), name)
        _adopt(namespace[name], package)
        return namespace[name]

    namespace["__getattr__"] = load
    for name in namespace["__all__"]:
        _adopt(namespace.get(name), package)


def _adopt(thing: object, package: str) -> None:
    if not (inspect.isclass(thing) or inspect.isfunction(thing)):
        return
    home = thing.__module__
    if not (home.startswith("roster.") and "._" in home):
        return
    # `get_type_hints` looks a class's annotations up in its module, so each must remember its own.
    annotations = vars(thing).get("__annotations__", {})
    for name, text in annotations.items():
        if isinstance(text, str):
            annotations[name] = ForwardRef(text, module=home, is_class=True)
    thing.__module__ = package
