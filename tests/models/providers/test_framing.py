from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from roster.models._providers.framing import EventReader

BODY = ': hello\n\nevent: x\ndata: {"a": "é\u2028"}\n\ndata:one\ndata: two\nid: 3\n\n\ndata: [DONE]'


@given(st.sampled_from(["\n", "\r\n", "\r"]), st.sets(st.integers(1, len(BODY))))
def test_events_are_the_same_whatever_the_line_ending_and_wherever_the_bytes_are_cut(ending, cuts):
    body, reader = BODY.replace("\n", ending).encode(), EventReader()
    edges = [0, *sorted(cuts), len(body)]
    events = [event for start, end in pairwise(edges) for event in reader.feed(body[start:end])]
    assert events + reader.finish() == ['{"a": "é\u2028"}'.encode(), b"one\ntwo", b"[DONE]"]
