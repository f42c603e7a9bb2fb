"""Ten times an input costs at most ten times as much. Work is counted, and never timed."""

import json

import pytest

from nodesmith.api.rolloutpolicy import Stage
from nodesmith.config.linux import syntax
from nodesmith.config.linux.facts import HostFacts, MemoryTree
from nodesmith.config.linux.render import render
from nodesmith.formats.yaml import dump
from tests.agent.hosts import config
from tests.config.talos.test_cost import bytes_allocated, lines_run
from tests.fuzz import projects, servers, targets, values

BLOCK = "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n".format


def each(template, names):
    return "".join(template.replace("#", name) for name in names).encode()


def talconfig(*nodes):
    cluster = {"clusterName": "a", "endpoint": "https://a", "talosVersion": "v1.12.1"}
    return projects.talhelper("talconfig.yaml", json.dumps(cluster | {"nodes": nodes}).encode())


def on_host(files=(), **fields):
    return render(config(**fields), HostFacts(MemoryTree(dict(files)))).files


def stage_takes(names):
    stage = Stage(name="a", pools=names)
    return all(stage.selects("a", name, {}) for name in names)


def without_blocks(names):
    syntax._edit.cache_clear()
    return syntax.edit(syntax.Syntax.PEM, "".join(map(BLOCK, names)).encode(), {}) == b""


# Each takes some names, and says whether the input that it made of them was accepted.
SHAPES = {
    "checksums": lambda ns: values.checksum_list(each(f"{'a' * 64}  #\n", [*ns, "disk.raw"])),
    "pinned images": lambda ns: projects.pin(b"images:\n" + each("- name: #\n", ns)),
    "placeholders": lambda ns: projects.placeholders(each("---\n#: ${A} ${#}\n", ns)),
    "a schematic": lambda ns: values.schematic(
        dump({"customization": {"extraKernelArgs": ns}}).encode()
    ),
    "a stage's pools": stage_takes,
    "an artifact's files": lambda ns: servers.image_manifest(
        json.dumps(
            {
                "schemaVersion": 2,
                "layers": [{"digest": targets.DIGEST, "annotations": dict.fromkeys(ns, "a")}],
            }
        ).encode()
    ),
    "pods": lambda ns: servers.pod_list(json.dumps({"items": [targets.POD for _ in ns]}).encode()),
    "machines": lambda ns: talconfig(*({"hostname": name} for name in ns[::4])),
    "a machine's labels": lambda ns: talconfig(
        {"hostname": "a", "nodeLabels": dict.fromkeys(ns, "a")}
    ),
    "a machine's links": lambda ns: talconfig(
        {"hostname": "a", "networkInterfaces": [{"deviceSelector": {"driver": n}} for n in ns]}
    ),
    "a JSON patch": lambda ns: projects.talhelper(
        "patch.yaml", each("- {op: add, path: /machine/nodeAnnotations/#, value: a}\n", ns)
    ),
    "talenv": lambda ns: projects.talhelper("talenv.yaml", each('#: "a"\n', ns)),
    "talm's addresses": lambda ns: projects.talm(
        f"# talm: nodes={json.dumps(ns[::4])}\nmachine: {{type: worker}}".encode()
    ),
    "sysctls": lambda ns: on_host(
        {"/etc/sysctl.d/1.conf": each("a.# = 1\n", ns)}, sysctls={f"a.{n}": "2" for n in ns}
    ),
    "units": lambda ns: on_host(
        units=[{"name": n, "dropins": [{"name": "a.conf", "content": "[A]"}]} for n in ns[::4]]
    ),
    "modules": lambda ns: on_host(
        {"/etc/modprobe.d/1.conf": each("options # a=1\n", ns)},
        kernelModules=[{"name": name, "parameters": ["a=2"]} for name in ns],
    ),
    "distrusted roots": without_blocks,
}


# The count of lines cannot see what is copied in C.
COPYING = {"distrusted roots"}


def cost(shape, size):
    names = [f"n{1000 + number}" for number in range(size)]
    assert SHAPES[shape](names)  # which also keeps imports and caches out of the count
    return (bytes_allocated if shape in COPYING else lines_run)(lambda: SHAPES[shape](names))


@pytest.mark.parametrize("shape", SHAPES)
def test_an_item_costs_no_more_among_ten_times_as_many(shape):
    least, small, large = (cost(shape, size) for size in (8, 16, 88))

    # Nine times as many are added. Memory grows in steps, so it gets more room.
    assert large - least <= (18 if shape in COPYING else 10) * (small - least)
