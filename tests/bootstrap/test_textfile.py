"""Reading what any editor has saved."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from rml.bootstrap.textfile import read_text
from rml.errors import SetupError


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "file"

    def read(data):
        path.write_bytes(data)
        return read_text(str(path), "host list")

    return read


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be")],
)
@given(text=st.text(st.characters(categories="LNPS")))
@example(text="a # €")  # a guess takes this for cp1252
@example(text="# coding: cp1252 é")
def test_unicode_is_never_misread(read, mark, encoding, text):
    assert read(f"{mark}{text}\r\n".encode(encoding)) == text + "\n"


@pytest.mark.parametrize("text", ["é", "/café/€ “x”", "a # ñ"])
def test_western_windows_text(read, text):
    assert read(text.encode("cp1252")) == text


@pytest.mark.parametrize(("comment", "encoding"), [("Müller", "cp850"), ("ノード", "shift_jis")])
def test_a_comment_in_another_code_page_does_no_harm(read, comment, encoding):
    assert read(f"a # {comment}\nb".encode(encoding)).split()[::3] == ["a", "b"]


@pytest.mark.parametrize("data", [b"\x7fELF\x02\0\xff", "a\n".encode("utf-16-le")])
def test_what_is_not_text_is_refused(read, data):
    with pytest.raises(SetupError, match="save the host list as UTF-8"):
        read(data)
