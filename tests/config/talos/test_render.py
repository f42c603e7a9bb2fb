import base64

import pytest

from nodesmith.api.reasons import Fault, Reason
from nodesmith.config.talos.conflicts import conflicting_places
from nodesmith.config.talos.documents import Identity, parse_config
from nodesmith.config.talos.talosctl import Talosctl
from tests.lab import parts
from tests.pools.clusterapi import samples
from tests.pools.clusterapi.samples import (
    assert_valid,
    ca_pem,
    documents,
    join_secret,
    layer,
    pool,
    render,
    talosctl,
    worker_config,
)

VERSIONS = ["v1.11.6", "v1.12.6", "v1.13.6", "v1.14.0"]
REGISTRY = "registry.corp.example:5000"
POD = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": "web"},
    "spec": {"containers": [{"name": "web", "image": "web:1"}]},
}
EVERYTHING = layer(
    trust={"system": ["corp"], "registries": {REGISTRY: "corp"}},
    mirrors={"docker.io": [f"https://{REGISTRY}"]},
    nameservers=["192.0.2.53"],
    searchDomains=["corp.example"],
    certSANs=["nodes.corp.example"],
    timeServers=["ntp.corp.example"],
    proxy={"https": "http://proxy.corp.example:3128", "noProxy": [".corp.example", "10.0.0.0/8"]},
    sysctls={"vm.max_map_count": "262144"},
    kubelet={"config": {"maxPods": 200}},
    nodeLabels={"gpu": "on"},
    files=[{"path": "/var/etc/motd", "content": "hello\n", "mode": "0640"}],
    staticPods=[POD],
)
PROXY = {"https_proxy": "http://proxy.corp.example:3128", "no_proxy": ".corp.example,10.0.0.0/8"}


async def config_of(*objects, **fields):
    return (await render(pool(**fields), *objects)).config


async def refusal(*objects, **fields):
    with pytest.raises(Fault) as raised:
        await config_of(*objects, **fields)
    return raised.value


def generated(directory, version):
    """A worker config as the bootstrap provider would make it."""
    talosctl(
        *("gen", "config", "demo", "https://demo.corp.example:6443", "--output-types", "worker"),
        *("--talos-version", version, "--kubernetes-version", "1.34.3"),
        *("--output", directory / "worker.yaml"),
    )
    return directory / "worker.yaml"


async def test_talos_1_11_gets_every_setting_in_the_v1alpha1_document():
    config = await config_of(EVERYTHING, talos_version="v1.11.6")
    found = documents(config.text)
    machine = found[""]["machine"]
    assert set(found) == {"", "TrustedRootsConfig/nodesmith"}
    assert found["TrustedRootsConfig/nodesmith"]["certificates"] == ca_pem()
    assert base64.b64decode(machine["registries"]["config"][REGISTRY]["tls"]["ca"]) == (
        ca_pem().encode()
    )
    assert machine["registries"]["mirrors"] == {"docker.io": {"endpoints": [f"https://{REGISTRY}"]}}
    assert machine["network"] == {"nameservers": ["192.0.2.53"], "searchDomains": ["corp.example"]}
    assert machine["time"] == {"servers": ["ntp.corp.example"]}
    assert machine["certSANs"] == ["nodes.corp.example"]
    assert machine["env"] == PROXY
    assert machine["sysctls"] == {"vm.max_map_count": "262144"}
    assert machine["kubelet"] == {
        "image": "ghcr.io/siderolabs/kubelet:v1.34.3",
        "extraConfig": {"maxPods": 200},
    }
    assert machine["nodeLabels"] == {"gpu": "on"}
    assert machine["nodeAnnotations"] == {"nodesmith.dev/revision": config.digest}
    assert machine["files"] == [
        {"path": "/var/etc/motd", "op": "create", "permissions": 0o640, "content": "hello\n"}
    ]
    assert [pod["spec"] for pod in machine["pods"]] == [POD["spec"]]
    assert_valid(config.text)


