"""k3s and RKE2, on a stand-in that does what their source does with registries.yaml."""

import json

import pytest
import tomlkit
import yaml

from nodesmith.agent.evidence import gather
from nodesmith.agent.handshakes import Handshakes
from nodesmith.agent.ledger import LEDGER
from nodesmith.api.reasons import Reason
from nodesmith.config.linux.corrections import Correction
from tests.agent.hosts import config, file, lay_out, picture
from tests.agent.simulated import SimulatedHost
from tests.agent.test_evidence import CA, server  # noqa: F401

UNITS = "/etc/systemd/system"
REGISTRIES = "/etc/rancher/k3s/registries.yaml"
ETC = "/var/lib/rancher/k3s/agent/etc"
K3S = {
    f"{UNITS}/k3s.service": "[Service]\nEnvironmentFile=-/etc/systemd/system/k3s.service.env\n"
    "ExecStart=/usr/local/bin/k3s \\\n  server \\\n  '--disable=traefik' \\\n",
    f"{ETC}/kubelet.conf.d/00-k3s-defaults.conf": "healthzPort: 0\n",
}
MIRROR = {"mirrors": {"docker.io": ["https://m.test"]}}


def read(root, path):
    return yaml.safe_load((root / path[1:]).read_text())


def test_each_setting_goes_where_k3s_reads_it_and_leaves_again(applier, root):
    theirs = {
        "mirrors": {"docker.io": {"endpoint": ["https://old.test"]}, "quay.io": None},
        "configs": {"r.test": {"auth": {"token": "t"}, "tls": {"ca_file": "/site/ca.crt"}}},
    }
    lay_out(root, K3S | {REGISTRIES: yaml.safe_dump(theirs), "/site/ca.crt": "THEIRS\n"})
    before = picture(root)
    wanted = config(
        trust={"registries": {"r.test": "OURS\n"}},
        mirrors={"docker.io": ["https://r.test:443/hub"], "*": ["https://all.test"]},
        proxy={"https": "http://proxy.test"},
        kubelet={"config": {"maxPods": 200}},
    )
    applier.apply(wanted, "one")

    ca = "/etc/rancher/k3s/nodesmith-ca/r.test.crt"
    written = read(root, REGISTRIES)
    assert written["configs"]["r.test"] == {"auth": {"token": "t"}, "tls": {"ca_file": ca}}
    assert "ca_file" in written["configs"]["r.test:443"]["tls"]
    assert picture(root)[ca][1] == b"OURS\nTHEIRS\n"
    endpoints = {name: entry["endpoint"] for name, entry in written["mirrors"].items()}
    assert endpoints.pop("docker.io") == ["https://r.test:443/hub/v2", "https://old.test"]
    assert endpoints == {
        name: ["https://all.test"] for name in ("*", "quay.io", *written["configs"])
    }
    assert read(root, f"{ETC}/kubelet.conf.d/zz-nodesmith.conf")["maxPods"] == 200
    made = picture(root).keys() - before.keys()
    assert f"{UNITS}/k3s.service.d/90-nodesmith-proxy.conf" in made
    assert not [path for path in made if "containerd" in path or "kubelet.service" in path]
    applier.uninstall()
    assert picture(root) == before


def test_rke2_is_found_by_its_enabled_unit_and_its_own_config_moves_the_paths(applier, root):
    units = {
        f"/usr/local/lib/systemd/system/rke2-{role}.service": "" for role in ("server", "agent")
    }
    options = {
        "/etc/rancher/rke2/config.yaml": "data-dir: /data\nkubelet-arg: [v=2]\n",
        "/etc/rancher/rke2/config.yaml.d/50.yaml": "private-registry: /r.yaml\n"
        "kubelet-arg+: max-pods=50\n",
    }
    lay_out(root, units | options | {f"{UNITS}/multi-user.target.wants/rke2-server.service": ""})
    plan = applier.apply(config(**MIRROR, kubelet={"config": {"maxPods": 200}}), "one").plan
    assert list(plan.files) == ["/data/agent/etc/kubelet.conf.d/zz-nodesmith.conf", "/r.yaml"]
    assert {str(a) for path in plan.files.values() for a in path.actions} == {
        "try-restart rke2-server.service"
    }
    assert "--max-pods overrides" in plan.unread["kubelet"].seen


@pytest.mark.parametrize(
    ("path", "text", "fields"),
    [
        (
            f"{UNITS}/k3s.service.env",
            "K3S_TOKEN=t\nCONTAINERD_HTTPS_PROXY=http://theirs.test\n",
            {"proxy": {"https": "http://proxy.test"}},
        ),
        (REGISTRIES, "mirrors:\n  docker.io: {rewrite: {a: b}}\n", MIRROR),
    ],
)
def test_a_line_of_the_hosts_that_wins_is_named(applier, root, path, text, fields):
    lay_out(root, K3S | {path: text})
    (fault,) = applier.apply(config(**fields), "one").plan.unread.values()
    assert fault.seen.startswith(f"{path}:2 overrides")


