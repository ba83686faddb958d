"""What sister packages may use of ``review``, beside its public names."""

from ._analyzers.jobs import try_analyzer
from ._authors import means_trailers
from ._diff.reader import read_diff
from ._draft import INTERRUPTED
from ._forges.pull import PullRequest
from ._formats import FORMATS
from ._options import FAIL_ON, MAX_ROUNDS, REACHES, Keywords
from ._panel.cast import resolve_author
from ._project import committed_setting, lens_names, read_setting
from ._prose import count, safe_lines, without_commands