async def test_talos_1_12_gets_documents_for_the_network_and_registries():
    config = await config_of(EVERYTHING, talos_version="v1.12.6")
    found = documents(config.text)
    assert found["ResolverConfig"]["nameservers"] == [{"address": "192.0.2.53"}]
    assert found["ResolverConfig"]["searchDomains"] == {"domains": ["corp.example"]}
    assert found["TimeSyncConfig"]["ntp"] == {"servers": ["ntp.corp.example"]}
    assert found["RegistryMirrorConfig/docker.io"]["endpoints"] == [{"url": f"https://{REGISTRY}"}]
    assert found[f"RegistryTLSConfig/{REGISTRY}"]["ca"] == ca_pem()
    assert not {"network", "time", "registries"} & set(found[""]["machine"])
    assert_valid(config.text)


async def test_talos_1_13_and_1_14_get_their_own_documents():
    motd = layer("20-motd", files=[{"path": "/etc/motd", "content": "hi\n"}])
    thirteen = documents((await config_of(EVERYTHING, talos_version="v1.13.6")).text)
    assert thirteen["EnvironmentConfig"]["variables"] == PROXY
    assert "SysctlConfig" not in thirteen
    config = await config_of(EVERYTHING, motd, talos_version="v1.14.0")
    found = documents(config.text)
    assert found["SysctlConfig"]["params"] == {"vm.max_map_count": "262144"}
    assert found["KubeletConfig"]["config"] == {"maxPods": 200}
    assert found["KubeletConfig"]["image"].endswith(":v1.34.3")
    assert found["KubeNodeConfig"]["labels"] == {"gpu": "on"}
    assert found["KubeNodeConfig"]["annotations"] == {"nodesmith.dev/revision": config.digest}
    assert found["KubeStaticPodConfig/web.default"]["pod"]["spec"] == POD["spec"]
    assert (found["EtcFileConfig/motd"]["contents"], found["EtcFileConfig/motd"]["mode"]) == (
        "hi\n",
        0o644,
    )
    assert not {"kubelet", "nodeLabels", "sysctls", "pods"} & set(found[""]["machine"])


async def test_config_version_spells_a_newer_talos_for_an_older_provider():
    config = await config_of(EVERYTHING, talos_version="v1.14.0", configVersion="v1.12")
    assert documents(config.text)[""]["machine"]["install"]["image"].endswith(":v1.14.0")
    assert_valid(config.text)


@pytest.mark.parametrize("version", VERSIONS)
async def test_a_corrected_list_replaces_the_stale_one_where_the_base_keeps_it(version):
    stale = worker_config(
        certSANs=["stale.example"],
        network={"nameservers": ["192.0.2.1"], "searchDomains": ["stale.example"]},
        time={"servers": ["stale.example"]},
        env={"HTTPS_PROXY": "http://stale.example"},
        sysctls={"vm.swappiness": "1"},
        nodeLabels={"zone": "a"},
        kubelet={"image": "mirror.example:5000/kubelet:v1.30.0-slim"},
        registries={
            "mirrors": {"docker.io": {"endpoints": ["https://stale.example"]}},
            "config": {REGISTRY: {"tls": {"ca": samples.encoded(ca_pem("Stale"))}}},
        },
        files=[{"path": "/var/etc/motd", "op": "create", "content": "stale.example"}],
    )
    config = await config_of(EVERYTHING, join_secret(stale), talos_version=version)
    machine = documents(config.text)[""]["machine"]
    assert "stale.example" not in config.text
    assert samples.encoded(ca_pem("Stale")) not in config.text
    assert machine["network"]["searchDomains"] == ["corp.example"]
    assert machine["nodeLabels"] == {"zone": "a", "gpu": "on"}
    assert machine["kubelet"]["image"] == "mirror.example:5000/kubelet:v1.34.3-slim"
    if version < "v1.14":
        assert_valid(config.text)


async def test_a_list_in_a_document_of_the_base_is_replaced_there_too():
    resolver = (
        "---\n{apiVersion: v1alpha1, kind: ResolverConfig, nameservers: [{address: 192.0.2.1}], "
        "searchDomains: {domains: [stale.example], disableDefault: true}}"
    )
    config = await config_of(
        layer(searchDomains=["corp.example"], nameservers=[]),
        join_secret(worker_config() + resolver),
    )
    found = documents(config.text)["ResolverConfig"]
    assert found["searchDomains"] == {"domains": ["corp.example"], "disableDefault": True}
    assert "nameservers" not in found
    assert_valid(config.text)


