import json
import stat
import subprocess
from functools import partial
from resource import RLIMIT_FSIZE, setrlimit
from unittest import mock

import pytest

from nodesmith.config.talos.documents import Identity, Place, legacy, parse_config
from nodesmith.formats.yaml import dump, load_all
from nodesmith.manifests.problems import ManifestError
from nodesmith.manifests.talhelper.read import read_talhelper
from tests.explain.commands import run
from tests.harness import nodesmith
from tests.lab import parts
from tests.manifests.imported import PROJECTS, Imported, copy_of, edit, generated, leaves

CIPHERTEXT = "ENC[AES256_GCM,data:planted,iv:AAAA,tag:BBBB,type:str]"
SOPS = f"sops:\n  mac: {CIPHERTEXT}\n  version: 3.13.1\n"
MOUNT = "machine: {kubelet: {extraMounts: [{destination: /var/%s, type: bind, source: /var/a}]}}"


@pytest.fixture
def harbour(tmp_path):
    return copy_of("talhelper", tmp_path)


@pytest.fixture
def small(tmp_path):
    """Imports a project of one machine, `a`, with these fields and files."""

    def imported(node=(), files=(), variables=(), **fields):
        machine = {"hostname": "a", "ipAddress": "192.0.2.1", **dict(node)}
        cluster = {"clusterName": "quay", "endpoint": "https://192.0.2.10:6443"}
        talconfig = cluster | {"talosVersion": "v1.11.5", "nodes": [machine]} | fields
        for name, text in {"talconfig.yaml": dump(talconfig), **dict(files)}.items():
            (tmp_path / name).write_text(text)
        return Imported(read_talhelper(tmp_path, dict(variables)))

    return imported


def genconfig(directory):
    talhelper = parts.built_by_hand("NODESMITH_TALHELPER")
    command = [talhelper, "genconfig", "--offline-mode", "--no-gitignore"]
    done = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return {
        path.stem.partition("-")[2]: parse_config(path.read_text(), path.name)
        for path in (directory / "clusterconfig").glob("*.yaml")
    }


@pytest.mark.parametrize("minor", [11, 12, 13])
async def test_the_layers_repeat_what_the_real_talhelper_generates(harbour, minor):
    talhelper = parts.built_by_hand("NODESMITH_TALHELPER")
    (harbour / "talsecret.yaml").write_bytes(subprocess.check_output([talhelper, "gensecret"]))
    edit(harbour / "talenv.yaml", "v1.12.6", f"v1.{minor}.2")
    imported, bases = Imported(read_talhelper(harbour, {}), versions=True), genconfig(harbour)
    (talconfig,) = load_all((harbour / "talconfig.yaml").read_text(), "talconfig.yaml")
    needed = ("clusterName", "endpoint", "talosVersion", "kubernetesVersion")
    bare = {"ignoreHostname": True, "installDisk": "/dev/none"}
    nodes = [
        {key: node[key] for key in node.keys() & {"hostname", "ipAddress", "controlPlane"}} | bare
        for node in talconfig["nodes"]
    ]
    (harbour / "talconfig.yaml").write_text(
        dump({k: talconfig[k] for k in needed} | {"nodes": nodes})
    )
    blanks = genconfig(harbour)

    left = set()
    for host in ("cp-1", "cp-2", "store-1", "edge-1", "edge-2"):
        name = "edge" if host.startswith("edge") else host
        left |= await imported.left_to_the_base(host, bases[name], blanks[name], minor)

    assert left == {"machine.nodeLabels.disk", "machine.install.image"}
    schematic = imported.specs["NodePool", "harbour-worker"]["hosts"]["talos"]["schematicID"]
    assert f"/{schematic}:" in legacy("machine.install.image").read(bases["store-1"])


