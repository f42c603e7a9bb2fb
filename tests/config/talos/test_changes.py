"""Differences between configs, and what each takes on a running machine."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodesmith.api.revision import NodeConfig
from nodesmith.config.disruption import Disruption
from nodesmith.config.impact import impact
from nodesmith.config.talos import effects, schema
from nodesmith.config.talos.changes import changed_places, config_digest, with_values_from
from nodesmith.config.talos.documents import LEGACY, Identity
from nodesmith.explain.plan.values import ConfigValues

KEYS = st.sampled_from("abc")
VALUES = st.recursive(
    st.sampled_from([0, 1, "", "x", [], ["x"], [{}]]), lambda inner: st.dictionaries(KEYS, inner)
)
BODIES = st.dictionaries(KEYS, VALUES)
LINK = Identity("LinkConfig", "eth0")
CONFIGS = st.fixed_dictionaries(
    {LEGACY: BODIES}, optional={LINK: BODIES.map(lambda body: LINK.header | body)}
)


@given(CONFIGS, CONFIGS)
def test_taking_each_changed_place_from_a_config_gives_that_config(old, new):
    before = repr(old)
    places = changed_places(old, new)
    assert changed_places(with_values_from(old, new, places), new) == []
    assert (config_digest(old) == config_digest(new)) == (not places)
    assert repr(old) == before


def test_each_name_in_the_table_is_one_that_talos_has():
    for first, *rest in effects._EFFECTS:
        if first[0].isupper():
            assert f"{first}Config" in schema.FIRST_MINOR
        for depth, step in enumerate([first, *rest] if first[0].islower() else []):
            section = ".".join([first, *rest][:depth])
            assert step in schema.KNOWN_FIELDS.get(section, [step]), (section, step)


def module(*parameters):
    return {"kernelModules": [{"name": "nvme_core", "parameters": list(parameters)}]}


def patch(text):
    return {"talosPatches": [text]}


def on(version):
    return {"talos": {"version": version}}


ETC_FILE = {"files": [{"path": "/etc/nfsmount.conf", "content": "a"}]}


@pytest.mark.parametrize(
    ("old", "new", "disruption"),
    [
        ({}, module(), Disruption.LIVE),
        (module(), module("multipath=N"), Disruption.REBOOT),
        (module(), {}, Disruption.REBOOT),
        (
            {},
            patch("machine: {registries: {config: {a.b: {auth: {username: u}}}}}"),
            Disruption.REBOOT,
        ),
        (
            {},
            patch("machine: {registries: {mirrors: {a.b: {skipFallback: true}}}}"),
            Disruption.LIVE,
        ),
        (
            {},
            patch("cluster: {network: {cni: {flannel: {extraArgs: [--iface=a]}}}}"),
            Disruption.LIVE,
        ),
        (
            {},
            patch("{apiVersion: v1alpha1, kind: KubeFlannelCNIConfig, extraArgs: [a]}"),
            Disruption.LIVE,
        ),
        ({}, patch("cluster: {externalCloudProvider: {enabled: true}}"), Disruption.RESTART),
        ({}, patch("cluster: {etcd: {extraArgs: {a: b}}}"), Disruption.REBOOT),
        ({}, patch("machine: {udev: {rules: [a]}}"), Disruption.REBOOT),
        ({}, patch("cluster: {scheduler: {extraArgs: {v: '4'}}}"), Disruption.RESTART),
        (
            {},
            {"kubelet": {"config": {"maxPods": 9}}}
            | patch("machine: {kubelet: {extraArgs: {v: '4'}}}"),
            Disruption.RESTART,
        ),
        ({}, patch("machine: {env: {$patch: delete}}"), Disruption.REBOOT),
        (patch("machine: {env: {$patch: delete}}"), {}, Disruption.REBOOT),
        ({}, patch("machine: {sysctls: {a.b: {$patch: delete}}}"), Disruption.LIVE),
        ({}, patch("machine: {registries: {$patch: delete}}"), Disruption.REBOOT),
        (
            {},
            patch("machine: {kernel: {modules: [{name: a, $patch: delete}]}}"),
            Disruption.REBOOT,
        ),
        (
            {},
            patch("{apiVersion: v1alpha1, kind: TrustedRootsConfig, name: a, $patch: delete}"),
            Disruption.REBOOT,
        ),
        (
            patch("machine: {env: {$patch: delete}}"),
            patch("machine: {env: {$patch: delete}, sysctls: {a.b: 1}}"),
            Disruption.LIVE,
        ),
        ({}, {"nodeLabels": {"node-role.kubernetes.io/ingress": ""}}, Disruption.LIVE),
        ({}, ETC_FILE, Disruption.REBOOT),
        (ETC_FILE, ETC_FILE | {"sysctls": {"a.b": "1"}}, Disruption.LIVE),
        (on("v1.14.0"), on("v1.14.0") | ETC_FILE, Disruption.LIVE),
        ({}, {"talos": {"version": "v1.13.6"}}, Disruption.REBOOT),
        ({"talos": {"version": "v1.13.6"}}, {}, Disruption.NOTHING),
    ],
)
def test_a_change_is_rated_even_where_the_machines_own_config_is_not_known(old, new, disruption):
    before, after = (NodeConfig.model_validate({"talos": {}} | one) for one in (old, new))
    assert impact(before, after).disruption is disruption


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("machine: {network: {nameservers: [dns.example]}}", "must be an IP address"),
        ("{apiVersion: v1alpha1, kind: SysctlConfig}", "needs Talos 1.14"),
    ],
)
def test_a_change_that_a_machine_would_refuse_says_why(text, words):
    before, after = (NodeConfig.model_validate(on("v1.12.6") | one) for one in ({}, patch(text)))
    assert words in str(impact(before, after).likely_refusal)


def test_an_error_says_that_it_counts_the_patches_of_all_layers():
    patches = {"talosPatches": ["machine: {}", "{apiVersion: v1alpha1, kind: SysctlConfig}"]}
    before, after = (NodeConfig.model_validate(on("v1.12.6") | one) for one in ({}, patches))
    assert "talosPatches[1] of the merged layers" in impact(before, after).likely_refusal.seen


def test_a_plan_shows_what_patches_delete_without_their_secrets():
    patches = [
        "machine: {env: {$patch: delete}, files: [{path: /var/a, $patch: delete}]}",
        "machine: {files: [{content: planted, $patch: delete}]}",
        {"content": "machine: {kernel: {modules: [{name: planted-too, $patch: delete}]}}"},
        "{apiVersion: v1alpha1, kind: TrustedRootsConfig, name: a, $patch: delete}",
    ]
    before, after = (
        ConfigValues.of_settings(NodeConfig.model_validate({"talos": {}, "talosPatches": each}))
        for each in ([], patches)
    )
    assert {".".join(path): after.shown[path] for path in before.differing(after)} == {
        "patches.machine.env.$patch": "delete",
        "patches.machine.files.$patch": "delete path=/var/a, delete content=REDACTED",
        "patches.machine.kernel.modules.$patch": "delete name=REDACTED",
        "patches.TrustedRootsConfig/a.$patch": "delete",
    }
