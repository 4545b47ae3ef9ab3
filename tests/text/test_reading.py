import io
import unicodedata

import pytest

from jaxspeech import UserError
from jaxspeech.text import reading
from jaxspeech.text.reading import read_lines

LINES = ["café au lait", "", "one\u2028line\x85still\x0chere"]
TEXT = "\n".join(LINES)


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        (TEXT + "\n").encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        ("\ufeff" + TEXT).encode("utf-16-be"),
        unicodedata.normalize("NFD", TEXT).replace("\n", "\r").encode(),
    ],
)
def test_text_as_people_save_it(content, tmp_path):
    (tmp_path / "a").write_bytes(content)
    assert list(read_lines(tmp_path / "a")) == LINES


@pytest.mark.parametrize(
    "content", ["one\ncafé\n".encode("latin-1"), b"one\nt\0w\0o\0", "one\ntwo".encode("utf-16")[:-1]]
)
def test_undecodable_bytes_are_refused_with_their_line(content, tmp_path):
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(UserError, match="line 2"):
        list(read_lines(tmp_path / "a"))


def test_a_stray_carriage_return_breaks_no_line(tmp_path):
    (tmp_path / "a").write_bytes(b"one\rline\r\r\ntwo\n")
    assert list(read_lines(tmp_path / "a")) == ["one line", "two"]


@pytest.mark.parametrize("piece", [None, 8])
def test_an_endless_line_is_refused_before_it_is_read(piece, monkeypatch):
    monkeypatch.setattr(reading, "MAX_LINE", 100)
    file = io.BytesIO(b"one\n" + b"x" * 10**6)
    with pytest.raises(UserError, match="line 2, has over 100 characters"):
        list(reading.decode_lines(kept := io.BufferedReader(file), "a", piece=piece))
    assert kept.tell() < 10**6
