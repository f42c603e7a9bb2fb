"""Records what this version stores, once for each release: python -m tests.compatibility.record

`tests/compatibility/releases/VERSION/` holds what each release stored for two sets of manifests. In
the first, everything is Ready. The second, in `rollout/`, stops with two pools in mid-rollout and
several objects Stalled.

- `state.sql`: the database of a state directory
- `files.json`: its goldens, disks and records, and a host's files and ledger
- `cluster.jsonl`: a cluster's objects, made by the real controllers beside the stand-ins for CDI
  and Cluster API
- `rollout/cluster.jsonl`: a cluster where a host pool has halted, a Talos pool waits for machines,
  and a Disk and a TrustBundle are Stalled
- `rollout/node-a/`, `rollout/node-b/`: each joined agent's database (its copy of the Host and
  revisions, the Nodename and a static pod), and its host's files and ledger. The ledger of `node-a`
  holds a failed attempt. systemd and the kubelet are stand-ins.
- `examples/`: every other field, from `examples.yaml`, and the record of a Talos machine. No
  controller runs over these. They must be read whole, and their specs must keep their hashes.

The tests run today's controllers over every recording. Each object must keep its state and reason,
and only messages, `status.cause` and a Host's `status.trusted`, `sideEffects` and `configPathBy`
may change. No agent may write a file, restart a unit or retry a failed change early. Revisions and
templates that are made afresh must get the recorded names. If a test fails, mend the code: a
released recording is never edited.

Stored data carries a format number: the database in `PRAGMA user_version`, a golden or disk in its
record, and a host in its ledger. A release that finds a higher number leaves the data as it is.

For a new release, point `previous.py` at the last one and set the version. Then record it, commit
the directory, and run `scripts/lab tests/compatibility`. The tests fail until the current version
has a recording, and until each stored field is in one. The recorder makes only the sets that a
version lacks.
"""

import asyncio
import contextlib
import functools
import json
import os
import random
import sys
import tempfile
from pathlib import Path

import yaml

from nodesmith import __version__
from nodesmith.agent import controllers as agent
from nodesmith.agent.link.link import ClusterLink
from nodesmith.agent.link.replica import Replica
from nodesmith.api.kinds import API_VERSION, HOST, READY_KINDS, Key
from nodesmith.pools.taloshosts.record import MachineProgress, MachineRecord, record_key
from nodesmith.processes.controllers import local_controllers
from nodesmith.runtime.runtime import in_background
from nodesmith.store.sqlite.store import SqliteStore
from tests.agent.hosts import file, lay_out
from tests.compatibility.fields import spec_hashes
from tests.compatibility.joined import KUBELET_CONFIG, NODES, joined, simulated_host
from tests.compatibility.stored import HERE, RELEASES, STATE, Operator, dump_database, dump_files
from tests.harness import resource, running
from tests.lab.cdi import Cdi
from tests.lab.clusterapi import ClusterApi
from tests.lab.pki import make_ca
from tests.pools.clusterapi import samples
from tests.pools.taloshosts.test_stored import CONFIG, PROGRESS
from tests.simulation.clock import in_virtual_time
from tests.simulation.server import LabApi, Server
from tests.simulation.world import NAMESPACE

_WORKER = {"role": "worker"}
_REGISTRY = "registry.corp.example:5000"
_JUNK = {"secret": {"name": "junk", "key": "ca.crt"}}
_TALOS = {"version": "v1.12.6"}


@functools.cache
def _lasting_ca(name):
    """The tests read a recording by the real clock, for years."""
    return make_ca(name, days=(-1, 36500)).pem


