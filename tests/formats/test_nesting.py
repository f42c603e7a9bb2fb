import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodesmith.formats.nesting import MAX_DEPTH, cut_json, require_shallow

TEXT = st.text('[]{}"\\a\n')
VALUES = st.recursive(TEXT | st.integers(), lambda v: st.lists(v) | st.dictionaries(TEXT, v))


def cut(value, levels):
    if not isinstance(value, dict | list):
        return value
    if not levels:
        return None
    if isinstance(value, list):
        return [cut(item, levels - 1) for item in value]
    return {key: cut(item, levels - 1) for key, item in value.items()}


@given(VALUES, st.integers(0, 4))
def test_cutting_the_text_equals_cutting_the_value(value, levels):
    assert json.loads(cut_json(json.dumps(value).encode(), levels)) == cut(value, levels)


def test_the_limit_itself_is_allowed():
    deepest = json.loads('{"a":' * MAX_DEPTH + "1" + "}" * MAX_DEPTH)
    assert require_shallow(deepest) is deepest
    with pytest.raises(ValueError, match="limit of 100"):
        require_shallow([deepest])