@pytest.mark.parametrize("version", VERSIONS[:2])
async def test_a_generated_base_and_our_patches_for_it_give_the_same_valid_config(
    version, tmp_path
):
    patch = "machine: {certSANs: [more.example], features: {kubePrism: {$patch: delete}}}"
    layers = [EVERYTHING, layer("20-patch", talosPatches=[patch])]
    base = generated(tmp_path, version)
    whole = await config_of(*layers, join_secret(base.read_text()), talos_version=version)
    patches = await config_of(*layers, join={"generate": {}}, talos_version=version)
    assert not patches.whole

    arguments = []
    for index, text in enumerate(patches.texts):
        (tmp_path / f"{index}.yaml").write_text(text)
        arguments += ["--patch", f"@{tmp_path}/{index}.yaml"]
    theirs = talosctl("machineconfig", "patch", base, *arguments)
    assert_valid(theirs)
    base.write_text(whole.text.replace(whole.digest, patches.digest))
    ours = talosctl("machineconfig", "patch", base, "--patch", "machine: {}")
    assert parse_config(ours, "ours") == parse_config(theirs, "theirs")


async def test_the_cozystack_base_is_built_from_the_secrets_and_services():
    config = await config_of(*samples.cozystack_inputs(), EVERYTHING, join={"cozystack": {}})
    found = documents(config.text)[""]
    assert found["cluster"]["controlPlane"]["endpoint"] == "https://demo.default.svc:6443"
    assert found["cluster"]["token"] == samples.BOOTSTRAP_TOKEN
    assert base64.b64decode(found["machine"]["ca"]["crt"]).decode() == ca_pem("Talos")
    assert found["machine"]["network"]["extraHostEntries"] == [
        {"ip": "10.96.7.7", "aliases": ["demo.default.svc", "demo.default.svc.cluster.local"]}
    ]
    assert_valid(config.text)
    bare = documents((await config_of(*samples.cozystack_inputs(), join={"cozystack": {}})).text)
    network = bare[""]["machine"]["network"]
    assert network["nameservers"] == ["10.96.0.10"]
    assert network["searchDomains"][:2] == ["svc.cozy.local", "cozy.local"]


@pytest.mark.parametrize(
    ("patch", "words"),
    [
        ("machine: {network: {nameservers: [dns.example]}}", "must be an IP address"),
        ("machine: {network: {searchDomains: ['a b']}}", "must be a DNS name"),
        ("machine: {certSANs: one.example}", "machine.certSANs is a list"),
        ("machine:\n  udev:\n    rules:\xa0[a]", "no-break space"),
        ("machine: {type: controlplane}", "holds workers"),
        ("machine: {token: {$patch: delete}}", "machine.token is missing"),
        ("machine: {ca: {crt: bm90IGEgY2VydA==}}", "base64 of PEM"),
        ("machine: {sysctls: {'not a name': 1}}", "is not a sysctl"),
        ("machine: {kubelet: {extraArgs: {kubeconfig: /x}}}", "would stop the kubelet"),
        ("machine: {kubelet: {extraConfig: {staticPodPath: /x}}}", "set by Talos"),
        ("machine: {kubelet: {image: 'kubelet:v1.30.0'}}", "kubernetesVersion"),
        ("machine: {nodeLabels: {node-role.kubernetes.io/gpu: ''}}", "machine.roles"),
        ("machine: {nodeLabels: {a: has space}}", "nodeLabels.a is not valid"),
        ("machine: {nodeTaints: {dedicated: gpu}}", "[VALUE:]EFFECT"),
        ("{apiVersion: v1alpha1, kind: TimeSyncConfig, ptp: {devices: [/dev/ptp0]}}", "both ntp"),
        ("machine: {files: [{path: /etc/x, op: create}]}", "move it under /var"),
        ("machine: {files: [{path: /var/x, op: create, permissions: 644}]}", "octal"),
        ("machine: {files: [{path: /var/x, op: write}]}", "op must be"),
        ("machine: {network: {hostname: worker-1}}", "its Machine's name"),
        ("{apiVersion: v1alpha1, kind: HostnameConfig, hostname: a}", "its Machine's name"),
        ("machine: {kubelet: {extraArgs: {hostname-override: a}}}", "its Machine's name"),
        ("machine: {kubelet: {skipNodeRegistration: true}}", "its Machine's name"),
        ("machine: {pods: [{kind: Pod}]}", "needs metadata.name"),
        ("machine: {registries: {mirrors: {a.io: {endpoints: [b.io]}}}}", "https URL"),
        ("machine: {time: {disabled: true}}", "conflicts with TimeSyncConfig"),
        ("machine: {registries: {mirrors: {docker.io: {skipFallback: true}}}}", "would ignore"),
        ("{apiVersion: v1alpha1, kind: TrustedRootsConfig, name: x, certificates: x}", "PEM"),
        ("{apiVersion: v1alpha1, kind: SysctlConfig}", "needs Talos 1.14"),
        ("[{op: add, path: /machine, value: 1}]", "machineconfig/20-bad, talosPatches[0]:1"),
    ],
)
async def test_what_would_break_a_node_is_refused_with_the_field(patch, words):
    fault = await refusal(EVERYTHING, layer("20-bad", talosPatches=[patch]))
    assert fault.reason == Reason.INVALID_CONFIG
    assert words in fault.message
    assert fault.fix


