import pytest

from roster._base.text import decode

TEXT = "# naïve café\r\nname = 'Zoë'\r\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"])
def test_a_file_reads_the_same_however_it_was_saved(encoding):
    assert decode(TEXT.encode(encoding)) == TEXT


def test_the_first_letter_that_is_not_ascii_may_come_late():
    text = "x = 1\n" * 50_000 + TEXT
    assert decode(text.encode()) == text
    assert decode(text.encode("cp1252")) == text