def test_a_pull_is_verified_with_the_files_that_k3s_wrote_at_its_restart(root, server):  # noqa: F811
    host = SimulatedHost(root, "k3s.service")
    lay_out(root, K3S)
    host.spawn("k3s-server", environment="\0\0\0")
    wanted = config(trust={"registries": {server.host: CA.pem}})

    def findings():
        applied = host.applier.apply(wanted, "one")
        found = gather(host.applier, wanted, applied, Handshakes())
        return [(c.level, c.consumer) for c in found.claims if c.path == "registry"], found.faults

    levels, (fault,) = findings()
    assert host.take() == ["restart k3s.service"]
    assert (levels, fault.reason) == ([("Delivered", "k3s")], Reason.RUNTIME_NOT_READING)
    ca = read(root, REGISTRIES)["configs"][server.host]["tls"]["ca_file"]
    hosts = tomlkit.dumps({"server": f"https://{server.host}/v2", "ca": [ca], "host": {}})
    lay_out(root, {f"{ETC}/containerd/certs.d/{server.host}/hosts.toml": hosts})
    assert findings() == ([("Verified", "k3s")], [])


def test_an_upgrade_restarts_no_k3s_and_the_next_change_to_a_mirror_does(applier, root):
    applier.apply(config(**MIRROR), "old")
    ledger = json.loads((root / LEDGER[1:]).read_text())
    del ledger["corrections"]
    lay_out(root, K3S | {LEDGER: json.dumps(ledger)})
    before = picture(root)
    (warning,) = applier.apply(config(**MIRROR), "old").plan.warnings
    assert "k3s does not read the mirrors" in warning.seen and picture(root) == before
    assert applier.apply(config(**MIRROR, files=[file("/etc/motd")]), "motd").plan.warnings

    assert not applier.apply(config(mirrors={"docker.io": ["https://n.test"]}), "new").plan.warnings
    assert REGISTRIES in picture(root) and "/etc/containerd" not in picture(root)


@pytest.mark.parametrize("password", ["012345", "1e3", "1.10", "0x1F", "no", "True"])
def test_a_login_keeps_its_text_while_managed_and_afterwards(applier, root, password):
    theirs = f"configs:\n  r.test:\n    auth: {{password: {password}}}\n"
    lay_out(root, K3S | {REGISTRIES: theirs + "    tls: {insecure_skip_verify: yes}\n"})
    wanted = {"auth": {"password": password}, "tls": {"insecure_skip_verify": True}}
    applier.apply(config(**MIRROR), "one")
    assert read(root, REGISTRIES)["configs"]["r.test"] == wanted

    lay_out(root, {REGISTRIES: (root / REGISTRIES[1:]).read_text() + "auths: {}\n"})
    applier.apply(config(), "two")
    assert read(root, REGISTRIES) == {"configs": {"r.test": wanted}, "auths": {}}


def test_a_registry_that_gets_an_entry_keeps_the_hosts_mirror_for_all(applier, root):
    cache = ["https://cache.test"]
    theirs = {"mirrors": {"*": {"endpoint": cache}}, "configs": {"own.test": {"auth": {}}}}
    lay_out(root, K3S | {REGISTRIES: yaml.safe_dump(theirs)})
    applier.apply(config(**MIRROR, trust={"registries": {"r.test": "A", "own.test": "A"}}), "one")
    endpoints = {name: one["endpoint"] for name, one in read(root, REGISTRIES)["mirrors"].items()}
    assert endpoints == {"*": cache, "r.test": cache, "docker.io": ["https://m.test", *cache]}


def test_a_mirror_for_all_that_renames_images_is_kept_only_where_we_add_none(applier, root):
    entry = {"endpoint": ["https://cache.test"], "rewrite": {"(.*)": "cache/$1"}}
    lay_out(root, K3S | {REGISTRIES: yaml.safe_dump({"mirrors": {"*": entry}})})
    applied = applier.apply(config(**MIRROR, trust={"registries": {"r.test": "A"}}), "one")
    ours = {"endpoint": ["https://m.test"]}
    assert read(root, REGISTRIES)["mirrors"] == {"*": entry, "r.test": entry, "docker.io": ours}
    assert not applied.plan.unread


def test_an_upgrade_alone_adds_the_hosts_mirror_to_no_entry(applier, root):
    theirs = {"mirrors": {"*": {"endpoint": ["https://cache.test"]}}}
    lay_out(root, K3S | {REGISTRIES: yaml.safe_dump(theirs)})
    applier.apply(config(files=[file("/etc/motd")]), "old")
    ledger = json.loads((root / LEDGER[1:]).read_text())
    ledger["corrections"].remove(Correction.K3S_ENTRY_KEPT)
    lay_out(root, {LEDGER: json.dumps(ledger)})
    (warning,) = applier.apply(config(**MIRROR), "old").plan.warnings
    assert "hides the host's own mirrors" in warning.seen
    assert read(root, REGISTRIES)["mirrors"]["docker.io"] == {"endpoint": ["https://m.test"]}
