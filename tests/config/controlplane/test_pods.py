import pytest

from nodesmith.api.controlplane import COMPONENT_NAMES, ControlPlane
from nodesmith.api.reasons import Fault
from nodesmith.api.revision import NodeConfig
from nodesmith.api.staticpods import StaticPodSettings
from nodesmith.config.controlplane.pods import control_plane_pods
from nodesmith.config.controlplane.pool import require_fit
from nodesmith.formats.digest import short_digest


def plane(**fields):
    return ControlPlane.model_validate({"kubernetesVersion": "v1.34.3", **fields})


def render(node="cp-1", **fields):
    pods = control_plane_pods(plane(**fields), node)
    return {pod["metadata"]["name"]: pod["spec"]["containers"][0] for pod in pods}


def mounted(container):
    return {mount["mountPath"] for mount in container["volumeMounts"]}


def test_the_rendered_pods_never_change_as_that_would_restart_every_control_plane():
    assert short_digest(control_plane_pods(plane(), "cp-1")) == "10b5c7e5bb"


def test_the_components_come_in_their_order_of_change_and_are_valid_static_pods():
    assert tuple(render()) == COMPONENT_NAMES
    StaticPodSettings(static_pods=control_plane_pods(plane(), "cp-1"))


def test_a_component_is_given_only_the_keys_that_it_needs():
    def holders(path):
        return [name for name, one in render().items() if f"/etc/kubernetes/{path}" in mounted(one)]

    assert holders("pki/ca.key") == ["kube-controller-manager"]
    assert holders("pki/apiserver.key") == ["kube-apiserver"]
    assert holders("pki/etcd/ca.crt") == ["etcd", "kube-apiserver"]
    assert holders("pki/etcd/ca.key") == []


@pytest.mark.parametrize(
    ("version", "paths"), [("v1.30.14", {"/healthz"}), ("v1.31.0", {"/livez", "/readyz"})]
)
def test_the_scheduler_is_probed_only_where_its_version_answers(version, paths):
    scheduler = render(kubernetesVersion=version)["kube-scheduler"]
    probes = (scheduler[f"{kind}Probe"] for kind in ("startup", "liveness", "readiness"))
    assert {probe["httpGet"]["path"] for probe in probes} == paths


def test_external_endpoints_replace_the_local_etcd():
    pods = render(etcd={"endpoints": ["https://a:2379", "https://b:2379"]})
    assert "etcd" not in pods
    assert "--etcd-servers=https://a:2379,https://b:2379" in pods["kube-apiserver"]["command"]


def test_each_member_lists_all_and_listens_on_its_own_address():
    etcd = {"members": {"cp-2": "2001:db8::2", "cp-1": "192.0.2.1"}}
    command = render("cp-2", etcd=etcd)["etcd"]["command"]
    assert (
        "--initial-cluster=cp-1=https://192.0.2.1:2380,cp-2=https://[2001:db8::2]:2380" in command
    )
    assert "--listen-peer-urls=https://[2001:db8::2]:2380" in command
    with pytest.raises(Fault, match="add cp-3"):
        render("cp-3", etcd=etcd)


def test_extra_arguments_replace_repeat_remove_and_stay_text():
    extra = {
        "profiling": "true",
        "tls-sni-cert-key": ["a,b", "c,d"],
        "allow-privileged": [],
        "oidc-username-prefix": "$(NODE_IP)",
        "enable-admission-plugins": "AlwaysPullImages",
    }
    command = render(apiServer={"extraArgs": extra})["kube-apiserver"]["command"]
    assert [word for word in command if word.partition("=")[0][2:] in extra] == [
        "--enable-admission-plugins=NodeRestriction,AlwaysPullImages",
        "--oidc-username-prefix=$$(NODE_IP)",
        "--profiling=true",
        "--tls-sni-cert-key=a,b",
        "--tls-sni-cert-key=c,d",
    ]


