"""What sister packages may use of ``review``, beside its public names."""

from ._analyzers.jobs import analyze, analyzer_lenses, try_analyzer
from ._diff.reader import read_diff
from ._draft import INTERRUPTED
from ._formats import FORMATS
from ._git.command import Git
from ._git.files import StoredFiles
from ._git.revisions import commit_id
from ._options import FAIL_ON, MAX_ROUNDS, Keywords
from ._panel.cast import resolve_author
from ._project import committed_setting, lens_names, read_project, read_setting, steering_itself
from ._prose import count, safe_lines, without_commands

