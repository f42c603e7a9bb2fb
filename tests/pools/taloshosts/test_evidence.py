import pytest
from grpclib import GRPCError, Status

from nodesmith.api.reasons import Fault, Reason
from nodesmith.api.revision import NodeConfig
from nodesmith.api.talos import minor_of
from nodesmith.config.fields import FIELDS, System
from nodesmith.config.talos.documents import bodies, dump_documents, parse_config
from nodesmith.config.talos.in_place import render_in_place
from nodesmith.pools.taloshosts.evidence import gather
from nodesmith.talosapi.machine import connect
from nodesmith.talosapi.talosconfig import Talosconfig
from tests.lab.pki import make_ca
from tests.lab.talos import LabMachine, TalosCluster

CA, OTHER_CA = make_ca("Corp Root").pem, make_ca("Other Root").pem
SECRET = "00000000-00000000-00000000-5ec2e75e"
POD = {"metadata": {"name": "web"}, "spec": {"containers": [{"name": "a", "image": "web:2"}]}}
EVERYTHING = {
    "trust": {"system": CA, "registries": {"m.example:5000": CA, "r.example": CA}},
    "mirrors": {"*": ["https://m.example:5000"], "r.example": ["https://m.example:5000/v2/r"]},
    "nameservers": ["192.0.2.53", "2001:db8::53"],
    "searchDomains": ["corp.example"],
    "timeServers": ["ntp.example"],
    "proxy": {"https": f"http://me:{SECRET}@proxy.example:3128"},
    "sysctls": {"net.ipv4.tcp_rmem": "4096 8192 16384", "net.ipv4.tcp_fastopen_key": SECRET},
    "kernelModules": [{"name": "nvme-core", "parameters": ["multipath=N"]}],
    "kubelet": {"config": {"maxPods": 200, "providerID": SECRET}},
    "nodeLabels": {"tier": "true"},
    "files": [{"path": "/var/token", "content": SECRET, "sensitive": True}],
    "staticPods": [POD],
    "certSANs": ["nodes.example", "192.0.2.9"],
}


@pytest.fixture
def talos():
    with TalosCluster(kubernetes_version="v1.34.3") as cluster:
        yield cluster


@pytest.fixture
def shows(monkeypatch):
    """Files that the machine has in place of its own. None takes one away."""
    files, read = {}, LabMachine.read
    monkeypatch.setattr(LabMachine, "read", lambda lab, path: files.get(path, read(lab, path)))
    return files


def booted_with(talos, fields, version="v1.13.6"):
    lab = talos.add("m-1", "controlplane", version)
    base, settings = parse_config(lab.active, "base"), NodeConfig.model_validate(fields)
    lab.edit(dump_documents(bodies(render_in_place(base, settings, minor_of(version)))))
    talos.run(lab.boot)
    return lab


async def evidence(lab, fields, base=None):
    config = parse_config(lab.active, "config")
    talosconfig = Talosconfig.parse(lab.cluster.talosconfig(), "prod.yaml")
    async with connect(talosconfig, lab.address) as machine:
        claims, faults = await gather(
            machine, NodeConfig.model_validate(fields), base or config, config
        )
    assert all(fault.reason is Reason.NOT_IN_EFFECT and fault.waiting for fault in faults)
    levels = {" ".join(filter(None, (c.path, c.target))): c.level for c in claims}
    return levels, [fault.seen for fault in faults]


def test_the_example_has_every_field_that_talos_honours():
    honoured = [field for field in FIELDS if System.TALOS in field.systems]
    lacking = {field.name for field in honoured if not field.read(EVERYTHING)}
    assert lacking <= {"talosPatches", "talos"}  # the caller compares the config and the versions


@pytest.mark.parametrize("version", ["v1.11.6", "v1.12.6", "v1.13.6", "v1.14.0"])
async def test_every_field_is_read_back_from_each_version(talos, version):
    lab = booted_with(talos, EVERYTHING, version)
    loaded = ["system", "dns", "time", "certSANs", "sysctls", "kernelModules", "kubelet"]
    loaded += ["nodeLabels", "staticPods", "registry r.example", "registry m.example:5000"]
    loaded += ["registry m.example:5000/v2/r"]
    levels = dict.fromkeys(loaded, "Loaded") | {"proxy": "Loaded", "files": "Delivered"}
    assert await evidence(lab, EVERYTHING) == (levels, [])