def test_mounts_and_probes_follow_replaced_flags():
    extra = {"cluster-signing-key-file": [], "root-ca-file": "/srv/roots.crt", "secure-port": "9"}
    manager = render(controllerManager={"extraArgs": extra})["kube-controller-manager"]
    assert "/srv/roots.crt" in mounted(manager)
    assert "/etc/kubernetes/pki/ca.key" not in mounted(manager)
    assert manager["readinessProbe"]["httpGet"]["port"] == 9


def test_images_come_from_the_repository_unless_one_is_named():
    pods = render(imageRepository="mirror.test:5000/k8s", scheduler={"image": "own.test/s:1"})
    assert pods["kube-apiserver"]["image"] == "mirror.test:5000/k8s/kube-apiserver:v1.34.3"
    assert pods["kube-scheduler"]["image"] == "own.test/s:1"


@pytest.mark.parametrize(
    ("config", "fix"),
    [
        ({"control_plane": plane()}, "etcd.members"),
        ({"nodename": {"override": "one"}}, "nodename.source"),
    ],
)
def test_settings_for_one_host_are_refused_for_several(config, fix):
    require_fit([(NodeConfig.model_validate(config), 1)])
    with pytest.raises(Fault, match=fix):
        require_fit([(NodeConfig.model_validate(config), 3)])


def test_an_authorization_config_replaces_the_default_modes_which_it_excludes():
    def modes(config):
        server = render(apiServer={"extraArgs": {"authorization-config": config}})["kube-apiserver"]
        return [word for word in server["command"] if word.startswith("--authorization-mode")]

    assert modes("/etc/authz.yaml") == []
    assert modes("") == modes([]) == modes([""]) == ["--authorization-mode=Node,RBAC"]


def test_an_extra_volume_at_a_path_that_is_already_mounted_leaves_a_pod_that_can_run():
    volumes = [{"path": "/tmp", "writable": True}, {"path": "/var/lib/etcd"}]
    mounts = render(etcd={"extraVolumes": volumes})["etcd"]["volumeMounts"]
    for path in ("/tmp", "/var/lib/etcd"):
        assert [mount.get("readOnly") for mount in mounts if mount["mountPath"] == path] == [False]


@pytest.mark.parametrize(
    ("fields", "fix"),
    [
        ({"serviceSubnet": "10.96.0.0/16,10.97.0.0/16"}, "one IPv4 and one IPv6"),
        ({"serviceSubnet": "10.96.0.0/16,fd00::/108,fd01::/108"}, "one IPv4 and one IPv6"),
        ({"etcd": {"extraArgs": {"data-dir": "/mnt/etcd"}}}, "etcd.dataDirectory"),
        ({"podSubnet": "10.244.0.0/25"}, "node-cidr-mask-size-ipv4"),
        ({"podSubnet": "10.244.0.0/16,fd00::/108"}, "node-cidr-mask-size-ipv6"),
        ({"etcd": {"members": {"cp-1": "10.0.0.1", "cp-2": "10.0.0.1"}}}, "give each its own"),
    ],
)
def test_settings_that_a_component_cannot_start_with_are_refused(fields, fix):
    with pytest.raises(Fault, match=fix):
        render(**fields)


@pytest.mark.parametrize(
    "flags",
    [
        {"node-cidr-mask-size": "26"},
        {"node-cidr-mask-size-ipv4": "25"},
        {"allocate-node-cidrs": "false"},
    ],
)
def test_a_small_pod_subnet_is_rendered_where_each_nodes_part_fits(flags):
    assert render(podSubnet="10.244.0.0/25", controllerManager={"extraArgs": flags})


def test_dual_stack_and_a_data_directory_on_a_writable_volume_are_rendered():
    volumes = [{"path": "/mnt", "writable": True}]
    etcd = {"extraArgs": {"data-dir": "/mnt/etcd"}, "extraVolumes": volumes}
    assert render(serviceSubnet="fd00::/108,10.96.0.0/16", etcd=etcd)
