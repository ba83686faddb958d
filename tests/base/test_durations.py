import pytest
from hypothesis import given
from hypothesis import strategies as st

from roster._base.durations import format_duration, parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90s", 90),
        ("10M", 600),
        ("1h30m", 5400),
        (" 1.5 Hours ", 5400),
        ("250ms", 0.25),
        ("90", 90),
        ("0", 0),
    ],
)
def test_durations_are_read_as_people_write_them(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    "text", ["", "m", "-5s", "1h30", "1,5h", "10 months", "nan", "inf", "1e9", "9" * 10**5]
)
def test_what_is_not_clearly_a_duration_is_refused(text):
    with pytest.raises(ValueError, match="is not a duration"):
        parse_duration(text)


def test_a_duration_past_ten_years_is_refused():
    with pytest.raises(ValueError, match="ten years"):
        parse_duration("4000d")


@given(st.integers(0, 3599))
def test_a_printed_duration_under_an_hour_reads_back(seconds):
    assert parse_duration(format_duration(seconds)) == seconds


def test_a_long_duration_is_printed_in_its_two_largest_units():
    assert [format_duration(each) for each in (90061, 3601, -3)] == ["1d 1h", "1h", "0s"]