async def test_a_machine_with_none_of_it_names_each_part_and_no_secret(talos, shows):
    shows["/proc/sys/net/ipv4/tcp_fastopen_key"] = SECRET.replace("5e", "6f")
    levels, faults = await evidence(talos.add("m-1", "controlplane"), EVERYTHING)
    assert set(levels.values()) == {"Delivered"}
    hosts = "/etc/cri/conf.d/hosts"
    assert faults[0].startswith("trust.system: /etc/ssl/certs/ca-certificates.crt lacks 1 CA (")
    assert faults[1:] == [
        "mirrors[*] should have https://m.example:5000, but the machine has none",
        "mirrors[r.example] should have https://m.example:5000/v2/r, but the machine has none",
        f"trust.registries[m.example:5000]: no valid {hosts}/m.example_5000_/hosts.toml",
        f"trust.registries[r.example]: no valid {hosts}/r.example/hosts.toml",
        "nameservers should have 192.0.2.53, 2001:db8::53, but the machine has 1.1.1.1, 8.8.8.8",
        "searchDomains should have corp.example, but the machine has none",
        "timeServers should have ntp.example, but the machine has time.cloudflare.com",
        "certSANs should have nodes.example, 192.0.2.9, but the machine has 127.0.0.2, m-1",
        "containerd runs without the wanted https_proxy",
        "sysctls[net.ipv4.tcp_rmem]: this kernel has no such setting",
        "sysctls[net.ipv4.tcp_fastopen_key] should be REDACTED, but the kernel has REDACTED",
        "the module nvme_core is not loaded",
        "/etc/kubernetes/kubelet.yaml does not have the wanted maxPods, providerID",
        "nodeLabels should have tier=true, but the machine has none",
        "the static pod default/web-m-1 is not ready: it is not known to the kubelet",
        "/var/token is missing",
    ]


async def test_a_proxy_is_only_delivered_where_containerds_environment_cannot_be_read(talos, shows):
    shows["/sys/fs/cgroup/podruntime/runtime/cgroup.procs"] = None
    fields = {"proxy": EVERYTHING["proxy"]}
    assert await evidence(talos.add("m-1"), fields) == ({"proxy": "Delivered"}, [])


async def test_a_sysctl_from_a_patch_is_read_back_and_one_of_the_base_is_not(talos, shows):
    fields = {"talosPatches": ["machine: {sysctls: {a.b: 1, c.d: 2}}"]}
    lab, base = booted_with(talos, fields), parse_config("machine: {sysctls: {c.d: 2}}", "base")
    shows["/proc/sys/c/d"] = "0"
    assert await evidence(lab, fields, base) == ({"sysctls": "Loaded"}, [])
    shows["/proc/sys/a/b"] = "0"
    _, faults = await evidence(lab, fields, base)
    assert faults == ["sysctls[a.b] should be 1, but the kernel has 0"]


async def test_a_config_with_no_fields_reads_nothing(talos):
    assert await evidence(talos.add("m-1"), {}) == ({}, [])
    assert [call.method for call in talos.calls] == ["Version"]


async def test_a_ca_is_looked_for_where_each_endpoint_names_it(talos, shows):
    fields = {key: EVERYTHING[key] for key in ("trust", "mirrors")}
    lab, path = booted_with(talos, fields), "/etc/cri/conf.d/hosts/_default/m.example:5000-ca.crt"
    shows[path] = OTHER_CA
    levels, (fault,) = await evidence(lab, fields)
    assert fault.startswith(f"trust.registries[m.example:5000]: {path} lacks 1 CA")
    assert levels["registry m.example:5000"] == "Delivered"
    assert levels["registry r.example"] == "Loaded"


async def test_docker_hub_has_its_ca_under_another_name(talos):
    fields = {"trust": {"registries": {"docker.io": CA}}}
    lab = booted_with(talos, fields)
    assert await evidence(lab, fields) == ({"registry docker.io": "Loaded"}, [])


