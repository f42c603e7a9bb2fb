import pytest

from nodesmith.formats.yaml import YamlError
from nodesmith.formats.yaml_edit import Edit, edited


def with_sum(text, index=0, encoding="utf-8"):
    edit = Edit(0, (index,), "sum", "s:1", after=("url",))
    return edited(text.encode(encoding), "f", [edit]).decode(encoding)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "# é😀\n-   name: a\n    url: u  # why\n\n    size: 1.30\n",
            "# é😀\n-   name: a\n    url: u  # why\n    sum: s:1\n\n    size: 1.30\n",
        ),
        ("- url: u", "- url: u\n  sum: s:1"),
        ("- url: >-\n    u\n\n- b", "- url: >-\n    u\n  sum: s:1\n\n- b"),
        ("- name: a\n  talos: {v: 1}\n", "- name: a\n  sum: s:1\n  talos: {v: 1}\n"),
        ("- {url: u, name: a} # c\n", '- {url: u, sum: "s:1", name: a} # c\n'),
        ('[{\n\t"url": "u"\n}]', '[{\n\t"url": "u",\n\t"sum": "s:1"\n}]'),
        ("- url: u\n  sum: 'old' # c\n", "- url: u\n  sum: s:1 # c\n"),
        ("- url: u\n  sum:\n  name: a\n", "- url: u\n  sum: s:1\n  name: a\n"),
        ("\ufeff- url: u\r\n", "\ufeff- url: u\r\n  sum: s:1\r\n"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-be"])
def test_only_the_field_changes(before, after, encoding):
    assert with_sum(before, encoding=encoding) == after


def test_a_merged_field_is_overridden_in_place_and_its_anchor_left_alone():
    text = "- &a {url: u, sum: old}\n- <<: *a\n  name: b\n"
    assert with_sum(text, 1) == text + "  sum: s:1\n"


def test_an_edit_that_would_leak_through_an_alias_is_refused():
    with pytest.raises(YamlError, match=r"f:1: .*through an alias"):
        with_sum("- &a {url: u}\n- <<: *a\n  url: other\n")