async def test_patches_add_up_in_talhelpers_order_and_change_nothing_on_the_machine(small):
    label = "node.kubernetes.io/exclude-from-external-load-balancers"
    exempt = {"name": "PodSecurity", "configuration": {"exemptions": {"namespaces": ["storage"]}}}
    of_role = [MOUNT % "role", dump({"cluster": {"apiServer": {"admissionControl": [exempt]}}})]
    of_node = [MOUNT % "node", "machine: {sysctls: {vm.swappiness: 60}}"]
    of_all = [
        MOUNT % "all",
        "machine: {sysctls: {vm.swappiness: 1}, time: {servers: [ntp.example]}}",
        "cluster: {apiServer: {certSANs: [api.example]}, adminKubeconfig: {certLifetime: 90m}}",
        "cluster: {scheduler: {extraVolumes: [{hostPath: /a, mountPath: /a, readonly: false}]}}",
        "machine: {network: {interfaces: [{interface: e, mtu: 0, routes: [{metric: 9}]}]}}",
        dump({"machine": {"nodeLabels": {label: {"$patch": "delete"}}}}),
    ]
    base = generated("controlplane", 11, *of_role, *of_node, *of_all)

    imported = small(
        {"controlPlane": True, "ignoreHostname": True, "patches": of_node},
        controlPlane={"patches": of_role},
        patches=[patch.replace("$", "$$") for patch in of_all],
    )

    assert await imported.config_of("a", base, 11) == base
    assert leaves(await imported.config_of("a", {}, 11)).keys() == {
        "machine.kubelet.extraMounts",
        "machine.network.interfaces",
        "machine.sysctls.vm.swappiness",
        "machine.time.servers",
        "cluster.controlPlane.endpoint",
        "cluster.adminKubeconfig.certLifetime",
        "cluster.scheduler.extraVolumes",
        "cluster.apiServer.certSANs",
        "cluster.apiServer.admissionControl",
    }
    assert imported.lost(label, "already lacks it")

    imported.printed = imported.printed.replace("/var/node", "/var/new").replace("ntp.ex", "t.ex")
    edited = await imported.config_of("a", base, 11)
    mounts = legacy("machine.kubelet.extraMounts").read(edited)
    assert [mount["destination"] for mount in mounts] == ["/var/role", "/var/new", "/var/all"]
    assert legacy("machine.time.servers").read(edited) == ["t.example"]


def test_each_setting_is_in_the_widest_layer_whose_machines_all_have_it():
    imported = Imported(read_talhelper(PROJECTS / "talhelper", {}))

    layers = {
        name: spec for (kind, name), spec in imported.specs.items() if kind == "MachineConfig"
    }
    assert layers["harbour-10-shared"]["mirrors"] == {
        "docker.io": ["https://registry.harbour.example"]
    }
    assert layers["harbour-20-worker"]["certSANs"] == ["192.0.2.10"]
    assert layers["harbour-30-store-1"]["sysctls"] == {"vm.nr_hugepages": "512"}
    assert layers["harbour-30-store-1"]["hosts"] == ["store-1"]
    assert imported.specs["Host", "edge-2"] == {"address": "192.0.2.32"}
    # As a typed field these would be put in another order, which takes a reboot.
    assert "files" not in layers["harbour-30-edge-1"]


async def test_interfaces_become_documents_from_talos_1_12_on():
    config = await Imported(read_talhelper(PROJECTS / "talhelper", {})).config_of("cp-2", {}, 12)

    assert config[Identity("BondConfig", "bond0")]["links"] == ["bond0-m0", "bond0-m1"]
    assert config[Identity("VLANConfig", "bond0.40")]["addresses"] == [
        {"address": "203.0.113.12/24"}
    ]
    assert Place(Identity("Layer2VIPConfig", "192.0.2.10"), ("link",)).read(config) == "bond0"
    assert Identity("DHCPv6Config", "bond0") in config
    assert legacy("machine.network").read(config) is None


def test_pools_get_versions_only_when_asked_and_only_where_their_machines_agree(harbour):
    def of_workers(imported):
        return imported.specs["NodePool", "harbour-worker"]["hosts"]["talos"].keys()

    assert of_workers(plain := Imported(read_talhelper(harbour, {}))) == {"talosconfig"}
    assert plain.lost("v1.12.6", "--versions")
    edit(harbour / "talconfig.yaml", "ignoreHostname: true", "schematic: {}")
    asked = Imported(read_talhelper(harbour, {}), versions=True)
    assert of_workers(asked) == {"talosconfig", "version", "kubernetesVersion"}
    assert asked.lost("schematicID: differs among the worker machines")


