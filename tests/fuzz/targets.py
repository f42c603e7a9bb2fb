"""Every parser of ours, with its check and the inputs that fuzzing starts from.

A check returns whether its input was accepted. It raises on any error but the documented one, and
on a broken property.
"""

import base64
import io
import ipaddress
import json
import tarfile
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, pkcs7

from nodesmith.formats.yaml import dump, dump_all, load_all
from tests.fuzz import hosts, mutators, projects, servers, talos_patches, values
from tests.fuzz.mutators import reshaped
from tests.images.importer.test_compression import CONTENT, LAYOUTS, run_xz
from tests.lab import disks
from tests.lab.pki import make_ca
from tests.manifests import test_cozystack as cozy
from tests.manifests.imported import PROJECTS

DIGEST = "sha256:" + "ab" * 32
SPECS = {
    "MachineConfig": "pools: &p [a]\n  searchDomains: *p\n  sysctls: {<<: {a.b: 1}}\n"
    "  mirrors: {a..1: [https://b]}\n  kubelet: {config: {syncFrequency: 1m}}\n"
    "  kernelModules: [{name: a, parameters: [b=c]}]\n  trust: {distrust: [a/b]}\n"
    "  units: [{name: a, dropins: [{name: a.conf, content: '[A]'}]}]\n"
    "  files:\n  - path: /a\n    mode: 0644\n    content: |\n     x",
    "NodePool": "{hosts: {selector: {matchLabels: {a: on}}}, rollout: {maxUnavailable: 5%}}",
    "ImageCatalog": "{storage: 1e9, images: [{name: a, url: 'http://a'}, {name: b, registry: a}]}",
    "TrustBundle": "{sources: [{secret: {name: !!str 1}}]}",
    "Host": "{root: ~/a}\nstatus: {}",
    "RolloutPolicy": "{stages: [{name: a, pools: [a], soak: 1h}]}",
}
POLICY = """stages:
- {name: a, pools: [a], windows: [{days: [Sun], start: "2:30", duration: 1h, timeZone: CET}]}
- {name: b, poolSelector: {}, soak: 1h, windows: [{start: "23:59", duration: 2h30m}]}"""
SCHEMATIC = """overlay: {image: a, name: b, options: {c: [{d: "e\\nf"}, 1, "1:20"]}}
customization: {extraKernelArgs: [a=b], meta: [{key: 1, value: "a: b"}], bootloader: grub}"""
POD = {
    "metadata": {
        "name": "a",
        "namespace": "b",
        "annotations": {"kubernetes.io/config.source": "file"},
    },
    "spec": {"containers": [{"image": "a", "args": ["b"]}]},
    "status": {
        "conditions": [{"type": "Ready", "status": "False"}],
        "containerStatuses": [
            {
                "name": "a",
                "state": {"waiting": {"reason": "a", "message": "b"}},
                "lastState": {"terminated": {"exitCode": 1, "message": "error: a"}},
            }
        ],
    },
}


class Target(NamedTuple):
    check: Callable
    seeds: Callable
    mutate: Callable = mutators.unchanged
    longest: int = 4096


def texts(*seeds):
    return lambda: [(s if isinstance(s, str) else json.dumps(s)).encode() for s in seeds]


def files(pattern):
    return lambda: [path.read_bytes() for path in sorted(PROJECTS.glob(pattern))]


def as_json(data, mutated, dice):
    changed = reshaped(data, mutated, dice)
    return mutated if changed is mutated else json.dumps([*load_all(changed, ""), 0][0]).encode()


def manifests():
    head = "apiVersion: {}\nkind: {}\nmetadata: {{name: a, uid: b}}\n".format
    ours = (f"{head('nodesmith.dev/v1alpha1', kind)}spec:\n  {s}" for kind, s in SPECS.items())
    secret = head("v1", "Secret") + "data: {a: eA==}\nstringData: {b: !!binary eA==}"
    return texts(*ours, secret)()


