"""Mirrors and CAs, judged by pulls of each real runtime: containerd, Docker and CRI-O."""

import json

import pytest

from tests.agent.live import apply, first_boot, uninstall
from tests.lab.nodes import images, runtimes
from tests.lab.nodes.node import CONTAINERD_CONFIG, Node
from tests.lab.nodes.registry import Registry
from tests.lab.nodes.runtimes import CRIO_SOCKET, cri_pull_error
from tests.lab.nodes.sandbox import Sandbox

CRI = '[plugins."io.containerd.grpc.v1.cri"'
NOWHERE = "git.lab.test:1"  # so that only a mirror can serve it
# Debian 12 has containerd 1.6, trixie 1.7 and sid 2.1.
RELEASES = ["", "trixie", "sid", "NODESMITH_CONTAINERD"]


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("lab")) as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def registry(sandbox):
    return Registry(sandbox)


@pytest.fixture(scope="module")
def trust(registry):
    return {"registries": {registry.host: registry.ca.pem}}


@pytest.fixture(scope="module")
def shared_node(sandbox):
    return Node(sandbox, "containerd")


@pytest.fixture
def node(shared_node):
    yield shared_node
    uninstall(shared_node)
    shared_node.run("rm", "-rf", "/etc/containerd", "/etc/image-certs")


def verified(result):
    return (result["levels"]["registry"], result["faults"]) == ("Verified", [])


@pytest.mark.parametrize("release", RELEASES)
def test_a_config_with_no_version_gets_a_ca_and_a_mirror_for_every_registry(
    node, registry, trust, release
):
    node.write(f"/etc/containerd/certs.d/{NOWHERE}/hosts.toml", "[host]\n")
    runtimes.use_containerd(node, runtimes.containerd_of(release), "oom_score = 0\n")
    assert "x509" in cri_pull_error(node, registry.image)
    assert verified(apply(node, trust=trust, mirrors={"*": [f"https://{registry.host}"]}))
    assert cri_pull_error(node, registry.image) is None
    assert cri_pull_error(node, f"{NOWHERE}/busybox:1") is None


@pytest.mark.parametrize("release", RELEASES[1:])
def test_an_import_that_sets_something_else_does_not_hide_the_ca(node, registry, trust, release):
    node.write("/etc/containerd/conf.d/gpu.toml", f'version = 2\n{CRI}.cni]\nbin_dir = "/x"\n')
    main = f'{CRI}.registry]\nconfig_path = "/etc/image-certs"\n'
    main = f'version = 2\nimports = ["/etc/containerd/conf.d/*.toml"]\n{main}'
    runtimes.use_containerd(node, runtimes.containerd_of(release), main)
    assert verified(apply(node, trust=trust))
    assert cri_pull_error(node, registry.image) is None


@pytest.mark.parametrize(
    ("release", "text"),
    [
        ("sid", "oom_score = 0\n"),
        ("trixie", f'version = 2\n{CRI}.registry]\nconfig_path = "/etc/image-certs/"\n'),
        ("trixie", f'version = 2\n{CRI}]\nregistry = {{ config_path = "" }}\n'),
        ("sid", f"version = 2\n{CRI}]\nregistry = {{}}\n"),
    ],
)
def test_a_first_boot_reaches_pulls_however_the_image_spells_its_config(
    node, registry, trust, release, text
):
    runtimes.use_containerd(node, runtimes.containerd_of(release), text)
    done = first_boot(node, trust=trust)
    assert (done.returncode, done.stderr.count("nodesmith:")) == (0, 0)
    assert cri_pull_error(node, registry.image) is None
    assert verified(apply(node, trust=trust))
    uninstall(node)
    assert node.read(CONTAINERD_CONFIG) == text
    assert not node.exists("/etc/image-certs")


@pytest.mark.parametrize(
    ("release", "table"),
    [
        ("sid", ']\nregistry.headers.x = ["y"]'),
        ("sid", '.registry.mirrors]\n"docker.io" = {endpoint = ["https://m.test"]}'),
        ("trixie", '.registry.mirrors]\n"docker.io" = {endpoint = ["https://m.test"]}'),
    ],
)
def test_a_first_boot_that_cannot_set_config_path_says_so_and_keeps_containerd(
    node, trust, release, table
):
    text = f"version = 2\n{CRI}{table}\n"
    runtimes.use_containerd(node, runtimes.containerd_of(release), text)
    done = first_boot(node, trust=trust)
    assert done.returncode == 1 and "config_path cannot be set" in done.stderr
    assert node.read(CONTAINERD_CONFIG) == text and node.main_pid("containerd")


@pytest.mark.parametrize("release", ["", "trixie"])
def test_docker_pulls_through_a_mirror_and_is_not_restarted_under_a_container(
    sandbox, registry, trust, release
):
    node = Node(sandbox, f"docker{release}")
    runtimes.use_docker(node, release)
    registry.push("library/busybox", "1", images.busybox())
    assert "x509" in node.run("docker", "pull", registry.image, check=False).stderr
    docker = node.main_pid("docker")
    fields = {"trust": trust, "mirrors": {"docker.io": [f"https://{registry.host}"]}}
    assert verified(apply(node, **fields))
    node.run("docker", "pull", registry.image)
    node.run("docker", "run", "--detach", "--network=host", "busybox:1")

    fields["trust"] = trust | {"system": registry.ca.pem}
    (fault,) = apply(node, **fields)["faults"]
    assert fault.startswith("DrainNeeded") and "live-restore" in fault
    assert node.main_pid("docker") == docker

    settings = json.loads(node.read("/etc/docker/daemon.json")) | {"live-restore": True}
    node.write("/etc/docker/daemon.json", json.dumps(settings))
    node.run("systemctl", "reload", "docker")
    assert verified(apply(node, **fields))
    assert node.main_pid("docker") != docker
    assert len(node.run("docker", "ps", "--quiet").stdout.split()) == 1
    node.power_off()


def test_crio_uses_a_mirror_for_tags_and_under_a_longer_prefix(sandbox, registry, trust):
    node = Node(sandbox, "crio")
    node.write(
        "/etc/containers/registries.conf",
        f'[[registry]]\nlocation = "{NOWHERE}"\nmirror-by-digest-only = true\n'
        '[[registry.mirror]]\nlocation = "git.lab.test:2"\n'
        f'[[registry]]\nlocation = "{NOWHERE}/team"\n',
    )
    runtimes.use_crio(node)
    names = [name.replace(registry.host, NOWHERE) for name in (registry.image, team(registry))]
    assert "x509" in cri_pull_error(node, registry.image, CRIO_SOCKET)
    crio = node.main_pid("crio")
    assert verified(apply(node, trust=trust, mirrors={NOWHERE: [f"https://{registry.host}"]}))
    assert [cri_pull_error(node, name, CRIO_SOCKET) for name in names] == [None, None]
    uninstall(node)
    assert "refused" in cri_pull_error(node, names[0], CRIO_SOCKET)
    assert node.main_pid("crio") == crio
    assert not node.exists("/etc/containerd/certs.d")


def team(registry):
    return registry.push("team/busybox", "1", images.busybox())
