"""What sister packages may use of ``runs``, beside its public names."""

from ._format import Status
from ._stores.urls import sqlite_path
