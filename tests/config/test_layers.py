import base64
import json
from pathlib import Path

import pytest

from nodesmith.api.kinds import INSTALL_NAMESPACE
from nodesmith.api.nodepool import NodePool
from nodesmith.api.reasons import Fault, Reason
from nodesmith.config.fields import System
from nodesmith.config.layers import merge_layers
from nodesmith.config.revision import build_revision, load_revision
from nodesmith.store.reader import Overlay
from tests.harness import resource
from tests.lab.pki import make_ca

CA, OTHER_CA = make_ca("One"), make_ca("Two")
QUICKSTART_CA = Path(__file__).parents[2] / "examples/quickstart/corp-ca.pem"


def pool(name="workers", namespace="default", labels=None):
    spec = {"hosts": {"selector": {}}}
    return NodePool.parse(resource("NodePool", name, spec, namespace=namespace, labels=labels))


def layer(name, namespace="default", **spec):
    reach = {} if "poolSelector" in spec else {"pools": ["workers"]}
    return resource("MachineConfig", name, reach | spec, namespace=namespace)


def bundle(name, pem, namespace="default"):
    return resource("TrustBundle", name, {"sources": [{"inline": pem}]}, namespace=namespace)


def secret(value, namespace="default"):
    data = {"key": base64.b64encode(value).decode()}
    return resource("Secret", "s", data=data, namespace=namespace)


SECRET_FILE = {"path": "/etc/token", "secret": {"name": "s", "key": "key"}}


async def merged(*objects, of=None):
    return await merge_layers(Overlay(objects), of or pool(), System.LINUX)


async def revision(*objects):
    return build_revision(pool(), (await merged(*objects)).config)


async def test_layers_apply_in_natural_order_maps_merge_and_lists_are_replaced():
    result = await merged(
        layer("100-late", sysctls={"a.b": "late"}, nameservers=["192.0.2.2"]),
        layer("20-early", sysctls={"a.b": "early", "c.d": "kept"}, nameservers=["192.0.2.1"]),
    )
    assert result.config.sysctls == {"a.b": "late", "c.d": "kept"}
    assert result.config.nameservers == ["192.0.2.2"]
    assert result.origins["sysctls", "a.b"] == "100-late"
    assert result.origins["sysctls", "c.d"] == "20-early"


async def test_a_file_is_replaced_whole_by_path_and_the_replaced_reference_need_not_exist():
    result = await merged(
        layer("1", files=[SECRET_FILE | {"mode": "0400"}, {"path": "/b", "content": "b"}]),
        layer("2", files=[{"path": "/etc//token", "content": "plain"}]),
    )
    files = [(file.path, file.content, file.mode) for file in result.config.files]
    assert files == [("/b", "b", "0644"), ("/etc/token", "plain", "0644")]


async def test_system_trust_adds_up_and_can_be_removed():
    objects = [bundle("one", CA.pem), bundle("two", OTHER_CA.pem)]
    objects += [layer("1", trust={"system": ["one"]}), layer("2", trust={"system": ["two"]})]
    both = (await merged(*objects)).config.trust.system
    assert CA.pem in both and OTHER_CA.pem in both
    removal = layer("3", remove={"system": ["one"]})
    assert (await merged(*objects, removal)).config.trust.system == OTHER_CA.pem


async def test_remove_takes_out_only_what_earlier_layers_set():
    result = await merged(
        layer("1", sysctls={"a.b": "1", "c.d": "1"}, files=[{"path": "/a", "content": ""}]),
        layer("2", remove={"sysctls": ["a.b", "c.d"], "files": ["/a"]}, sysctls={"c.d": "2"}),
    )
    assert (result.config.sysctls, result.config.files) == ({"c.d": "2"}, [])


@pytest.mark.parametrize(
    ("reach", "namespace", "reached"),
    [
        ({"pools": ["work*"]}, "tenant-a", True),
        ({"pools": ["workers-large", "md?"]}, "tenant-a", False),
        ({"poolSelector": {"matchLabels": {"tier": "a"}}}, "tenant-a", True),
        ({"poolSelector": {"matchLabels": {"tier": "b"}}}, "tenant-a", False),
        ({"namespaces": ["tenant-*"]}, INSTALL_NAMESPACE, True),
        ({}, INSTALL_NAMESPACE, False),
        ({"namespaces": ["*"]}, "tenant-b", False),
    ],
)
async def test_a_layer_reaches_other_namespaces_only_from_the_install_namespace(
    reach, namespace, reached
):
    result = await merged(
        layer("1", namespace, **reach), of=pool(namespace="tenant-a", labels={"tier": "a"})
    )
    assert bool(result.layers) == reached


async def test_references_resolve_in_the_layers_own_namespace():
    shared = layer("1", INSTALL_NAMESPACE, namespaces=["*"], files=[SECRET_FILE])
    result = await merged(shared, secret(b"platform", INSTALL_NAMESPACE), secret(b"tenant"))
    assert result.config.files[0].content == "platform"
    with pytest.raises(Fault, match="secret/s, which does not exist"):
        await merged(layer("1", files=[SECRET_FILE]), secret(b"x", INSTALL_NAMESPACE))


