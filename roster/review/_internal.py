"""What sister packages may use of ``review``, beside its public names."""

from ._analyzers import analyze, analyzer_lenses
from ._cast import resolve_author
from ._coverage import listed
from ._diff import read_diff
from ._diff_text import decode
from ._events import count
from ._fix import MAX_ROUNDS, FixJob
from ._format_words import safe_lines, without_commands
from ._formats import FORMATS
from ._git import Git
from ._git_files import StoredFiles
from ._git_revisions import commit_id
from ._options import FAIL_ON, Keywords, Options
from ._project import read_project, settings_set_by
from ._review import estimate_of
from ._session import Session

__all__ = [
    "FAIL_ON",
    "FORMATS",
    "MAX_ROUNDS",
    "FixJob",
    "Git",
    "Keywords",
    "Options",
    "Session",
    "StoredFiles",
    "analyze",
    "analyzer_lenses",
    "commit_id",
    "count",
    "decode",
    "estimate_of",
    "listed",
    "read_diff",
    "read_project",
    "resolve_author",
    "safe_lines",
    "settings_set_by",
    "without_commands",
]
