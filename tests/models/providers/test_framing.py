import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from roster.models._providers.framing import AmazonReader, EventReader, LineReader
from tests.support.dialects import Bedrock
from tests.support.provider import Say

BODY = ': hello\n\nevent: x\ndata: {"a": "é\u2028"}\n\ndata:one\ndata: two\nid: 3\n\n\ndata: [DONE]'


@given(st.sampled_from(["\n", "\r\n", "\r"]), st.sets(st.integers(1, len(BODY))))
def test_events_are_the_same_whatever_the_line_ending_and_wherever_the_bytes_are_cut(ending, cuts):
    body, reader = BODY.replace("\n", ending).encode(), EventReader()
    edges = [0, *sorted(cuts), len(body)]
    events = [event for start, end in pairwise(edges) for event in reader.feed(body[start:end])]
    assert events + reader.finish() == ['{"a": "é\u2028"}'.encode(), b"one\ntwo", b"[DONE]"]


@pytest.mark.parametrize("size", [1, 7, 10_000])
def test_lines_and_amazons_messages_are_read_however_they_are_cut_up(size):
    def read(reader, body):
        pieces = [body[at : at + size] for at in range(0, len(body), size)]
        return [
            json.loads(data)
            for events in (*map(reader.feed, pieces), reader.finish())
            for data in events
            if data
        ]

    assert read(LineReader(), b'{"a": 1}\r\n\n{"a": 2}') == [{"a": 1}, {"a": 2}]
    sent = b"".join(Bedrock(Say("a"), {"model": "m"}).ending())
    assert [event["type"] for event in read(AmazonReader(), sent)] == ["message_delta", "message_stop"]