def document(kind, rest=""):
    return f"{{apiVersion: v1alpha1, kind: {kind}Config, {rest}}}"


@pytest.mark.parametrize(
    ("patches", "words"),
    [
        (["cluster: {discovery: {enabled: false}}"], "with DiscoveryServiceConfig default"),
        (["cluster: {network: {dnsDomain: a.example}}"], "with KubeNetworkConfig"),
        (["cluster: {allowSchedulingOnControlPlanes: false}"], "with KubeNodeConfig"),
        (["machine: {features: {kubePrism: {enabled: false}}}"], "with KubePrismConfig"),
        (["machine: {features: {hostDNS: {enabled: true}}}"], "with hostDNS of ResolverConfig"),
        (["machine: {features: {stableHostname: true}}"], "with HostnameConfig"),
        (["machine: {network: {nameservers: [192.0.2.1]}}"], "with ResolverConfig"),
        (["machine: {kubelet: {extraMounts: [{source: /var/a}]}}"], "has no extraMounts"),
        (["machine: {network: {kubespan: {}}}", document("KubeSpan")], "with KubeSpanConfig"),
        (["cluster: {controlPlane: {localAPIServerPort: 6444}}"], "with KubeClusterConfig"),
        ([document("UnattendedInstall")], "machine.install conflicts"),
        ([document("KubeProxy", "enabled: false")], "only on a control plane"),
    ],
)
async def test_a_patch_that_conflicts_with_a_document_of_talos_1_14_is_refused(patches, words):
    fields = {"talos_version": "v1.14.0", "join": {"generate": {}}}
    assert words in (await refusal(layer(talosPatches=patches), **fields)).message


async def test_a_generated_document_that_a_patch_deletes_is_no_conflict():
    patches = [document("Hostname", "$patch: delete"), "machine: {features: {stableHostname: on}}"]
    assert await config_of(layer(talosPatches=patches), join={"generate": {}})


async def test_an_old_field_conflicts_only_with_a_value_that_talos_minds():
    off = "machine: {time: {disabled: false}, network: {disableSearchDomain: no, nameservers: []}}"
    assert_valid((await config_of(EVERYTHING, layer("20-off", talosPatches=[off]))).text)
    empty = layer("20-empty", talosPatches=["machine: {network: {searchDomains: []}}"])
    assert (await refusal(EVERYTHING, empty)).fix == "remove the empty list"
    assert await config_of(EVERYTHING, empty, join={"generate": {}})


