"""Programs and data that some tests need. CI sets ROSTER_REQUIRE_TOOLS, which makes a lack a failure."""

import os
import shutil
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[3] / "shared"


def missing(what):
    if os.environ.get("ROSTER_REQUIRE_TOOLS"):
        pytest.fail(what)
    pytest.skip(what, allow_module_level=True)


def program(*names, install):
    """The path of the first of these programs that is on PATH."""
    for name in names:
        if path := shutil.which(name):
            return path
    missing(f"{names[0]} is not installed: {install}")


def shared(name):
    """The path of this file or folder of the outside test data, which lies beside the checkout."""
    if not (SHARED / name).exists():
        missing(f"the outside test data ../shared/{name} is not there")
    return SHARED / name