def talconfigs():
    """The sample project's nodes one by one, as a small input runs faster."""
    (whole,) = load_all(files("talhelper/talconfig.yaml")()[0], "talconfig.yaml")
    whole |= {"patches": [], "inlineManifests": [], "controlPlane": {}}
    return [
        dump(whole | {"nodes": [node], "talosVersion": f"v1.{minor}.1"}).encode()
        for node in whole["nodes"]
        for minor in (11, 12)
    ]


def releases():
    volume = cozy.volume("vm-disk-a", {"http": {"url": cozy.WORKER_URL}})
    golden = cozy.volume(cozy.WORKER_VOLUME, {"http": {"url": cozy.WORKER_URL}})
    template = {
        "kind": "KubevirtMachineTemplate",
        "metadata": {"name": "t", "namespace": "tenant-a"},
        "spec": {"template": {"spec": {"virtualMachineTemplate": cozy.MACHINE}}},
    }
    return texts(
        dump_all([volume, golden]),
        dump_all([cozy.deployment(), template]),
        "{cluster: a, version: v1.34, resources: {cpu: 2, memory: 4Gi}, gpus: [{name: a/b}]}",
        "{source: {image: {name: a}}, storage: 5Gi, optical: false}",
        "images: [{name: a, url: 'https://a/b', storage: 5Gi}]",
    )()


def bundles():
    ca = make_ca()
    return [
        ca.der,
        ca.leaf().der,
        f"# note\n{ca.pem}{ca.pem}".encode(),
        ca.pem.replace("CERTIFICATE", "TRUSTED CERTIFICATE").encode("utf-16"),
        base64.b64encode(ca.pem.encode()),
        pkcs7.serialize_certificates([ca.certificate], Encoding.DER),
    ]


def chains():
    names = [x509.DNSName("example"), x509.IPAddress(ipaddress.ip_network("192.0.2.0/24"))]
    names += [x509.RFC822Name("a@b.example"), x509.UniformResourceIdentifier(".example")]
    policy = x509.PolicyInformation(x509.ObjectIdentifier("2.5.29.32.0"), None)
    policies = x509.CertificatePolicies([policy])
    limits = [x509.NameConstraints(names, None), x509.PolicyConstraints(0, 1)]
    root = make_ca()
    middle = root.intermediate(extensions=[*limits, policies])
    leaf = middle.leaf("*.example", "192.0.2.1", extensions=[policies])
    return [servers.NEXT.join([leaf.der, middle.der, root.der])]


def talosconfigs():
    client = (ca := make_ca()).leaf()
    parts = {"ca": ca.pem, "crt": client.pem, "key": client.key_pem}
    entry = {name: base64.b64encode(pem.encode()).decode() for name, pem in parts.items()}
    return texts({"context": "a", "contexts": {"a": entry | {"endpoints": ["a"]}}})()


def disk_images():
    with projects.directory_of({"disk.raw": b"\1\2" * 1024 + bytes(2048)}) as directory:
        for flags in ((), ("-c",)):
            disks.qcow2(directory / "disk.raw", "-ocluster_size=512", *flags)
            yield from (path.read_bytes() for path in directory.iterdir())


def layers():
    sparse = {"GNU.sparse.map": "0,1", "GNU.sparse.size": "9"}
    for form, name, headers in (
        (tarfile.GNU_FORMAT, "a" * 120, {}),
        (tarfile.PAX_FORMAT, "é", {"size": "1"}),
        (tarfile.PAX_FORMAT, "a", sparse),
        (tarfile.PAX_FORMAT, "a", {"GNU.sparse.major": "1", "GNU.sparse.minor": "0"}),
    ):
        with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=form) as archive:
            for member in map(tarfile.TarInfo, (name, "disk/a.raw")):
                member.size, member.pax_headers = 1, headers
                archive.addfile(member, io.BytesIO(b"1"))
        yield file.getvalue()[:5120]


def image_manifests():
    entry = {"digest": DIGEST, "mediaType": "a.tar", "platform": {"architecture": "amd64"}}
    file = entry | {"annotations": {"org.opencontainers.image.title": "a.raw"}}
    parts = ({"manifests": [entry]}, {"config": entry, "layers": [entry, file]})
    return texts(*({"schemaVersion": 2} | part for part in parts))()


