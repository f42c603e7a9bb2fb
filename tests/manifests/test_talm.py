import json
import subprocess

import pytest

from nodesmith.config.errors import ConfigError
from nodesmith.config.talos.documents import legacy, parse_config
from nodesmith.formats.yaml import dump
from nodesmith.manifests.problems import ManifestError
from nodesmith.manifests.talm.read import read_talm
from tests.harness import nodesmith, resource
from tests.lab import parts
from tests.manifests.imported import PROJECTS, Imported, copy_of, edit, generated, leaves

POD = {"metadata": {"name": "web"}, "spec": {"containers": [{"name": "a", "image": "a"}]}}
ROLES = {"cp-1": "controlplane", "worker-1": "worker"}


@pytest.fixture
def quay(tmp_path):
    return copy_of("talm", tmp_path)


@pytest.mark.parametrize("preset", ["generic", "cozystack"])
@pytest.mark.parametrize("minor", [11, 12, 13])
async def test_the_layers_repeat_what_the_real_talm_generates(tmp_path, preset, minor):
    program = parts.built_by_hand("NODESMITH_TALM")

    def talm(*arguments):
        done = subprocess.run([program, *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    talm("init", "--preset", preset, "--name", "quay", "--talos-version", f"v1.{minor}")
    chart = tmp_path / "Chart.yaml"
    version = next(line for line in chart.read_text().splitlines() if "talosVersion:" in line)
    edit(chart, version, f"  talosVersion: v1.{minor}")
    values = {
        "endpoint": "https://192.0.2.10:6443",
        "advertisedSubnets": ["192.0.2.0/24"],
        "certSANs": ["api.example"],
        "extraSysctls": {"vm.swappiness": "1"},
        "extraMachineFiles": [{"path": "/var/a", "op": "create", "content": "a"}],
    }
    (tmp_path / "mine.yaml").write_text(dump(values))
    (tmp_path / "templates/blank.yaml").write_text("machine: {type: {{ .Values.role }}}\n")
    (tmp_path / "nodes").mkdir(exist_ok=True)
    configs = {}
    for number, (name, role) in enumerate(ROLES.items(), 1):
        template = ["template", "--offline", "--nodes", f"127.0.0.{number}", "-e", "127.0.0.1"]
        template += ["--values", "mine.yaml", "--set", f"role={role}", "-t"]
        (tmp_path / f"nodes/{name}.yaml").write_text(talm(*template, f"templates/{role}.yaml"))
        configs[name] = [
            parse_config(talm(*template, f"templates/{file}.yaml", "--full"), file)
            for file in (role, "blank")
        ]

    imported = Imported(read_talm(tmp_path))

    for name, (base, blank) in configs.items():
        left = await imported.left_to_the_base(name, base, blank, minor)
        assert left <= {"machine.install.image"}


@pytest.mark.parametrize("name", ROLES)
async def test_the_layers_change_nothing_on_a_machine_that_has_its_node_file(name):
    base = generated(ROLES[name], 11, f"@{PROJECTS}/talm/nodes/{name}.yaml")
    imported = Imported(read_talm(PROJECTS / "talm"))

    assert await imported.config_of(name, base, 11) == base
    layers = leaves(await imported.config_of(name, {}, 11))
    assert {"machine.kernel.modules", "machine.network.hostname", "machine.certSANs"} <= {*layers}
    assert "machine.install.image" not in layers

    imported.printed = imported.printed.replace("name: zfs", "name: nbd")
    modules = legacy("machine.kernel.modules").read(await imported.config_of(name, base, 11))
    assert [module["name"] for module in modules] == ["nbd", "drbd"]


def test_an_imported_endpoint_is_said_to_be_set_in_a_patch(tmp_path):
    imported = Imported(read_talm(PROJECTS / "talm"))
    (file := tmp_path / "all.yaml").write_text(f"{imported.printed}---\n{imported.secrets}")
    said = nodesmith("dependencies", "-f", file, "-o", "json", "--state", tmp_path).stdout
    items = json.loads(said)["items"]
    assert {item["field"] for item in items if item["type"] == "api"} == {"talosPatches"}


def test_the_command_prints_no_secret_and_lists_what_it_leaves():
    done = nodesmith("import", "talm", PROJECTS / "talm", "--versions")

    assert "planted" not in done.stdout + done.stderr
    assert "installerImage: registry.quay.example/talos\n" in done.stdout
    assert "values-secret.encrypted.yaml: is encrypted" in done.stderr
    assert "templates: Go templates, values and lookups are not run" in done.stderr
    assert "Write them with --secrets FILE" in done.stderr


async def test_a_whole_config_in_a_node_file_gives_away_none_of_the_clusters_keys(quay):
    base = generated("controlplane", 11)
    (quay / "nodes/cp-1.yaml").write_text('# talm: nodes=["192.0.2.11"]\n' + dump(*base.values()))

    imported = Imported(read_talm(quay))

    assert await imported.config_of("cp-1", base, 11) == base
    keys = [v for k, v in leaves(base).items() if k.lower().endswith(("key", "token", "secret"))]
    assert len(keys) == 9
    assert not any(key in imported.printed + imported.secrets for key in keys)


async def test_lists_that_a_node_file_may_not_hold_whole_stay_as_they_are(quay):
    edit(quay / "values.yaml", "127.0.0.1", "192.0.2.10")
    edit(quay / "nodes/cp-1.yaml", "nameservers: [192.0.2.53]", "nameservers:\n    - '***'")
    edit(quay / "nodes/worker-1.yaml", "  type: worker\n", "")

    imported = Imported(read_talm(quay))

    assert imported.lost("cp-1.yaml: cluster.apiServer.certSANs: may hold more")
    assert imported.lost("cp-1.yaml: machine.network.nameservers: was masked")
    assert imported.lost("worker-1.yaml: machine.kernel.modules: may hold more")
    layers = leaves(await imported.config_of("worker-1", {}, 11))
    assert not any(isinstance(value, list) for value in layers.values())
    assert layers["machine.network.hostname"] == "worker-1"


@pytest.mark.parametrize(
    "typed", ["\n    - '***' # from the vault", "\n    - '***' ", " ['***']", ' [a,"***", b]']
)
def test_a_masked_value_is_never_taken_for_the_real_one(quay, typed):
    edit(quay / "nodes/cp-1.yaml", "nameservers: [192.0.2.53]", f"nameservers:{typed}")

    imported = Imported(read_talm(quay))

    assert imported.lost("cp-1.yaml: machine.network.nameservers: was masked")
    assert "***" not in imported.printed + imported.secrets


def test_a_file_with_only_a_talm_line_gives_hosts_and_one_with_none_is_listed(quay):
    line = '# talm: nodes=["192.0.2.31", "192.0.2.32"], templates=["templates/controlplane.yaml"]'
    (quay / "nodes/More.yaml").write_text(f"# Rack 2\n{line}\n")
    (quay / "nodes/debug.yaml").write_text("debug: true\n")

    imported = Imported(read_talm(quay))

    assert imported.specs["Host", "more-2"] == {"address": "192.0.2.32"}
    assert imported.lost("More.yaml: does not hold what its templates give")
    assert imported.lost("debug.yaml: has no `# talm:` line")


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("nodes/cp-1.yaml", '["192.0.2.11"], e', "[192.0.2.11], e", "cp-1.yaml:1: .* no machine"),
        pytest.param("nodes/cp-1.yaml", "nodes=", "a=[" * 10**5, "no machine", id="brackets"),
        pytest.param("nodes/cp-1.yaml", "nodes=[", "nodes=" + "[" * 10**5, "no machine", id="deep"),
        ("nodes/cp-2.yaml", "192.0.2.12", "192.0.2.11", "cp-2.yaml: 192.0.2.11 is also in"),
        ("nodes/cp-1.yaml", "  install:", "  instal:", "cp-1.yaml:13: .*did you mean install"),
        ("nodes/cp-1.yaml", "type: controlplane", "type: Control", "machine.type: must be"),
        ("Chart.yaml", "name: quay", "name: [", r"Chart.yaml:\d+: "),
        ("Chart.yaml", "v1.34.3", "1.30", "Chart.yaml:8: .*kubernetesVersion: lacks its patch"),
    ],
)
def test_bad_input_is_refused_with_its_place(quay, file, old, new, message):
    edit(quay / file, old, new)

    with pytest.raises(ManifestError, match=message):
        Imported(read_talm(quay))


