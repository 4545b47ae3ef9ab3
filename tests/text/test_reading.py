import unicodedata

import pytest

from jaxspeech import UserError
from jaxspeech.text.reading import read_lines, read_table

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


@pytest.mark.parametrize("text", ['a,b\n1,"x,y"\n', 'B;A\r\n\r\n"x,y";1\r\n;\r\n', "a\tb\n1\tx,y"])
def test_tables_as_spreadsheets_save_them(text, tmp_path):
    (tmp_path / "a.csv").write_bytes(text.encode())
    assert read_table(tmp_path / "a.csv", ["a", "b"]) == [{"a": "1", "b": "x,y"}]
