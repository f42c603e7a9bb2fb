"""What imports and machines will dial, as `dependencies` lists it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from nodesmith.config.dependencies import pulled
from nodesmith.formats.yaml import dump_all
from tests.explain.commands import data, run
from tests.harness import resource
from tests.images.manifests import catalog, image
from tests.lab.agents import REPOSITORY
from tests.lab.diskregistry import DiskRegistry
from tests.lab.imageserver import ImageServer
from tests.lab.parts import program
from tests.pools.clusterapi import samples

AIR_GAP = REPOSITORY / "examples/air-gap"
FACTORY = {"factory": {"version": "v1.12.6"}}


@pytest.fixture
def listed(tmp_path):
    def listed(*objects):
        (tmp_path / "all.yaml").write_text(dump_all(objects))
        items = data("dependencies", "-f", tmp_path / "all.yaml")["items"]
        return {(item["type"], item["host"]) for item in items}

    return listed


def test_a_plain_pool_dials_every_default_of_talos(listed):
    assert listed(samples.pool(osImage=FACTORY, join={"generate": {}})) == {
        ("download", "factory.talos.dev"),
        ("image", "factory.talos.dev"),
        ("image", "ghcr.io"),
        ("image", "registry.k8s.io"),
        ("time", "time.cloudflare.com"),
        ("service", "discovery.talos.dev"),
    }


@pytest.mark.parametrize("version", ["v1.11.6", "v1.13.6"])
def test_layers_and_the_join_config_redirect_them_in_either_spelling(listed, version):
    layer = samples.layer(
        mirrors={"ghcr.io": ["https://g.test:5000/v2/g"], "*": ["https://all.test"]},
        timeServers=["ntp.test"],
        nameservers=["192.0.2.53"],
        proxy={"https": "http://ann:hunter2@proxy.test:3128"},
        talosPatches=["machine: {logging: {destinations: [{endpoint: 'udp://logs.test:1'}]}}"],
    )
    factory = {"factory": {"version": version, "imageFactoryURL": "https://f.test"}}
    found = listed(samples.pool(osImage=factory), samples.join_secret(), layer)
    assert {pair for pair in found if pair[0] not in ("api", "mirror")} == {
        ("download", "f.test"),
        ("image", "g.test:5000"),
        ("image", "all.test"),
        ("time", "ntp.test"),
        ("dns", "192.0.2.53"),
        ("proxy", "proxy.test:3128"),
        ("service", "logs.test:1"),
    }
    assert "api" in dict(found)


def test_a_join_config_that_is_not_in_the_files_is_assumed_and_said_to_be(tmp_path):
    given = samples.pool(osImage=FACTORY)
    cozystack = samples.pool("cozy", osImage=FACTORY, join={"cozystack": {}})
    (tmp_path / "all.yaml").write_text(dump_all([given, cozystack]))
    assert "join config cannot be read" in run("dependencies", "-f", tmp_path).err
    users = {i["host"]: i["neededBy"] for i in data("dependencies", "-f", tmp_path)["items"]}
    assert [len(users[host]) for host in ("discovery.talos.dev", "ghcr.io")] == [1, 2]
    assert [host for host in users if host.endswith(".svc:6443")]


@pytest.mark.parametrize("join", [{}, {"join": {"generate": {}}}])
@pytest.mark.parametrize(
    ("change", "hosts"), [("$patch: delete", []), ("endpoint: 'https://d.test'", ["d.test"])]
)
def test_a_patch_to_its_document_redirects_the_discovery_of_talos_1_14(listed, join, change, hosts):
    patch = f"{{apiVersion: v1alpha1, kind: DiscoveryServiceConfig, name: default, {change}}}"
    pool = samples.pool(talos_version="v1.14.0", **join)
    assert ("service", "discovery.talos.dev") in listed(pool)
    found = listed(pool, samples.layer(talosPatches=[patch]))
    assert [host for purpose, host in found if purpose == "service"] == hosts


METAL = resource(
    "NodePool",
    "p",
    {"hosts": {"selector": {}, "talos": {"talosconfig": {"secret": {"name": "a", "key": "a"}}}}},
)
NAMING = """
machine: {kubelet: {image: kubelet.test/a:v1.34.3}}
cluster:
  extraManifests: [https://manifest.test/a.yaml]
  network: {cni: {name: custom, urls: [https://cni.test/a.yaml]}}
  discovery: {registries: {service: {endpoint: https://discovery.test}}}
  etcd: {image: etcd.test/a:1}
---
{apiVersion: v1alpha1, kind: ContainerConfig, name: a, image: container.test/a:1}
---
apiVersion: v1alpha1
kind: SwapVolumeConfig
name: a
encryption: {keys: [{kms: {endpoint: https://kms.test}}]}
"""


def test_existing_talos_machines_dial_all_that_their_patches_name(listed):
    found = listed(METAL, samples.layer(talosPatches=[NAMING]))
    assert {host for _, host in found} == set(re.findall(r"\w+\.test", NAMING))


def test_neither_a_path_from_a_secret_nor_an_unescaped_proxy_password_is_listed(tmp_path):
    private = samples.secret("s", {"p": "cluster: {extraManifests: [https://m.test/hunter2/a]}"})
    proxy = "machine: {env: {https_proxy: 'http://ann:hunter2/hunter2@proxy.test:3128'}}"
    layer = samples.layer(talosPatches=[proxy, {"secret": {"name": "s", "key": "p"}}])
    (tmp_path / "all.yaml").write_text(dump_all([METAL, private, layer]))
    said = run("dependencies", "-f", tmp_path, "--allow=x", expect=1)
    assert "hunter2" not in said.out + said.err
    assert "contact proxy.test:3128" in said.err and "contact m.test" in said.err


def test_hosts_and_catalogs_list_their_images_and_lists(listed):
    pod = {"metadata": {"name": "a"}, "spec": {"containers": [{"name": "a", "image": "nginx"}]}}
    plane = {"kubernetesVersion": "v1.34.3"}
    images = (
        image("a", "https://i.test/a.raw", checksumURL="https://sums.test/SHA256SUMS"),
        image("b", registry="r.test/disks/b:1"),
    )
    assert listed(
        resource("NodePool", "p", {"hosts": {"selector": {}}}),
        resource("MachineConfig", "a", {"pools": ["p"], "controlPlane": plane}),
        resource("MachineConfig", "b", {"pools": ["p"], "hosts": ["x"], "staticPods": [pod]}),
        catalog(*images),
    ) == {
        ("image", "registry.k8s.io"),
        ("image", "registry-1.docker.io"),
        ("download", "i.test"),
        ("download", "sums.test"),
        ("image", "r.test"),
    }


def test_the_air_gapped_example_passes_the_gate_and_the_other_names_each_field():
    assert run("dependencies", "-f", AIR_GAP, "--allow", "*.corp.example").err == ""
    said = run("dependencies", "-f", AIR_GAP.with_name("talos"), "--allow=*.corp.example", expect=1)
    for field in ("timeServers", "mirrors[ghcr.io]", "mirrors[registry.k8s.io]", "discovery"):
        assert field in said.err


def test_a_default_port_may_be_spelt_out_and_a_gate_that_checks_nothing_is_refused():
    hosts = ["factory.corp.example:443", "registry.corp.example:443", "ntp.corp.example:123"]
    run("dependencies", "-f", AIR_GAP, *(f"--allow={host}" for host in hosts))
    run("dependencies", "-f", AIR_GAP, "--allow=*.corp.example:8443", expect=1)
    assert "one HOST" in run("dependencies", "-f", AIR_GAP, "--allow=a,b", expect=2).err
    layers = AIR_GAP.with_name("quickstart") / "config.yaml"
    assert "no pool" in run("dependencies", "-f", layers, "--allow=x", expect=2).err


def test_no_login_is_shown_and_what_cannot_be_told_is_no_pass(tmp_path):
    pool = resource("NodePool", "p", {"hosts": {"selector": {}}})
    proxy = {"pools": ["p"], "proxy": {"https": "http://ann:hunter2@proxy.test"}}
    (tmp_path / "all.yaml").write_text(dump_all([pool, resource("MachineConfig", "a", proxy)]))
    said = run("dependencies", "-f", tmp_path, "--allow=x", expect=1)
    assert "proxy.test" in said.err and "hunter2" not in said.out + said.err

    lost = resource("MachineConfig", "a", {"pools": ["p"], "trust": {"system": ["lost"]}})
    (tmp_path / "all.yaml").write_text(dump_all([pool, lost]))
    assert (
        "cannot tell which servers"
        in run("dependencies", "-f", tmp_path, "--allow=x", expect=2).err
    )


def test_the_list_of_images_feeds_the_manuals_skopeo_loop(tmp_path):
    page = (REPOSITORY / "docs/install.md").read_text()
    loop = re.search(r"```sh\n(nodesmith dependencies [^`]*skopeo[^`]*)```", page)[1]
    (tmp_path / "registry").mkdir()
    with DiskRegistry(tmp_path / "registry") as upstream, DiskRegistry(tmp_path) as inside:
        digests = [upstream.push(f"team/{name}:1", {name: b"x"}) for name in "abc"]
        versions = {"a": ":1", "b": f":1@{digests[1]}", "c": f"@{digests[2]}"}
        containers = [
            {"name": name, "image": f"{upstream.host}/team/{name}{version}"}
            for name, version in versions.items()
        ]
        settings = {
            "pools": ["p"],
            "mirrors": {"*": [f"https://{inside.host}"]},
            "staticPods": [{"metadata": {"name": "a"}, "spec": {"containers": containers}}],
        }
        pool = resource("NodePool", "p", {"hosts": {"selector": {}}})
        (tmp_path / "all.yaml").write_text(
            dump_all([pool, resource("MachineConfig", "a", settings)])
        )
        trusting = "--src-cert-dir=registry/trust --dest-cert-dir=trust --insecure-policy"
        script = loop.replace("examples/air-gap", "all.yaml").replace("--all", f"--all {trusting}")
        path = f"{Path(sys.executable).parent}:{program('skopeo').parent}:{os.environ['PATH']}"
        private = dict.fromkeys(("HOME", "XDG_RUNTIME_DIR", "XDG_DATA_HOME"), str(tmp_path))
        subprocess.run(
            ["bash", "-eo", "pipefail", "-c", script.replace("registry.corp.example", inside.host)],
            cwd=tmp_path,
            env={"PATH": path, "_CONTAINERS_ROOTLESS_UID": "1000", **private},
            check=True,
        )
        assert all(inside.blob(digest).exists() for digest in digests)


def test_a_plan_refuses_a_schematic_that_the_factory_was_never_told(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ImageServer() as factory:
        own = {"customization": {"extraKernelArgs": ["a=b"]}}
        source = {"imageFactoryURL": factory.url, "trustBundle": "corp", "version": "v1.12.6"}
        pool = samples.pool(osImage={"factory": source | {"schematic": own}}, join={"generate": {}})
        Path("all.yaml").write_text(dump_all([samples.bundle(factory.ca.pem), pool]))
        [block] = data("plan", "-f", "all.yaml", expect=1)["blocks"]
        assert "osImage.factory.schematic" in block["message"] and "/schematics" in block["message"]
        assert data("plan", "-f", "all.yaml", "--offline")["blocks"] == []
        factory.add(factory.requests[0].path, bytes(1 << 20))
        assert data("plan", "-f", "all.yaml")["blocks"] == []


def test_a_mirrors_login_is_no_part_of_its_host():
    (one,) = pulled("r.test/a:1", {"r.test": ["https://ann:hunter2@m.test:5000/v2"]})
    assert (one.host, one.reference) == ("m.test:5000", "r.test/a:1")
