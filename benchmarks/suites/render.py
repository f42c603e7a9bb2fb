"""`render` of 1,000 Talos pools with 10 layers each, beside one talosctl run for each pool.

A hundred tenants have a join config and ten pools each. Nine layers reach every pool from the
install namespace, and each pool has one of its own. talosctl gets the same settings as patches.
"""

from pathlib import Path
from typing import Any

from benchmarks.harness import NODESMITH, Bench, Contender
from nodesmith.api.kinds import INSTALL_NAMESPACE
from nodesmith.config.talos.documents import parse_config
from nodesmith.config.talos.spelling import REVISION_ANNOTATION
from nodesmith.formats.yaml import dump, dump_all, load_all
from tests.lab.parts import program
from tests.pools.clusterapi import samples

TENANTS, POOLS_EACH = 100, 10
_REGISTRY = "registry.corp.example:5000"
_SCHEMATIC = "ce" * 32
_INSTALLER = f"factory.corp.example/openstack-installer/{_SCHEMATIC}:v1.12.6"


def _document(kind: str, **fields: Any) -> dict:
    return {"apiVersion": "v1alpha1", "kind": kind, **fields}


def _shared_settings() -> list[tuple[dict, dict]]:
    """Each as a layer spells it, and as a Talos patch does."""
    ca, mirror, proxy = samples.ca_pem(), f"https://{_REGISTRY}", "http://proxy.corp.example:3128"
    sysctls = {"vm.max_map_count": "262144", "net.core.somaxconn": "4096"}
    # nodesmith adds the control plane to no_proxy.
    environment = {"https_proxy": proxy, "no_proxy": "demo.corp.example"}
    motd = {"path": "/var/etc/motd", "content": "Managed by the platform team.\n"}
    raw = {"machine": {"kernel": {"modules": [{"name": "nvme_tcp"}]}}}
    return [
        (
            {"trust": {"system": ["corp"]}},
            _document("TrustedRootsConfig", name="nodesmith", certificates=ca),
        ),
        (
            {"trust": {"registries": {_REGISTRY: "corp"}}},
            _document("RegistryTLSConfig", name=_REGISTRY, ca=ca),
        ),
        (
            {"mirrors": {"docker.io": [mirror]}},
            _document("RegistryMirrorConfig", name="docker.io", endpoints=[{"url": mirror}]),
        ),
        (
            {"searchDomains": ["corp.example"]},
            _document("ResolverConfig", searchDomains={"domains": ["corp.example"]}),
        ),
        (
            {"timeServers": ["ntp.corp.example"]},
            _document("TimeSyncConfig", ntp={"servers": ["ntp.corp.example"]}),
        ),
        ({"proxy": {"https": proxy}}, {"machine": {"env": environment}}),
        ({"sysctls": sysctls}, {"machine": {"sysctls": sysctls}}),
        (
            {"files": [motd]},
            {"machine": {"files": [{**motd, "op": "create", "permissions": 0o644}]}},
        ),
        ({"talosPatches": [dump(raw)]}, raw),
    ]


def write_inputs(work: Path) -> str:
    """Writes the manifests and the patches, and returns the script that runs talosctl."""
    objects, script, shared = [samples.bundle(namespace=INSTALL_NAMESPACE)], [], ""
    for number, (spec, patch) in enumerate(_shared_settings()):
        objects.append(samples.layer(f"{number}-all", INSTALL_NAMESPACE, namespaces=["*"], **spec))
        (work / f"{number}.patch").write_text(dump(patch))
        shared += f" -p @{number}.patch"
    image = {"imageFactoryURL": samples.FACTORY, "version": "v1.12.6", "schematicID": _SCHEMATIC}
    for tenant in (f"tenant-{number:03}" for number in range(TENANTS)):
        base = samples.worker_config(
            certSANs=[f"{tenant}.corp.example"],
            kubelet={"image": "ghcr.io/siderolabs/kubelet:v1.34.3"},
            install={"disk": "/dev/vda", "image": _INSTALLER},
        )
        (work / f"{tenant}.base").write_text(base)
        objects.append(samples.join_secret(base, tenant))
        for number, name in enumerate(f"md{number}" for number in range(POOLS_EACH)):
            labels, config = {"pool": f"{tenant}-{name}"}, {"maxPods": 110 + number}
            own = {"pools": [name], "nodeLabels": labels, "kubelet": {"config": config}}
            objects.append(samples.layer(f"50-{name}", tenant, **own))
            objects.append(samples.pool(name, tenant, osImage={"factory": image}))
            patch = {"machine": {"nodeLabels": labels, "kubelet": {"extraConfig": config}}}
            (work / f"{tenant}-{name}.patch").write_text(dump(patch))
            patches = f"{shared} -p @{tenant}-{name}.patch"
            script.append(f'"$1" machineconfig patch {tenant}.base{patches}; echo "#next"')
    (work / "fleet.yaml").write_text(dump_all(objects))
    return "\n".join(script)


def _essence(value: Any) -> Any:
    """Without our annotation, and the empty fields that talosctl adds."""
    if not isinstance(value, dict):
        return value
    pairs = ((key, _essence(item)) for key, item in value.items() if key != REVISION_ANNOTATION)
    return {key: item for key, item in pairs if item not in ("", [], {})}


def _configs(texts: list[str]) -> list[dict]:
    found = [_essence(parse_config(text, "output")) for text in texts]
    assert len(found) == TENANTS * POOLS_EACH
    return found


def _ours(stdout: bytes) -> list[dict]:
    templates = (obj for obj in load_all(stdout, "output") if obj["kind"] == "TalosConfigTemplate")
    return _configs([obj["spec"]["template"]["spec"]["data"] for obj in templates])


def run(bench: Bench) -> None:
    (bench.work / "patch-each.sh").write_text(write_inputs(bench.work))
    command = [NODESMITH, "render", "-f", "fleet.yaml", "--show-secrets"]
    bench.compare(
        f"render {TENANTS * POOLS_EACH:,} pools with 10 layers each",
        Contender("nodesmith render", command, output=_ours),
        Contender(
            "talosctl machineconfig patch",
            ["bash", "-e", "patch-each.sh", program("talosctl")],
            output=lambda stdout: _configs(stdout.decode().split("#next\n")[:-1]),
        ),
        times_faster=50,
    )
    one = Contender("nodesmith render --pool", [*command, "--pool", "tenant-000/md0"])
    bench.measure("of which to start, read the files and render one pool", one)
