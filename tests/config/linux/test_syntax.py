import pytest

from nodesmith.config.linux.syntax import Syntax, edit, without_our_edits


@pytest.mark.parametrize(
    ("syntax", "original"), [(Syntax.JSON, b'{"a": {"x": null}}'), (Syntax.YAML, b"a:\n  x:\n")]
)
@pytest.mark.parametrize("wanted", [{"a": {"b": 1}}, {"a": {"x": None, "b": None}}])
def test_an_edit_that_removes_or_adds_a_null_is_taken_back(syntax, original, wanted):
    written = edit(syntax, original, wanted)

    assert without_our_edits(syntax, original, written, written) == original