def _declared(namespace, authority, **soak):
    """Much of what a layer can hold, for a host pool and for Talos pools of both sorts."""
    shared = {
        "trust": {"system": ["corp"], "registries": {_REGISTRY: "corp"}},
        "mirrors": {"docker.io": [f"https://{_REGISTRY}"]},
        "nameservers": ["192.0.2.53"],
        "searchDomains": ["corp.example"],
        "timeServers": ["ntp.corp.example"],
        "proxy": {"https": "http://proxy.corp.example:3128", "noProxy": [".corp.example"]},
        "sysctls": {"vm.max_map_count": "262144"},
        "kubelet": {"config": {"maxPods": 200}},
        "nodeLabels": {"tier": "general"},
        "files": [{"path": "/var/etc/token", "secret": {"name": "token", "key": "value"}}],
    }
    for_hosts = {
        "pools": ["workers"],
        "trust": {"distrust": ["retired"]},
        "files": [
            {"path": "/etc/motd", "content": "hello\n", "mode": "0644", "owner": "root"},
            {"path": "/etc/old.conf", "absent": True},
        ],
        "units": [
            {"name": "backup.timer", "content": "[Timer]\nOnCalendar=daily\n"},
            {"name": "containerd", "dropins": [{"name": "10-a.conf", "content": "[Service]\n"}]},
            {"name": "snapd", "mask": True},
        ],
    }
    retired = {"sources": [{"inline": _lasting_ca("Retired")}], "sharedWith": ["tenant-*"]}
    factory = {"imageFactoryURL": samples.FACTORY, "trustBundle": "corp", **_TALOS}
    windows = [{"days": ["Sun"], "start": "02:00", "duration": "4h", "timeZone": "Europe/Berlin"}]
    hosts = {"hosts": {"selector": {"matchLabels": _WORKER}, "joinTaint": True}}
    hosts["rollout"] = {"canary": 1, "onFailure": "RollBack", "historyLimit": 2}
    for_one = {"pools": ["workers"], "hosts": ["node"], "sysctls": {"vm.swappiness": "1"}}
    patches = ["machine: {env: {A: b}}", {"secret": {"name": "patch", "key": "env.yaml"}}]
    stages = [
        {"name": "hosts", "pools": ["workers"], "windows": windows, **soak},
        {"name": "rest", "poolSelector": {}, "maxConcurrent": 1},
    ]
    return [
        resource("RolloutPolicy", "fleet", {"stages": stages}, namespace=namespace),
        samples.secret("token", {"value": "not a real token"}, namespace),
        samples.secret("patch", {"env.yaml": "machine: {env: {TOKEN: not-real}}"}, namespace),
        samples.layer("40-talos", namespace, pools=["md0"], talosPatches=patches),
        samples.join_secret(None, namespace),
        samples.bundle(authority, namespace),
        resource("TrustBundle", "retired", retired, namespace=namespace),
        samples.layer("10-corp", namespace, **shared),
        samples.layer("20-hosts", namespace, **for_hosts),
        samples.layer("30-node", namespace, **for_one),
        resource("Disk", "db", {"image": "base.os", "storage": "2Mi"}, namespace=namespace),
        resource("Disk", "blank", {"storage": "1Mi", "volumeMode": "Block"}, namespace=namespace),
        resource("NodePool", "workers", hosts, namespace=namespace),
        samples.pool("md0", namespace, replicas=1, osImage={"factory": factory}),
    ]


async def _fill_state(authority):
    Path("os.raw").write_bytes(b"\1a disk".ljust(4096, b"\0"))
    Path("node/etc").mkdir(parents=True)
    Path("node/etc/motd").write_text("the original\n")
    retired = _lasting_ca("Retired")
    installed = {  # the ledger keeps each of these in a different way
        "/etc/ca-certificates.conf": "retired.crt\n",
        "/usr/share/ca-certificates/retired.crt": retired,
        "/usr/local/share/ca-certificates/two.crt": retired + _lasting_ca("Kept"),
        "/etc/docker/certs.d/old.corp.example/ca.crt": retired,
    }
    lay_out(Path("node"), installed)
    objects = [
        *_declared("default", authority),
        resource("ImageCatalog", "base", {"images": [{"name": "os", "file": f"{HERE}/os.raw"}]}),
        resource("Host", "node", {"root": f"{HERE}/node"}, labels=_WORKER),
    ]
    with SqliteStore(STATE) as store:
        (STATE / "locations").write_text("/srv/site\n")  # a real one would name this machine
        await store.apply_all(objects, manager="nodesmith")
        controllers = [each for load in local_controllers(STATE).values() for each in load()]
        async with running(store, controllers) as world:
            for obj in 2 * [one for one in objects if Key.of(one).kind in READY_KINDS]:
                await world.ready(obj)
                await world.idle()


def _add_node(api, name):
    api.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": _WORKER}})
    api.patch_status("Node", name, "", {"conditions": [{"type": "Ready", "status": "True"}]})


async def _half_a_minute(*stand_ins):
    for _ in range(60):
        for step in stand_ins:
            step()
        await asyncio.sleep(0.5)


async def _fill_cluster(authority, directory):
    world = Operator(random.Random(0), directory)
    api, local = LabApi(world.server), Server(directory / "absent", cluster=False)
    cdi, capi = Cdi(api), ClusterApi(api, NAMESPACE)
    catalog = {
        "imageFactoryURL": samples.FACTORY,
        "trustBundle": "corp",
        "storage": "1Mi",
        "sharedWith": ["tenant-a"],
        "deletionPolicy": "Delete",
        "images": [{"name": "os", "talos": _TALOS}],
    }
    capi.create_cluster("demo")
    world.apply(
        *_declared(NAMESPACE, authority, soak="1h"),  # only here does the clock stand still
        resource("ImageCatalog", "base", catalog, namespace=NAMESPACE),
        samples.pool("md1", NAMESPACE, replicas=1, osImage={"builtin": {"image": "base.os"}}),
    )
    _add_node(api, "node")
    replica = Replica(local, "node", str(directory / "joined"))
    link = ClusterLink(world.server, Key(HOST, NAMESPACE, "node"), replica)
    link.start_reporting()
    on_node = world.runtime(local, agent.local_controllers(directory))
    async with world.running(), in_background(link.run()), in_background(on_node.run()):
        await _half_a_minute(cdi._step, capi.step)
    return world.objects()


