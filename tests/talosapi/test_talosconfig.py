import base64
import subprocess
import tempfile

import pytest
import yaml

from nodesmith.api.reasons import Fault, Reason
from nodesmith.talosapi.faults import network_fault
from nodesmith.talosapi.talosconfig import MAX_SIZE, Talosconfig
from tests.lab.parts import program
from tests.lab.pki import make_ca


@pytest.fixture(scope="module")
def text():
    command = "gen config prod https://192.0.2.1:6443 --output-types=talosconfig --output=-"
    return subprocess.check_output([program("talosctl"), *command.split()], text=True)


@pytest.fixture
def entry(text):
    return yaml.safe_load(text)["contexts"]["prod"]


def file_of(entry, **changes):
    return yaml.safe_dump({"context": "prod", "contexts": {"prod": entry | changes}})


def refusal(text, context=None):
    with pytest.raises(Fault) as caught:
        Talosconfig.parse(text, "prod.yaml", context)
    assert caught.value.reason is Reason.INVALID_CONFIG
    assert caught.value.seen.startswith("prod.yaml:") and caught.value.fix
    return caught.value.message


def test_what_talosctl_writes_is_read_once_and_its_key_is_not_shown(text):
    talosconfig = Talosconfig.parse(text, "prod.yaml")
    assert talosconfig.roles == ["os:admin"]
    assert Talosconfig.parse(text, "prod.yaml").tls is talosconfig.tls
    assert {talosconfig: 1}[talosconfig]
    assert repr(talosconfig) == "Talosconfig(source='prod.yaml', endpoints=())"


def test_the_key_is_not_left_in_a_file(text, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    Talosconfig.parse(text, "not-cached.yaml")
    assert list(tmp_path.iterdir()) == []


def test_a_file_as_windows_saves_it_reads_the_same(text):
    saved = "\ufeff" + text.replace("\n", "\r\n")
    assert Talosconfig.parse(saved, "prod.yaml") == Talosconfig.parse(text, "prod.yaml")


def test_a_named_context_wins_and_its_name_is_text(entry):
    contexts = {"omni": {"auth": {"siderov1": {}}}, "NAME": entry | {"endpoints": ["a", "b:1"]}}
    text = yaml.safe_dump({"context": "omni", "contexts": contexts}).replace("NAME:", "1.10:")
    assert Talosconfig.parse(text, "prod.yaml", "1.10").endpoints == ("a", "b:1")
    assert "Omni" in refusal(text)
    assert "no context dev; set context to one of 1.10, omni" in refusal(text, "dev")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"key": None}, "key is missing"),
        ({"crt": "-----BEGIN"}, "crt is not PEM in base64"),
        ({"ca": "aGVsbG8="}, "ca holds no certificate"),
        ({"crt": "aGVsbG8="}, "not a matching pair"),
        ({"key": base64.b64encode(make_ca().key_pem.encode()).decode()}, "not a matching pair"),
        ({"endpoints": "192.0.2.1"}, "endpoints is not a list"),
    ],
)
def test_a_damaged_context_names_its_field(entry, changes, words):
    message = refusal(file_of(entry, **changes))
    assert words in message and entry["key"][40:60] not in message


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "not a talosconfig"),
        ("kind: Config\ncontexts: [{name: a}]", "not a talosconfig"),
        ("contexts: {a: {}}\nsops: {}", "encrypted with SOPS"),
        ("contexts: {a: {}}", "no context is current"),
        ("contexts: [", "prod.yaml:"),
        pytest.param("#" * (MAX_SIZE + 1), "limit of 1 MiB", id="large"),
    ],
)
def test_another_kind_of_file_is_refused(text, words):
    assert words in refusal(text)


@pytest.mark.parametrize(("url", "named"), [("socks5://me:hunter2@a", True), ("direct", False)])
def test_a_proxy_that_is_not_used_is_named_when_a_machine_is_out_of_reach(entry, url, named):
    talosconfig = Talosconfig.parse(file_of(entry, **{"proxy-url": url}), "prod.yaml")
    said = network_fault(TimeoutError(), "192.0.2.1", 50000, talosconfig).message
    assert ("does not use the proxy-url in prod.yaml" in said) is named and "hunter2" not in said
