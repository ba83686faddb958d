"""Programs that some tests need. CI sets ROSTER_REQUIRE_TOOLS, which turns their absence into a failure."""

import os
import shutil

import pytest


def missing(what):
    if os.environ.get("ROSTER_REQUIRE_TOOLS"):
        pytest.fail(what)
    pytest.skip(what)


def program(*names, install):
    """The path of the first of these programs that is on PATH."""
    for name in names:
        if path := shutil.which(name):
            return path
    missing(f"{names[0]} is not installed: {install}")
