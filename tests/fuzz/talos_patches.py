"""Fuzz check of Talos patches: a clear refusal, or a config that reads back the same."""

import json
from itertools import islice

from nodesmith.api.reasons import Fault
from nodesmith.api.revision import NodeConfig
from nodesmith.config.errors import ConfigError
from nodesmith.config.talos.documents import bodies, dump_documents, parse_config
from nodesmith.config.talos.merge import apply_patches, parse_patch
from nodesmith.config.talos.render import TalosMachines, render_config
from tests.pools.clusterapi import samples

BASE = parse_config(samples.worker_config(network={"interfaces": [{"interface": "a"}]}), "base")
SETTINGS = {
    "nameservers": ["192.0.2.1"],
    "mirrors": {"a": ["https://a"]},
    "proxy": {"http": "http://a"},
    "files": [{"path": "/var/a", "content": "a"}],
    "kubelet": {"config": {"a": 1}},
}
# Random bytes are seldom YAML, so most inputs are grown from the words that the merge looks for.
SECTIONS = """network network.interfaces kubelet kubelet.extraConfig kubelet.extraArgs files pods
    registries.mirrors registries.config nodeLabels nodeAnnotations certSANs install time ca env"""
KINDS = "Resolver TrustedRoots RegistryMirror RegistryTLS Kubelet KubeNode KubeStaticPod Link"
KEYS = """a $patch name path op permissions interface vlans vlanId mtu deviceSelector endpoints tls
    ca crt image metadata pod config labels annotations nameservers searchDomains servers value"""
SCALARS = """a delete create 0 1 0644 0o644 1e3 1.10 1e400 on true null '' [] {} 0s /var/a !!float
    {$patch:\tdelete} !!binary\tYQ== 99999999999999999999"""


def pick(data, choices):
    return choices[next(data, 0) % len(choices)]


def grown(data, depth=0):
    form, size = pick(data, range(3 if depth < 4 else 1)), pick(data, range(1, 4))
    if form == 0:
        return pick(data, SCALARS.replace("\n   ", "").split(" "))
    if form == 1:
        return f"[{', '.join(grown(data, depth + 1) for _ in range(size))}]"
    entries = {pick(data, KEYS.split()): grown(data, depth + 1) for _ in range(size)}
    return f"{{{', '.join(f'{key}: {value}' for key, value in entries.items())}}}"


def document(data):
    form = pick(data, range(8))
    if form == 0:
        return bytes(islice(data, 80)).decode(errors="replace")
    if form < 3:
        kind, key = pick(data, KINDS.split()), pick(data, KEYS.split())
        return f"{{apiVersion: v1alpha1, kind: {kind}Config, {key}: {grown(data)}}}"
    path = ["machine", *pick(data, SECTIONS.split()).split(".")]
    return "".join(f"{{{key}: " for key in path) + grown(data) + "}" * len(path)


def patches(raw):
    data = iter(raw)
    minor, use = pick(data, range(11, 15)), pick(data, range(3))
    texts = [document(data) for _ in range(pick(data, range(1, 4)))]
    try:
        # The first patch may go into the base, so that odd bases meet the layers' settings too.
        base = apply_patches(BASE, [parse_patch(texts.pop(), "p")], minor) if use == 2 else BASE
        settings = NodeConfig.model_validate(SETTINGS | {"talosPatches": texts})
        config = render_config(
            base if use else None, settings, TalosMachines(f"v1.{minor}.0", "v1.34.3")
        )
    except (ConfigError, Fault):
        return False
    assert samples.MACHINE_TOKEN not in json.dumps(config.masked().documents)
    if config.whole:
        assert dump_documents(bodies(parse_config(config.text, "again"))) == config.text, texts
    return True
