import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodesmith.formats.duration import GO_PATTERN, to_seconds
from nodesmith.formats.oci import ImageAddress
from nodesmith.formats.quantity import format_quantity, parse_quantity, to_bytes
from nodesmith.formats.redact import KnownSecrets, redact
from nodesmith.formats.terminal import printable, some


@pytest.mark.parametrize(
    ("text", "size"),
    [("20Gi", 20 * 2**30), ("1.5Ki", 1536), ("2G", 2 * 10**9), ("1e3", 1000), ("1E", 10**18)],
)
def test_quantities_read_as_kubernetes_reads_them(text, size):
    assert to_bytes(text) == size


@pytest.mark.parametrize("text", ["", "20GB", "20 Gi", "-1", "1e999", "٣", "1Gi\n"])
def test_other_text_is_no_quantity(text):
    with pytest.raises(ValueError, match="such as 20Gi"):
        parse_quantity(text)


@given(st.integers(0, 2**62))
def test_a_formatted_quantity_reads_back(size):
    assert to_bytes(format_quantity(size)) == size


def test_durations_need_a_unit():
    assert (to_seconds("1h30m"), to_seconds("250ms")) == (5400, 0.25)
    with pytest.raises(ValueError, match="such as 10m"):
        to_seconds("600")
    with pytest.raises(ValueError, match="at most 6 digits"):
        to_seconds("9999999h")


@pytest.mark.parametrize(
    ("text", "redacted"),
    [
        (
            'Get "https://u:p@ss@a.test/x?sig=1": EOF',
            'Get "https://REDACTED@a.test/x?REDACTED": EOF',
        ),
        ("at https://a.test/x?sig=1; retry", "at https://a.test/x?REDACTED; retry"),
        ("token: abc123.0123456789abcdef.", "token: REDACTED."),
        ("a -----BEGIN EC PRIVATE KEY-----\nAAAA", "a REDACTED"),
        (
            "https://a.test/i@sha256:1 node-a.corp.example",
            "https://a.test/i@sha256:1 node-a.corp.example",
        ),
    ],
)
def test_redaction_keeps_all_but_the_secret(text, redacted):
    assert redact(text) == redacted


@given(st.text())
def test_printable_text_has_no_escape_or_return(text):
    assert not set(printable(text + "\x1b[2J\r\x9b")) & set("\x1b\r\x9b\x07\x08")


def test_long_digits_are_found_to_be_no_duration_without_trying_every_split():
    assert re.fullmatch(GO_PATTERN, "1.h.5m0.25s")
    assert not re.fullmatch(GO_PATTERN, ("1" * 1000 + "s") * 8 + "!")


def test_a_registry_that_only_capitals_mark_is_not_taken_for_docker_hub():
    with pytest.raises(ValueError, match="HOST:443/NAME"):
        ImageAddress.parse("Harbor/disk")
    assert str(ImageAddress.parse("Harbor:443/disk")) == "harbor:443/disk:latest"


def test_a_servers_endless_name_is_cut_short():
    assert some(["a" * 10**6, "b"]) == "a" * 600 + "..., b"


def test_a_key_is_masked_right_after_a_url_and_when_another_key_is_known():
    key = "-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----".format

    assert "planted" not in redact("https://a.example/?key=" + key("planted"))
    assert KnownSecrets([key("another")]).redact(key("planted")) == "REDACTED"