@pytest.mark.parametrize(
    ("field", "item", "name"),
    [
        ("files", {"path": "/var/mine", "content": "a"}, "/var/mine"),
        ("kernelModules", {"name": "nbd"}, "nbd"),
        ("staticPods", POD | {"metadata": {"name": "new"}}, "default/new"),
    ],
)
async def test_an_item_that_an_imported_list_would_erase_is_refused(quay, field, item, name):
    base = generated("worker", 11, "machine: {kernel: {modules: [{name: zfs}]}}")
    edit(quay / "nodes/worker-1.yaml", "  kubelet:", f"  pods: [{json.dumps(POD)}]\n  kubelet:")
    imported = Imported(read_talm(quay))
    layer = resource("MachineConfig", "quay-40-mine", {"pools": ["quay-worker"], field: [item]})
    imported.printed += f"---\n{json.dumps(layer)}\n"

    with pytest.raises(ConfigError) as refused:
        await imported.config_of("worker-1", base, 11)

    assert f"a layer has {field}[{name}], and a patch deletes it" in refused.value.seen


async def test_a_machine_that_lacks_an_imported_list_gets_it(quay):
    config = await Imported(read_talm(quay)).config_of("worker-1", generated("worker", 11), 11)

    assert [module["name"] for module in legacy("machine.kernel.modules").read(config)] == [
        "zfs",
        "drbd",
    ]