def test_secrets_go_only_into_a_new_private_file(tmp_path):
    command, file = ("import", "talhelper", PROJECTS / "talhelper"), tmp_path / "secrets.yaml"
    planted = ["planted-agent-key", "planted-site", "planted-disk-passphrase", "Limit: 4321"]
    planted += ["planted-registry-password", "planted-service-password", "cGxhbnRlZC13aXJlZ3"]

    done = nodesmith(*command, "--secrets", file)
    as_json = nodesmith(*command, "-o", "json").stdout

    assert all(secret in file.read_text() for secret in planted)
    assert not any(secret in done.stdout + done.stderr + as_json for secret in planted)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert "harbour-10-shared" in json.loads(as_json)["secrets"]
    assert "File exists" in nodesmith(*command, "--secrets", file, expect=1).stderr


def test_secrets_do_not_go_into_a_file_that_is_named_like_standard_output(tmp_path):
    command = "import", "talhelper", PROJECTS / "talhelper", "--secrets", "-"
    assert "never printed" in nodesmith(*command, expect=2, cwd=tmp_path).stderr
    assert list(tmp_path.iterdir()) == []


def test_secrets_for_a_directory_that_is_missing_say_to_make_it(tmp_path):
    file = tmp_path / "no" / "secrets.yaml"
    done = nodesmith("import", "talhelper", PROJECTS / "talhelper", "--secrets", file, expect=1)
    assert f"make the directory {file.parent} first" in done.stderr


def test_secrets_that_are_interrupted_leave_no_file_in_the_way(tmp_path):
    with mock.patch("os.fsync", side_effect=KeyboardInterrupt):
        run("import", "talhelper", PROJECTS / "talhelper", "--secrets", tmp_path / "s", expect=130)
    assert list(tmp_path.iterdir()) == []


def test_secrets_that_cannot_be_written_leave_no_file_in_the_way(tmp_path):
    command, file = ("import", "talhelper", PROJECTS / "talhelper"), tmp_path / "secrets.yaml"
    small = partial(setrlimit, RLIMIT_FSIZE, (16, 16))

    done = nodesmith(*command, "--secrets", file, expect=1, preexec_fn=small)

    assert f"{file}: File too large" in done.stderr
    assert list(tmp_path.iterdir()) == []


async def test_a_variable_may_name_a_document_and_is_printed_only_if_given(small):
    project = {
        "node": {"networkInterfaces": [{"interface": "${LINK}", "addresses": ["${IP}"]}]},
        "files": {"talenv.yaml": "LINK: planted0\nIP: 192.0.2.77\n"},
        "talosVersion": "v1.12.6",
    }
    link = "{apiVersion: v1alpha1, kind: LinkConfig, name: planted0, addresses: [{address: %s}]}"
    named = "{apiVersion: v1alpha1, kind: HostnameConfig, hostname: a, auto: 'off'}"
    base = generated("worker", 12, link % "192.0.2.77/32", named)

    hidden, shown = small(**project), small(**project, variables={"LINK": "planted0"})

    assert await hidden.config_of("a", base, 12) == base
    assert "planted0" not in hidden.printed
    assert "planted0" in shown.printed
    assert "192.0.2.77" not in shown.printed


@pytest.mark.parametrize(
    ("patch", "why"),
    [
        ("machine:\n  certSANs: ['${HIDDEN}']\n", "p.yaml:2: machine.certSANs: ${HIDDEN} is encr"),
        ("machine:\n  certSANs: [$UNSET]\n", "${UNSET} is in no talenv file"),
        (f"machine:\n  certSANs:\n  - {CIPHERTEXT}\n{SOPS}", "p.yaml:3: machine.certSANs: is encr"),
        ("machine:\n  certSANs:\n  - {{ .ClusterName }}\n", "Go template"),
        ("machine:\n  certSANs:\n{{ if .X }}\n  - b.example\n{{ end }}\n", "Go template"),
        ("- {op: add, path: /machine/certSANs/0, value: b.example}\n", "by position"),
    ],
)
async def test_a_list_with_an_item_that_cannot_be_known_stays_as_it_is(small, patch, why):
    files = {"p.yaml": patch, "talenv.sops.yaml": f"HIDDEN: {CIPHERTEXT}\n{SOPS}"}

    imported = small({"certSANs": ["a.example"]}, files, patches=["@./p.yaml"])

    assert legacy("machine.certSANs").read(await imported.config_of("a", {}, 11)) is None
    assert imported.lost("p.yaml", "machine.certSANs")
    assert imported.lost(why)
    assert "planted" not in imported.printed + imported.secrets + str(imported.losses)


