import subprocess
import tomllib

import pytest
import yaml

from nodesmith.config.linux.cloud_init import cloud_init
from nodesmith.config.linux.facts import HostFacts
from nodesmith.config.linux.render import render
from tests.agent.hosts import config, file
from tests.lab.pki import make_ca

CA = make_ca("Corp Root")
CERTS = "/etc/containerd/certs.d"
V2, V3 = "io.containerd.grpc.v1.cri", "io.containerd.cri.v1.images"
TRANSFER = "[plugins.'io.containerd.transfer.v1.local']\n  config_path = ''\n"


def test_each_family_gets_its_own_anchors_and_tool():
    text = cloud_init(config(trust={"system": CA.pem}), "rhel")
    document = yaml.safe_load(text)
    assert text.startswith("#cloud-config\n")
    assert document["write_files"][0] == {
        "path": f"/etc/pki/ca-trust/source/anchors/nodesmith-{CA.sha256}.crt",
        "permissions": "0644",
        "content": CA.pem,
    }
    assert [command[-2:] for command in document["runcmd"]] == [
        ["update-ca-trust", "extract"],
        ["restart", "containerd.service"],
    ]


@pytest.mark.parametrize(
    ("before", "plugin", "after"),
    [
        (None, V2, CERTS),
        ("oom_score = 0\n", "cri", CERTS),
        ("version = 3 # since 2.0\n", V3, CERTS),
        ("version = 2 # for 1.7\n", V2, CERTS),
        (f'version = 2\n[plugins."{V2}".registry]\n', V2, CERTS),
        (f'version = 2\n  [plugins."{V2}".registry]\n    config_path = ""\n', V2, CERTS),
        (
            f"version = 3\n[plugins.'{V3}'.registry]\nconfig_path = '{CERTS}:/x'\n{TRANSFER}",
            V3,
            CERTS,
        ),
        (f'version = 2\n[plugins."{V2}".registry]\nconfig_path = "/theirs"\n', V2, "/theirs"),
        (f'version = 2\n[plugins."{V2}".registry.mirrors."a"]\nendpoint = []\n', V2, None),
    ],
)
def test_the_first_boot_script_sets_config_path_where_that_is_safe(tmp_path, before, plugin, after):
    document = yaml.safe_load(cloud_init(config(trust={"registries": {"r.test": CA.pem}})))
    path = tmp_path / "config.toml"
    if before is not None:
        path.write_text(before)
    command = [w.replace("/etc/containerd/config.toml", str(path)) for w in document["runcmd"][0]]
    subprocess.run(command, check=True)
    assert (
        tomllib.loads(path.read_text())["plugins"][plugin]["registry"].get("config_path") == after
    )


def test_a_containerd_config_from_files_is_written_as_the_agent_will_want_it():
    path = "/etc/containerd/config.toml"
    wanted = config(files=[file(path, "version = 2\n")], trust={"registries": {"r.test": CA.pem}})
    document = yaml.safe_load(cloud_init(wanted))
    (written,) = [entry["content"] for entry in document["write_files"] if entry["path"] == path]
    assert written.encode() == render(wanted, HostFacts()).files[path].entry.content
    restart, check = document["runcmd"]
    assert restart[-1] == "containerd.service" and "config dump" in check[2]