TARGETS = {
    "quantity": Target(values.quantity, lambda: [bytes([1, 18, 21])], longest=24),
    "checksum-list": Target(
        values.checksum_list,
        texts(f"{'a' * 64} *disk.raw\n# MD5 HASH\n{'b' * 32} a", f"SHA1 (disk.raw) = {'c' * 40}"),
    ),
    "image-address": Target(
        values.image_address, texts(f"oci://[::1]:5000/a/b:c@{DIGEST}", "a"), longest=600
    ),
    "proxy": Target(
        values.proxy, texts(f"http://a:{values.SECRET}@b:1\n.c,10.0.0.0/8,[::1]:443"), longest=200
    ),
    "masking": Target(values.masking, texts("a=http://b|c'\"%41\n|d\\"), longest=200),
    "policy": Target(values.policy, texts(POLICY), reshaped),
    "schematic": Target(values.schematic, texts(SCHEMATIC), reshaped),
    "manifests": Target(projects.manifests, manifests, reshaped),
    "pin": Target(
        projects.pin,
        texts(
            "images:\n- &a {name: a, url: b} # c\n- name: |\n    d\n\n  checksum:\n- <<: *a",
            "images:\n- name: >-\n    a\n  url: 'b'\n- {name: c, checksum: }",
            {"images": [{"name": "a", "checksum": "b"}]},
        ),
        longest=300,
    ),
    "placeholders": Target(projects.placeholders, texts("a: ${A}$${B}\n---\n${C:=d}${#E}")),
    "talos-patches": Target(
        talos_patches.patches, lambda: [bytes([0, 1, 0, 3, 10, 2, 0, 0, 0, 0, 0])], longest=256
    ),
    "talconfig": Target(partial(projects.talhelper, "talconfig.yaml"), talconfigs, reshaped),
    "talhelper-patch": Target(
        partial(projects.talhelper, "patch.yaml"),
        texts(
            projects.PATCH.decode(),
            "- {op: add, path: /machine/certSANs/-, value: a}\n- {op: remove, path: /cluster/a/0}",
            "machine:\n  {{ if .A }}\n  env: {A: '{{ .B }}'}\n  {{ end }}\n",
            "machine:\n  token: ENC[AES256_GCM,a]\nsops:\n  mac: a\n",
        ),
        reshaped,
    ),
    "talenv": Target(
        partial(projects.talhelper, "talenv.yaml"), texts('export A="planted\\"" # a\nB=\'4\'\n')
    ),
    "talm": Target(projects.talm, files("talm/nodes/*"), reshaped),
    "cozystack": Target(projects.cozystack, releases, reshaped),
    "host-file": Target(hosts.host_file, texts(*hosts.SEEDS), reshaped),
    "shared-file": Target(
        hosts.shared_file,
        texts("\0a.c = 1 # d\n[e]\nf = [1]", "\2a: [b]", '\3{"b": 1}', "\4a c\n;d", "\6a\n!b"),
        longest=1024,
    ),
    "bundle": Target(servers.bundle, bundles, mutators.same_length),
    "chain": Target(servers.chain, chains, mutators.same_length),
    "talosconfig": Target(servers.talosconfig, talosconfigs, reshaped),
    "disk-header": Target(servers.disk_header, disk_images, longest=8192),
    "xz": Target(
        servers.xz,
        lambda: [run_xz(CONTENT, "-0", *flags).stdout for flags in LAYOUTS.values()],
        mutators.with_xz_checks,
    ),
    "layer": Target(servers.layer, layers, mutators.with_tar_checks, 8192),
    "image-manifest": Target(servers.image_manifest, image_manifests, as_json),
    "http-reply": Target(
        servers.http_reply,
        texts(
            "HTTP/1.1 103 A\n\nHTTP/1.1 429 B\nRetry-After: Fri, 31 Dec 1999 23:59:59 GMT\n\n",
            'HTTP/1.1 503 A\nRetry-After: 9\nWWW-Authenticate: Bearer realm="a"\n\n{"token": "a"}',
        ),
    ),
    "pod-list": Target(servers.pod_list, texts({"items": [POD]}), as_json),
}