async def test_a_missing_key_names_the_layer_that_wants_it_and_where_to_add_it():
    file = SECRET_FILE | {"secret": {"name": "s", "key": "other"}}
    shared = layer("1", INSTALL_NAMESPACE, namespaces=["*"], files=[file])
    told = f"machineconfig/1: secret/s has no key 'other'; add it in namespace {INSTALL_NAMESPACE}"
    with pytest.raises(Fault, match=told):
        await merged(shared, secret(b"platform", INSTALL_NAMESPACE), secret(b"tenant"))


async def test_a_missing_key_tells_a_tenant_nothing_of_the_other_keys():
    shared = layer("1", INSTALL_NAMESPACE, namespaces=["*"], files=[SECRET_FILE])
    holder = secret(b"platform", INSTALL_NAMESPACE) | {"data": {"billing-root": "YQ=="}}
    with pytest.raises(Fault) as refusal:
        await merged(shared, holder)
    assert "billing-root" not in str(refusal.value)
    assert f"`nodesmith get secret/s -n {INSTALL_NAMESPACE} -o yaml`" in refusal.value.fix


async def test_a_field_that_the_os_cannot_honour_is_an_error():
    with pytest.raises(Fault, match=r"machineconfig/1 sets spec\.certSANs") as refusal:
        await merged(layer("1", certSANs=["a.example"]))
    assert refusal.value.reason is Reason.INVALID_CONFIG


async def test_an_invalid_layer_stalls_only_its_own_pools():
    broken = layer("1", nameservers=["not an address"])
    assert (await merged(broken, of=pool("others"))).layers == ()
    with pytest.raises(Fault, match=r"spec\.nameservers\[0\]"):
        await merged(broken)


async def test_every_input_changes_the_name_and_reverting_gives_it_back():
    def objects(pem=CA.pem, value=b"one", domain="a.example"):
        settings = {"trust": {"system": ["ca"]}, "files": [SECRET_FILE], "searchDomains": [domain]}
        return bundle("ca", pem), secret(value), layer("1", **settings)

    changes = [{}, {"pem": OTHER_CA.pem}, {"value": b"two"}, {"domain": "b.example"}, {}]
    names = [(await revision(*objects(**change))).name for change in changes]
    assert len(set(names)) == 4 and names[0] == names[-1]


async def test_spelling_and_layer_names_stay_out_of_the_hash():
    plain = await revision(
        bundle("ca", CA.pem),
        layer(
            "1",
            trust={"registries": {"reg.example:5000": "ca"}},
            files=[{"path": "/a", "content": "a"}, {"path": "/b", "content": "b"}],
        ),
    )
    respelled = await revision(
        bundle("renamed", "# ours\r\n" + CA.pem.replace("\n", "\r\n") * 2),
        layer("x", files=[{"path": "/b", "contentBase64": "Yg==", "onChange": {}}], kubelet={}),
        layer(
            "y",
            trust={"registries": {"https://REG.example..5000/": "renamed"}},
            files=[{"path": "/a", "content": "a", "mode": "644"}],
        ),
    )
    assert respelled == plain


async def test_revision_hashes_are_pinned():
    """A change here rolls every machine of every user."""
    everything = layer(
        "1",
        trust={
            "system": ["ca"],
            "registries": {"r.example": "ca"},
            "verify": ["https://g.example"],
        },
        mirrors={"docker.io": ["https://r.example"]},
        nameservers=["192.0.2.53"],
        searchDomains=["corp.example"],
        timeServers=["ntp.example"],
        proxy={"https": "http://u:p@proxy.example:3128", "noProxy": [".example"]},
        sysctls={"vm.swappiness": "1"},
        kubelet={"config": {"maxPods": 200}},
        nodeLabels={"tier": "general"},
        files=[SECRET_FILE | {"onChange": {"restart": ["a"], "drain": True}}],
        units=[{"name": "a.timer", "content": "[Timer]\n"}],
    )
    full = await revision(everything, bundle("ca", QUICKSTART_CA.read_text()), secret(b"\xff"))
    assert ((await revision()).name, full.name) == (
        "rendered-workers-03e51b1a03",
        "rendered-workers-c33217e39e",
    )


async def test_secret_values_are_only_in_the_revisions_secret():
    objects = [layer("1", files=[SECRET_FILE], proxy={"http": "http://u:hunter2@proxy.example"})]
    objects.append(secret(b"hunter2"))
    built = await revision(*objects)
    assert "hunter2" not in json.dumps(built.rendered)
    loaded = await load_revision(Overlay(built.objects), "default", built.name)
    assert loaded.canonical() == (await merged(*objects)).config.canonical()
    assert (loaded.files[0].content, loaded.files[0].mode) == ("hunter2", "0600")


async def test_a_revision_too_large_for_etcd_is_refused():
    files = [{"path": "/a", "content": "x" * 400_000}, {"path": "/b", "content": "é" * 100_000}]
    with pytest.raises(Fault, match="over the limit of 900 KiB, and its largest file is /b"):
        await revision(layer("1", files=files))
