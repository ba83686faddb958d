"""What sister packages may use of ``config``, beside its public names."""

from ._document import Document
from ._files import FILE_NAME, project_root, repository_document, store_url, working_tree
from ._load import load_config_at, load_store, validate
from ._model_flag import PROVIDERS
from ._probe import Probe, probe_all
from ._tables import Key, Mistakes, dotted
from ._trust import grant, guarded, is_trusted, revoke
from ._values import USUAL_ROLES
