"""What sister packages may use of ``events``, beside its public names."""

from ._feed.feed import file_of, following, history, progress
from ._feed.reader import Kept, Place
from ._feed.store import Progress
from ._genai import SECONDS_BUCKETS, TOKEN_BUCKETS, call_attributes, is_failure, reported_tokens
from ._journal import JournalReader