@pytest.mark.parametrize(
    ("kind", "old", "taken", "refused"),
    [
        ("CRIBaseRuntimeSpec", "machine: {baseRuntimeSpecOverrides: %s}", "{}", "{a: b}"),
        ("KubeAuditPolicy", "cluster: {apiServer: {auditPolicy: %s}}", "{}", "{a: b}"),
        ("KubeAPIServer", "cluster: {controlPlane: {localAPIServerPort: %s}}", "0", "6444"),
        ("TimeSync", "machine: {time: {bootTimeout: %s}}", "0h0m", "1m"),
        ("TimeSync", "machine: {time: {bootTimeout: %s}}", "0", "1s"),
        ("KubeNode", "cluster: {allowSchedulingOnMasters: %s}", "null", "false"),
        ("KubeNode", "machine: {nodeLabels: %s}", "null", "{}"),
        ("KubeProxy", "cluster: {proxy: %s}", "null", "{}"),
    ],
)
def test_an_empty_value_conflicts_as_it_did_in_the_code_of_talos_1_14(kind, old, taken, refused):
    def found(value):
        config = parse_config(old % value, "base")
        return conflicting_places(Identity(f"{kind}Config"), config, whole=True)

    assert found(refused) and not found(taken)


async def last_patch(*patches):
    fields = {"talos_version": "v1.14.0", "join": {"generate": {}}}
    return documents((await config_of(layer(talosPatches=list(patches)), **fields)).texts[-1])


async def test_the_revisions_patch_brings_back_no_document_that_talos_would_refuse():
    no_node, no_kubelet = (document(kind, "$patch: delete") for kind in ("KubeNode", "Kubelet"))
    assert set(await last_patch(no_node, "machine: {nodeLabels: {a: b}}")) == {"", "KubeletConfig"}
    assert set(await last_patch(no_kubelet, "machine: {kubelet: {}}")) == {"KubeNodeConfig"}
    for patches in (
        [no_node],
        [no_node, "machine: {nodeLabels: {}}"],
        ["machine: {nodeTaints: {}}"],
    ):
        assert set(await last_patch(*patches)) == {"KubeletConfig", "KubeNodeConfig"}


async def test_a_generated_config_for_talos_1_13_has_host_dns_in_its_old_place():
    patch = layer(talosPatches=[document("Resolver", "hostDNS: {enabled: true}")])
    fault = await refusal(patch, talos_version="v1.13.6", join={"generate": {}})
    assert "machine.features.hostDNS conflicts" in fault.message


async def test_a_config_that_allows_scheduling_on_control_planes_gets_no_document_for_its_node():
    base = worker_config().replace("cluster:", "cluster:\n  allowSchedulingOnControlPlanes: true")
    config = await config_of(join_secret(base), talos_version="v1.14.0")
    assert "KubeNodeConfig" not in documents(config.text)
    assert documents(config.text)[""]["machine"]["nodeAnnotations"]


async def test_two_problems_stay_two_and_each_has_its_own_fix():
    patches = ["machine: {type: controlplane}", "machine: {network: {nameservers: [dns.example]}}"]
    fault = await refusal(layer(talosPatches=patches))
    assert fault.seen == (
        "2 problems: (1) machineconfig/10-corp, talosPatches[0]: machine.type is not valid "
        "(2) machineconfig/10-corp, talosPatches[1]: machine.network.nameservers.0 is not valid"
    )
    assert fault.fix == "(1) it must be worker: a pool holds workers (2) it must be an IP address"


@pytest.mark.parametrize("place", range(6))
async def test_a_problem_of_the_merged_config_names_the_patch_that_brought_it(place):
    patches = [f"machine: {{network: {{nameservers: [192.0.2.{n}]}}}}" for n in range(5)]
    patches.insert(place, "machine: {network: {nameservers: [dns.example]}}")
    fault = await refusal(layer(talosPatches=patches))
    assert fault.seen.startswith(f"machineconfig/10-corp, talosPatches[{place}]: machine.network")


async def test_no_patch_is_blamed_for_a_problem_of_the_join_config():
    base = worker_config().replace("type: worker", "type: init")
    fault = await refusal(join_secret(base), layer(talosPatches=["machine: {sysfs: {a.b: '1'}}"]))
    assert fault.seen == "machine.type is not valid"


@pytest.mark.parametrize(
    ("talos", "kubernetes", "words"),
    [
        ("v1.11.6", "v1.35.0", "runs Kubernetes 1.29 to 1.34"),
        ("v1.14.0", "v1.31.9", "runs Kubernetes 1.32 to 1.37"),
        ("v1.10.3", "v1.33.0", "Talos 1.11 to 1.14"),
    ],
)
async def test_unsupported_versions_are_refused(talos, kubernetes, words):
    assert words in (await refusal(talos_version=talos, kubernetesVersion=kubernetes)).message


