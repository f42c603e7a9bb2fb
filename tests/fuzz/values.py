"""Fuzz checks of short values, and of masking."""

import contextlib
import json
import math
import re
from urllib.parse import quote

from pydantic import ValidationError

from nodesmith.api.rolloutpolicy import RolloutPolicySpec
from nodesmith.api.schematic import Schematic
from nodesmith.config.secrets import in_units
from nodesmith.formats import duration, yaml
from nodesmith.formats.checksums import ChecksumListError, listed_checksum
from nodesmith.formats.oci import ImageAddress
from nodesmith.formats.proxy import ProxySettingError, proxy_for, proxy_headers
from nodesmith.formats.quantity import format_quantity, format_size, parse_quantity, to_bytes
from nodesmith.formats.redact import KnownSecrets, redact, redact_labelled, redact_url
from nodesmith.formats.secrets import in_proxy, redacted
from nodesmith.pools.rollout.windows import next_open

# Coverage cannot see into a regular expression, so bytes are mapped onto what it looks for.
ALPHABET = "0123456789..+-eEKMGTPikmhsnu \n٣"
SECRET = "hunter2hunter2"


def text_of(data):
    return data.decode(errors="replace")


def quantity(data):
    text = "".join(ALPHABET[byte % len(ALPHABET)] for byte in data)
    with contextlib.suppress(ValueError):
        assert duration.to_seconds(text) >= 0
    if re.fullmatch(duration.GO_PATTERN, text):
        assert duration.length_of(text) >= 0
    try:
        amount = parse_quantity(text)
    except ValueError:
        return False
    assert text.isascii()
    assert format_size(to_bytes(text))
    assert 0 <= parse_quantity(format_quantity(amount)) - amount < 0.001, text
    return True


def checksum_list(data):
    try:
        found = listed_checksum(text_of(data), "https://a/b/SUMS", "https://a/b/disk.raw")
    except ChecksumListError as error:
        assert "\n" not in str(error)
        return False
    assert found.partition(":")[2] in text_of(data).lower()
    return True


def image_address(data):
    try:
        address = ImageAddress.parse(text_of(data))
    except ValueError as error:
        assert SECRET not in str(error)
        return False
    assert ImageAddress.parse(str(address)) == address
    return address.url("blobs", "a").isascii()


def proxy(data):
    setting, _, exceptions = text_of(data).partition("\n")
    try:
        for host in ("a.example", "192.0.2.1", "2001:db8::1"):
            found = proxy_for("https", host, 443, {"HTTPS_PROXY": setting, "NO_PROXY": exceptions})
            assert not found or all(map(str.isprintable, proxy_headers(found).values()))
    except ProxySettingError as error:
        assert SECRET not in str(error)
        return False
    return True


def masking(data):
    """The input is the text around a secret, and then a part of it."""
    before, part, after = [*text_of(data).split("|"), "", ""][:3]
    secret, word = f"{part}{SECRET}{part}", quote(part, safe="!$&'()*+,;=:@") + SECRET
    spellings = (secret, json.dumps(secret), repr(secret), quote(secret), secret.strip())
    line = " ".join(after.split())
    unit = {"content": f"{before}\n\nEnvironment={line} A={SECRET}\n{after}"}
    known = KnownSecrets([secret])
    shown = [
        *(known.redact(before + each + after) for each in spellings),
        redact(f"{before} https://me:{word}@host/{after}"),
        redact(f"{before} https://host/a?key={word}{after}"),
        redact(f"{before}-----BEGIN PRIVATE KEY-----\n{SECRET}{after}"),
        redact_labelled(f"{before} password={SECRET}{after}"),
        redact_url(f"https://me:{word}@host/{after}"),
        in_proxy(f"http://me:{secret}@host:3128", redacted),
        in_units([unit], redacted)[0]["content"],
    ]
    if SECRET not in text_of(data):
        assert [text for text in shown if SECRET in text] == []
    return True


def _model(model, data):
    with contextlib.suppress(yaml.YamlError, ValidationError):
        return model.model_validate([*yaml.load_all(data, "input"), None][0], by_name=False)


def policy(data):
    if not (spec := _model(RolloutPolicySpec, data)):
        return False
    assert RolloutPolicySpec.model_validate(spec.canonical()).canonical() == spec.canonical()
    calendars, now = [stage.windows for stage in spec.stages[:2]], 1_774_745_000 + 613 * sum(data)
    assert now <= next_open(now, calendars[0]) <= now + 8 * 86400
    opens = next_open(now, *calendars)
    assert opens == math.inf or all(next_open(opens, each) == opens for each in calendars)
    return True


def schematic(data):
    if not (parsed := _model(Schematic, data)):
        return False
    assert _model(Schematic, parsed.text()).id == parsed.id
    return True