async def test_a_json_patch_replaces_appends_and_removes(small):
    operations = [
        {"op": "replace", "path": "/machine/network/nameservers", "value": ["192.0.2.54"]},
        {"op": "add", "path": "/machine/certSANs/-", "value": "b.example"},
        {"op": "remove", "path": "/machine/nodeLabels/example.com~1old"},
    ]
    node = {"nameservers": ["192.0.2.53"], "certSANs": ["a.example"]}

    imported = small(node | {"nodeLabels": {"example.com/old": "x"}}, patches=[dump(operations)])

    layer = imported.specs["MachineConfig", "quay-10-shared"]
    assert (layer["nameservers"], layer["certSANs"]) == (["192.0.2.54"], ["a.example", "b.example"])
    assert "example.com/old" not in imported.printed


def test_a_patch_named_without_an_at_sign_is_read_as_it_is(small):
    imported = small(files={"p.yaml": "machine: {sysctls: {a.b: $C}}"}, patches=["p.yaml"])

    assert imported.specs["MachineConfig", "quay-10-shared"]["sysctls"] == {"a.b": "$C"}


def test_what_is_left_out_is_listed(small):
    imported = small(
        {"machineFiles": [{"path": "/var/a", "op": "create", "content": "@./a.conf"}]},
        {"a.conf": "one\ntwo\n", "p.yaml": f"apiVersion: {CIPHERTEXT}\nkind: {CIPHERTEXT}\n{SOPS}"},
        patches=["@./p.yaml", "machine: {kubelet: {image: 'kubelet:v1.34.0'}, token: planted}"],
        clusterPodNet=["10.0.0.0/8"],
    )

    assert imported.lost("a.conf: machine.files: was reformatted")
    assert imported.lost("p.yaml: is encrypted")
    assert imported.lost("machine.kubelet.image: would undo upgrades")
    assert imported.lost("clusterPodNet:", "misspelt")
    assert imported.secrets == ""


@pytest.mark.parametrize(
    ("project", "message"),
    [
        ({"talosVersion": "v1.7.0"}, r"talconfig.yaml:3: talosVersion: .* 1\.11 to 1\.14"),
        ({"nodes": []}, "nodes: is empty"),
        ({"nodes": [{"ipAddress": "192.0.2.1"}]}, r"nodes\[0\].hostname"),
        ({"nodes": [{"hostname": "a"}, {"hostname": "A"}]}, r"nodes\[1\]: a is also in .*nodes\[0"),
        ({"node": {"ipAddress": "${IP}"}}, r"ipAddress: \$\{IP\} .* give --var IP=VALUE"),
        ({"node": {"nodeLabels": {"${ZONE}": [1]}}}, r"nodeLabels\.\$\{ZONE\}: expected text"),
        ({"node": {"ipAddress": "192.0.2.1/24"}}, r"nodes\[0\]: .*not an address"),
        ({"patches": ["@./none.yaml"]}, r"patches\[0\]: .*none.yaml is not a file"),
        ({"patches": ["machine: {sysctl: {}}"]}, r"patches\[0\]: .*did you mean sysctls"),
        ({"patches": ["@p"], "files": {"p": "\nmachine: {x: 1}"}}, "/p:2: machine.x: Talos has no"),
        ({"patches": ["{{ if .A }}a: 1{{ else }}a: 2{{ end }}"]}, "write its result instead"),
        ({"patches": ["- {op: move, path: /a}"]}, "write it as a strategic merge patch"),
        ({"patches": ["@p"], "files": {"p": "#" * 2**21}}, "larger than the limit of 1"),
        ({"patches": ["@p"] * 17, "files": {"p": "#" * 10**6}}, "the limit of 16 MiB"),
        ({"node": {"ipAddress": ",".join(["a"] * 1001)}}, "limit of 1,000 machines"),
        ({"node": {"networkInterfaces": [{"vip": "x"}]}, "talosVersion": "v1.12"}, "wrong type"),
    ],
)
def test_bad_input_is_refused_with_its_place(small, project, message):
    with pytest.raises(ManifestError, match=message):
        small(**project)