async def test_an_oversized_config_is_refused():
    big = layer(files=[{"path": "/var/big", "content": "x" * 500_000}])
    assert "over the limit" in (await refusal(big)).message


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: f"#!talos\n---\n{text}---\n".encode(),
    ],
)
async def test_a_join_config_gives_one_hash_however_it_was_saved(saved):
    clean = await config_of()
    assert (await config_of(join_secret(saved(worker_config())))).text == clean.text


PLANTED = """
machine:
  env: {https_proxy: "http://user:planted-1@proxy.example", API_TOKEN: planted-2}
  install: {extraKernelArgs: ["siderolink.api=https://omni.example?jointoken=planted-3"]}
  kubelet: {extraMounts: [{destination: /var/a, type: cifs, options: [rw, password=planted-12]}]}
  files: [{path: /var/creds, op: create, content: planted-4}]
  pods:
    - metadata: {name: p}
      spec: {containers: [{env: [{name: DB_PASS, value: planted-5}], args: [--token=planted-6]}]}
  registries: {config: {r.example: {auth: {username: me, password: planted-7}}}}
---
{apiVersion: v1alpha1, kind: RegistryAuthConfig, name: s.example, identityToken: planted-8}
---
{apiVersion: v1alpha1, kind: ExtensionServiceConfig, name: ts, environment: [TS_AUTHKEY=planted-9]}
---
{apiVersion: v1alpha1, kind: WireguardConfig, name: wg0, privateKey: planted-10}
"""


@pytest.mark.parametrize("join", [None, {"generate": {}}])
async def test_masking_hides_secrets_from_every_source_and_keeps_the_rest(join):
    files = [
        {"path": "/var/key", "secret": {"name": "key", "key": "key"}},
        {"path": "/var/motd", "content": "welcome"},
    ]
    rendered = await render(
        pool(**({"join": join} if join else {})),
        samples.secret("key", {"key": "planted-11"}),
        layer(files=files, searchDomains=["corp.example"], talosPatches=[PLANTED]),
    )
    masked = rendered.masked()
    assert rendered.config.text.count("planted") == 12
    for shown in (masked.config.text, str(masked.objects), str(rendered.revision.rendered)):
        assert not [word for word in ("planted", *samples.SECRETS) if word in shown]
        assert "welcome" in shown
        assert "corp.example" in shown
    assert masked.config_template["metadata"] == rendered.config_template["metadata"]


async def test_talosctl_finds_what_needs_the_schema_and_its_words_hold_no_secret():
    judge = Talosctl(str(parts.program("talosctl")))
    assert await judge.validate(await config_of(EVERYTHING))
    assert not await judge.validate(await config_of(talos_version="v1.13.6"))
    assert not await judge.validate(await config_of(join={"generate": {}}))
    for patch, words in [
        ("{apiVersion: v1alpha1, kind: RegistryAuthConfig, name: r, pasword: planted}", "pasword"),
        ("machine: {install: {wipe: planted-and-long}}", "into bool"),
    ]:
        with pytest.raises(Fault, match=words) as raised:
            await judge.validate(await config_of(layer(talosPatches=[patch])))
        assert "plant" not in raised.value.message


async def test_without_talosctl_only_our_own_checks_run(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert not await Talosctl().validate(await config_of())


async def test_a_number_in_a_mounts_id_mappings_stays_a_number_however_it_is_spelt():
    mapping = "[{containerID: 0x0, hostID: 0x10000, size: 65_536}]"
    mount = f"{{source: /var/a, destination: /a, uidMappings: {mapping}, gidMappings: {mapping}}}"
    patch = f"machine: {{kubelet: {{extraMounts: [{mount}]}}}}"
    text = (await config_of(layer(talosPatches=[patch]))).text
    [found] = documents(text)[""]["machine"]["kubelet"]["extraMounts"]
    assert found["gidMappings"] == [{"containerID": 0, "hostID": 65536, "size": 65536}]
    assert_valid(text)