@pytest.mark.parametrize(
    ("name", "value", "shown", "level"),
    [
        ("a.b", "0x10", "16\n", "Loaded"),
        ("a.b", "1 2", "1\t2\t3\n", "Loaded"),
        ("a.b", "1 2", "1\t3\n", None),
        ("a.b", "1", "", "Delivered"),
        ("a.ip_local_reserved_ports", "90,80,81", "80-81,90\n", "Loaded"),
        ("a.ip_local_reserved_ports", "90,80,81", "80,90\n", None),
        ("a.ip_local_reserved_ports", "90", "\n", None),
    ],
)
async def test_a_sysctl_is_compared_as_the_kernel_reads_it(talos, shows, name, value, shown, level):
    shows[f"/proc/sys/{name.replace('.', '/')}"] = shown
    levels, faults = await evidence(talos.add("m-1"), {"sysctls": {name: value}})
    assert (levels, bool(faults)) == ({"sysctls": level or "Delivered"}, not level)


async def test_a_sysctl_that_can_only_be_written_is_delivered_but_a_lost_call_is_a_fault(talos):
    def refuse(call):
        if call.method == "Read":
            raise GRPCError(status, "open /proc/sys/vm/drop_caches: permission denied")

    lab, talos.before, fields = talos.add("m-1"), refuse, {"sysctls": {"vm.drop_caches": "1"}}
    status = Status.UNKNOWN
    assert await evidence(lab, fields) == ({"sysctls": "Delivered"}, [])
    status = Status.UNAVAILABLE
    with pytest.raises(Fault, match="did not answer Read"):
        await evidence(lab, fields)


@pytest.mark.parametrize(
    ("shown", "level"),
    [("N\n", "Loaded"), ("Y\n", None), (None, "Delivered"), ("[a] b", "Delivered")],
)
async def test_a_built_in_module_counts_and_its_parameter_is_compared(talos, shows, shown, level):
    shows["/proc/sys/kernel/osrelease"] = "6.18.1-talos\n"
    shows["/usr/lib/modules/6.18.1-talos/modules.builtin"] = "kernel/drivers/nvme/nvme-core.ko\n"
    shows["/sys/module/nvme_core/parameters/multipath"] = shown
    fields = {"kernelModules": [{"name": "nvme_core", "parameters": ["multipath=0"]}]}
    levels, faults = await evidence(talos.add("m-1"), fields)
    assert (levels, bool(faults)) == ({"kernelModules": level or "Delivered"}, not level)


@pytest.mark.parametrize(
    ("config", "shown", "holds"),
    [
        ({"syncFrequency": "90s"}, "syncFrequency: 1m30s", True),
        ({"syncFrequency": "90s"}, "syncFrequency: 1m0s", False),
        ({"serverTLSBootstrap": False, "maxPods": 0}, "kind: KubeletConfiguration", True),
        ({"featureGates": {"A": False}}, "featureGates: {A: true}", False),
        ({"featureGates": {"A": True}}, "featureGates: {A: true, B: true}", True),
        ({"registerWithTaints": [{"key": "b"}]}, "registerWithTaints: [{key: a}, {key: b}]", True),
        ({"maxPods": 1}, None, False),
    ],
)
async def test_the_kubelets_file_may_respell_and_add(talos, shows, config, shown, holds):
    shows["/etc/kubernetes/kubelet.yaml"] = shown
    levels, faults = await evidence(talos.add("m-1"), {"kubelet": {"config": config}})
    assert (levels["kubelet"] == "Loaded", not faults) == (holds, holds)


async def test_a_static_pod_must_be_ready_and_is_loaded_only_with_its_image(talos):
    lab = booted_with(talos, {"staticPods": [POD]})
    newer = POD | {"spec": {"containers": [{"name": "a", "image": "web:3"}]}}
    assert await evidence(lab, {"staticPods": [newer]}) == ({"staticPods": "Delivered"}, [])
    lab.failing = {"web"}
    _, faults = await evidence(lab, {"staticPods": [POD]})
    assert faults == ["the static pod default/web-m-1 is not ready: it is Pending"]


@pytest.mark.parametrize("version", ["v1.13.6", "v1.14.0"])
async def test_containerds_customization_is_a_file_only_before_1_14(talos, shows, version):
    path = "/etc/cri/conf.d/20-customization.part"
    shows[path] = None
    fields = {"files": [{"path": path, "content": "[metrics]\n"}]}
    _, faults = await evidence(talos.add("m-1", version=version), fields)
    assert faults == ([f"{path} is missing"] if minor_of(version) < 14 else [])