def test_files_saved_on_windows_give_the_same_manifests(harbour):
    before = Imported(read_talhelper(harbour, {}))
    for path in harbour.rglob("*.yaml"):
        path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-16"))

    after = Imported(read_talhelper(harbour, {}))

    assert (after.printed, after.secrets) == (before.printed, before.secrets)


def test_an_empty_variable_leaves_its_field_without_a_value(small):
    patch = "machine:\n  kubelet:\n    extraConfig:\n      podPidsLimit: ${PIDS}"
    imported = small(patches=[patch], files={"talenv.yaml": "PIDS:\n"})

    assert 'podPidsLimit: ""' not in imported.printed + imported.secrets
    assert imported.printed == small(patches=[patch.replace("${PIDS}", "")]).printed


def test_an_installer_that_is_named_after_a_schematic_gives_the_pool_that_schematic(small):
    imported = small({"talosImageURL": f"factory.talos.dev/installer/{'a' * 64}"})

    assert imported.lost(f"schematicID: {'a' * 64}", "give --versions")


def test_a_variable_may_give_a_boolean(small, tmp_path):
    node = {"controlPlane": True, "networkInterfaces": [{"interface": "e", "dhcp": True}]}
    literal = small(node, files={"talenv.yaml": "YES: true\n"}, talosVersion="v1.12.6")
    edit(tmp_path / "talconfig.yaml", "true", "${YES}")

    assert "DHCPv4Config" in literal.printed
    assert Imported(read_talhelper(tmp_path, {})).printed == literal.printed


@pytest.mark.parametrize(
    "fields",
    [
        {"dhcp": "${ON}"},
        {"dhcp": True, "dhcpOptions": {"ipv6": "${ON}"}},
        {"vlans": [{"vlanId": 2, "dhcp": "${ON}"}]},
        {"deviceSelector": {"physical": "${ON}"}},
        {"bridge": {"vlan": {"vlanFiltering": "${ON}"}}},
    ],
)
def test_a_switch_of_an_interface_is_not_taken_as_off_for_being_unknown(small, fields):
    node = {"networkInterfaces": [{"interface": "e", **fields}]}
    imported = partial(small, node, talosVersion="v1.12.6")

    with pytest.raises(ManifestError, match=r"networkInterfaces is \$\{ON\}; give true or false"):
        imported()
    assert imported(variables={"ON": "true"}).printed != imported(variables={"ON": "false"}).printed


def test_an_indented_variable_counts_as_in_talhelper_unless_sops_wrote_it(small):
    files = {"talenv.sops.yaml": f"site:\n  NAME: pier\n{SOPS}"}

    assert ("Host", "pier") in small({"hostname": "${NAME}"}, files).specs
    with pytest.raises(ManifestError, match="is in no talenv file"):
        small({"hostname": "${version}"}, files)


async def test_an_extra_manifest_keeps_its_dollar_signs_as_talhelper_does(small):
    service = "apiVersion: v1alpha1\nkind: ExtensionServiceConfig\nname: nut\n"
    service += "environment: ['PASSWORD=pa$$word', 'HOME=$HOME']\n"
    base = generated("worker", 11, service)
    files = {"nut.yaml": service, "talenv.yaml": "HOME: /other\n"}

    imported = small({"extraManifests": ["nut.yaml"], "ignoreHostname": True}, files)

    assert "pa$$word" in imported.secrets
    assert await imported.config_of("a", base, 11) == base