def _rollout_layers(app, swappiness):
    pod = {"metadata": {"name": "web"}, "spec": {"containers": [{"name": "web", "image": "web"}]}}
    files = [file("/etc/app.conf", app, onChange={"restart": ["app"]})]
    return [
        samples.layer("10-hosts", NAMESPACE, pools=["workers"], files=files, staticPods=[pod]),
        samples.layer("10-talos", NAMESPACE, pools=["md0"], sysctls={"vm.swappiness": swappiness}),
    ]


async def _fill_rollout(authority, directory):
    """Stops where one host has rolled a revision back, and a Talos pool waits for its machines."""
    world = Operator(random.Random(0), directory)
    api = LabApi(world.server)
    cdi, capi = Cdi(api), ClusterApi(api, NAMESPACE)
    capi.create_cluster("demo")
    hosts = {node: simulated_host(directory / node) for node in NODES}
    for node, host in hosts.items():
        _add_node(api, node)
        theirs = {
            "/etc/app.conf": "the original",
            "/etc/kubernetes/pki/ca.crt": authority,
            KUBELET_CONFIG: "kind: KubeletConfiguration\nhealthzPort: 0\n",
        }
        lay_out(host.root, theirs)
    factory = {"imageFactoryURL": samples.FACTORY, **_TALOS}
    workers = {"hosts": {"selector": {"matchLabels": _WORKER}}}
    world.apply(
        *_rollout_layers("good", "10"),
        samples.join_secret(None, NAMESPACE),
        samples.pool("md0", NAMESPACE, replicas=2, osImage={"factory": factory}),
        resource("NodePool", "workers", workers, namespace=NAMESPACE),
        resource("Disk", "orphan", {"image": "absent.os", "storage": "1Mi"}, namespace=NAMESPACE),
        resource("TrustBundle", "junk", {"sources": [_JUNK]}, namespace=NAMESPACE),
        samples.secret("junk", {"ca.crt": "no certificate"}, NAMESPACE),
    )
    async with joined(world, hosts):
        await _half_a_minute(cdi._step, capi.step)
        world.apply(*_rollout_layers("bad", "20"))
        await _half_a_minute(cdi._step)
    return world.objects()


def _save_directory(directory, destination):
    destination.mkdir(parents=True, exist_ok=True)
    (destination / "state.sql").write_text(dump_database(directory))
    (destination / "files.json").write_text(json.dumps(dump_files(directory), indent=1) + "\n")


def _save_cluster(fill, authority, directory, destination):
    objects = in_virtual_time(fill(authority, directory))
    _save_objects(objects, destination)


def _save_objects(objects, destination):
    destination.mkdir(parents=True, exist_ok=True)
    (destination / "cluster.jsonl").write_text("".join(json.dumps(obj) + "\n" for obj in objects))


def record_ready(authority, directory, destination):
    asyncio.run(_fill_state(authority))
    _save_directory(directory, destination)
    _save_cluster(_fill_cluster, authority, directory, destination)


def record_rollout(authority, directory, destination):
    _save_cluster(_fill_rollout, authority, directory, destination)
    for node in NODES:
        _save_directory(directory / node, destination / node)


def record_examples(_authority, _directory, destination):
    examples = yaml.safe_load(Path(__file__).with_name("examples.yaml").read_text())
    objects = [{"apiVersion": API_VERSION, **obj} for obj in examples["objects"]]
    machine = MachineRecord(CONFIG, CONFIG, MachineProgress.model_validate(PROGRESS))
    owner = {"apiVersion": API_VERSION, "kind": "Host", "name": "metal-1", "uid": "1"}
    objects.append(machine.secret(record_key("default", "metal-1"), owner))
    files = {name: {"text": json.dumps(fields)} for name, fields in examples["files"].items()}
    for name, content in (("files", files), ("hashes", spec_hashes(objects))):
        destination.mkdir(parents=True, exist_ok=True)
        (destination / f"{name}.json").write_text(json.dumps(content, indent=1) + "\n")
    _save_objects(objects, destination)


def record(release):
    """Makes each recording that the release lacks. Returns whether there was one."""
    os.environ["PATH"] = ""  # status says whether talosctl was there
    authority = _lasting_ca("Corp Root")
    recorders = {
        release: record_ready,
        release / "rollout": record_rollout,
        release / "examples": record_examples,
    }
    missing = [path for path in recorders if not (path / "cluster.jsonl").exists()]
    for destination in missing:
        with tempfile.TemporaryDirectory() as name, contextlib.chdir(name):
            recorders[destination](authority, Path(name), destination)
    return bool(missing)


if __name__ == "__main__" and not record(RELEASES / __version__):
    sys.exit(f"{__version__} is recorded already, and what a release stored is never edited")
