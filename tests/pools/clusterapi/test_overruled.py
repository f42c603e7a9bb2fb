"""A setting that a valid config holds in vain is a warning of its pool."""

import pytest

from nodesmith.pools.clusterapi.target import DeploymentTarget
from tests.pools.clusterapi import samples
from tests.pools.clusterapi.samples import layer, pool, render

PROXY = {"https": "http://proxy.corp.example:3128"}
MOTD = {"files": [{"path": "/var/motd", "content": "a"}]}
UNCHECKED = {"registries": {"config": {"r.test": {"tls": {"insecureSkipVerify": True}}}}}


async def warnings(base, fields, **settings):
    join = samples.join_secret(samples.worker_config(**base))
    rendered = await render(pool(**settings), layer(**fields), samples.bundle(), join)
    return [fault.message for fault in DeploymentTarget.of(rendered).warnings]


def patch(text):
    return {"talosPatches": [f"machine: {text}"]}


@pytest.mark.parametrize(
    ("base", "fields", "words"),
    [
        ({"env": {"no_proxy": "a.test"}}, {"proxy": PROXY}, "add demo.corp.example to proxy"),
        ({"env": {"NO_PROXY": "a.test"}}, {"proxy": PROXY}, "add demo.corp.example to proxy"),
        ({"env": {"https_proxy": PROXY["https"]}}, {}, "add demo.corp.example to proxy"),
        ({"time": {"disabled": True}}, {"timeServers": ["ntp.test"]}, "machine.time.disabled"),
        (UNCHECKED, {"trust": {"registries": {"r.test": "corp"}}}, "insecureSkipVerify"),
        ({}, patch("{install: {extraKernelArgs: [a=b]}}"), "the image's schematic"),
        ({}, {"sysctls": {"vm.a": "1"}, **patch("{sysctls: {vm.a: '9'}}")}, "in place of machine"),
        ({}, MOTD | patch("{files: {$patch: delete}}"), "files[/var/motd], and a patch deletes"),
    ],
)
async def test_a_setting_without_effect_is_named(base, fields, words):
    (warning,) = await warnings(base, fields, talos_version="v1.14.0")
    assert words in warning


@pytest.mark.parametrize(
    ("base", "fields"),
    [
        ({}, {"proxy": PROXY}),
        ({}, MOTD | {"kernelModules": [{"name": "nvme-tcp"}]}),
        ({"env": {"NO_PROXY": "a.test"}}, {"proxy": PROXY | {"noProxy": [".corp.example"]}}),
        ({"time": {"disabled": True}, **UNCHECKED}, {}),
        ({}, {"sysctls": {"vm.a": "1"}, **patch("{sysctls: {vm.a: 1, vm.b: 2}}")}),
    ],
)
async def test_what_takes_effect_is_no_warning(base, fields):
    assert await warnings(base, fields, talos_version="v1.14.0") == []


@pytest.mark.parametrize(
    "labels", ["{$patch: delete}", "{a: {$patch: delete}}", "{a: }", "{a: 1.0}"]
)
async def test_a_label_that_a_patch_deletes_or_leaves_empty_is_not_judged(labels):
    fields = patch(f"{{nodeLabels: {labels}}}")
    assert await warnings({}, fields, join={"generate": {}}) == []
