"""Over seeded edits of a whole site, apply does what plan said, and leaves nothing to plan.

NODESMITH_PLANS sets how many random runs there are.
"""

import os
import random
from collections import Counter
from pathlib import Path
from unittest.mock import Mock

import pytest

from nodesmith.agent import forecast
from nodesmith.explain.plan import forecaster
from nodesmith.explain.plan.hosts import HostPlanner
from nodesmith.pools.clusterapi import change
from nodesmith.pools.inplace.driver import InPlaceDriver
from tests.agent.hosts import picture
from tests.explain.commands import data, run, write
from tests.harness import resource
from tests.images.manifests import bundle, catalog, disk, image, secret
from tests.lab import disks
from tests.lab.pki import make_ca
from tests.pools.clusterapi import samples
from tests.simulation import plans
from tests.simulation.planned_hosts import PlannedCluster, PlannedMachine
from tests.simulation.planned_talos import PlannedTalos

CAS = make_ca("One"), make_ca("Two")
HOSTS, ROOTS = "abc", "abcd"
SEEDS = int(os.environ.get("NODESMITH_PLANS", "3"))
_REACH = (["*"], ["red"], ["blue", "md0"], ["none"])
_SETTINGS = (
    {"searchDomains": ["one.example"]},
    {"searchDomains": ["two.example"], "sysctls": {"vm.swappiness": "1"}},
    {"sysctls": {"vm.swappiness": "2"}, "timeServers": ["ntp.example"]},
    {"trust": {"system": ["corp"]}},
    {"trust": {"registries": {"registry.example": "corp"}}},
    {"files": [{"path": "/var/token", "secret": {"name": "token", "key": "value"}}]},
    {"files": [{"path": "/var/token/under", "content": "a file under a file"}]},
)
_LAYERS = [None, *({"pools": pools, **one} for pools in _REACH for one in _SETTINGS)]
CHOICES = {
    **dict.fromkeys(("layer 10", "layer 20", "layer 100"), _LAYERS),
    **{f"host {name}": ("red", "blue", "red", "blue", "no pool", None) for name in HOSTS},
    "root c": ("c", "c", "c", "d", "a"),
    "pool blue": ({}, {}, {"paused": True}, None),
    "onDrift": ("Repair", "Report"),
    **dict.fromkeys(("image fixed", "image moving"), (None, "one.raw", "two.raw")),
    "cas": (CAS[:1], CAS[1:], CAS, CAS[::-1]),
    "token": ("first", "second"),
    "disk": ("16Mi", "24Mi", "32Mi"),
}


def site(chosen):
    entries = [image("steady", file="one.raw")]
    for name, policy in (("fixed", "Refuse"), ("moving", "Replace")):
        if file := chosen[f"image {name}"]:
            entries.append(image(name, file=file, onChange=policy))
    yield from (catalog(*entries), disk(image="base.steady", storage=chosen["disk"]))
    yield from (bundle(*chosen["cas"]), secret("token", value=chosen["token"]))
    yield from (samples.pool(), samples.join_secret())
    for name, rollout in (("red", {}), ("blue", chosen["pool blue"])):
        hosts = {"selector": {"matchLabels": {"pool": name}}, "onDrift": chosen["onDrift"]}
        if rollout is not None:
            yield resource("NodePool", name, {"hosts": hosts, "rollout": rollout})
    for name in HOSTS:
        if label := chosen[f"host {name}"]:
            spec = {"root": chosen.get(f"root {name}", name)}
            yield resource("Host", name, spec, labels={"pool": label.replace(" ", "-")})
    for name in ("10", "20", "100"):
        if spec := chosen[f"layer {name}"]:
            yield resource("MachineConfig", name, spec)


def stored(kind):
    return {obj["metadata"]["name"]: obj for obj in data("get", kind)["items"]}


def world():
    """What can be seen with no help from plan."""

    def files(root):
        return {path: one for path, one in picture(Path(root)).items() if one[1] is not None}

    kinds = ("trustbundle", "imagecatalog", "disk", "machineconfig", "nodepool", "host", "secret")
    objects = {kind: stored(kind) if Path(".nodesmith").exists() else {} for kind in kinds}
    volumes = {}
    for path in Path(".nodesmith").glob("*/default/*/*.raw"):
        volumes.setdefault(path.parent.name, set()).add((path.name, path.stat().st_size))
    return {
        "pools": {name: obj["status"].get("revision") for name, obj in objects["nodepool"].items()},
        "hosts": {name: obj["status"].get("revision") for name, obj in objects["host"].items()},
        "roots": {name: Path(obj["spec"]["root"]).name for name, obj in objects["host"].items()},
        "objects": {(kind, name) for kind in kinds for name in objects[kind]},
        "files": {root: files(root) for root in ROOTS},
        "volumes": volumes,
    }


def changed(before, after, part):
    return {name for name, value in after[part].items() if before[part].get(name, {}) != value}


def check_files(plan, before, after):
    for root in ROOTS:
        old, new = before["files"][root], after["files"][root]
        happened = {path for path in new if old.get(path) != new[path]}, old.keys() - new.keys()
        hosts = [name for name, its in after["roots"].items() if its == root]
        works = [one and one["work"] for name in hosts for one in plans.outcomes(plan, name)]
        said = [(set(w["writes"]), set(w["removes"])) if w else (set(), set()) for w in works]
        assert happened in (said or [(set(), set())]), (root, happened, said)


def check_step(files):
    """Returns the sorts of thing that the plan held."""
    before = world()
    plan = data("plan", "-f", files, "--prune", expect=None)
    if deleted := {one["name"] for one in plan["objects"] if one["action"] == "delete"}:
        assert {
            one["name"] for one in data("plan", "-f", files, expect=None)["notInFiles"]
        } == deleted
    assert world() == before
    verbs = {"created": "create", "configured": "update", "pruned": "delete"}
    results = data("apply", "-f", files, "--prune", "--no-wait")["items"]
    assert {(one["kind"], one["name"], one["action"]) for one in plan["objects"]} == {
        (one["kind"], one["name"], verbs[one["result"]])
        for one in results
        if one["result"] != "unchanged"
    }
    paused = any(pool["paused"] for pool in plan["pools"]) or "paused" in files.read_text()
    code = run("apply", "-f", files, "--prune", expect=None).code
    assert code == bool(plan["blocks"]) or (paused and code == 1)
    after = world()

    gone = {name for _, name in before["objects"] - after["objects"]}
    assert {name for name in gone if not name.startswith("rendered-")} == deleted
    revisions = {pool["name"]: pool["revision"]["after"] for pool in plan["pools"]}
    assert after["pools"].items() <= (before["pools"] | revisions).items()
    going = [pool for pool in plan["pools"] if not pool["paused"]]
    hosts = {host["name"]: (pool, host) for pool in going for host in pool["hosts"]}
    for name, (pool, _) in hosts.items():
        assert pool["halts"] or after["hosts"][name] == pool["revision"]["after"]
    for move in plan["moves"]:
        kept = before["hosts"][move["name"]]
        assert move["pool"]["after"] or after["hosts"].get(move["name"], kept) == kept
    check_files(plan, before, after)
    filled = {one["name"] for one in plan["volumes"] if one["action"] in FILLING}
    assert changed(before, after, "volumes") == filled
    stalled = {
        (name, condition["reason"])
        for kind in ("goldenimage", "disk", "nodepool", "host")
        for name, obj in stored(kind).items()
        for condition in obj["status"]["conditions"]
        if condition["type"] == "Stalled" and condition["reason"] != "Paused"
    }
    if "name: fixed" not in files.read_text():  # a retired golden keeps the status that it had
        stalled.discard(("base.fixed", "ImmutableField"))
    blocks = {(block["name"], block["reason"]) for block in plan["blocks"]}
    again = data("plan", "-f", files, "--prune", "--exit-code", expect=None)
    if (
        any(pool["halts"] for pool in plan["pools"])
        or len({r for n, r in blocks if n in HOSTS}) > 1
    ):
        # Of several hosts that would fail, the rollout meets one first.
        assert {name for name, _ in stalled} - {*HOSTS} == {name for name, _ in blocks} - {*HOSTS}
    else:
        assert stalled == blocks
    assert {name for name, _ in stalled} == {block["name"] for block in again["blocks"]}
    assert (again["objects"], again["volumes"], again["otherHosts"]) == ([], [], [])
    assert [pool for pool in again["pools"] if not pool["paused"]] == []
    named = [*plan["otherHosts"], *(host for _, host in hosts.values())]
    return [
        *(one["action"] for one in (*plan["objects"], *plan["volumes"])),
        *(one["disruption"] for one in named),
        *("overwrite" for one in named if one["overwrites"]),
        *("move" if move["pool"]["after"] else "leave" for move in plan["moves"]),
        *(block["reason"] for block in plan["blocks"]),
    ]


FILLING = ("import", "replace", "create", "grow")


def edit_ten_times(directory, dice):
    for name in ("one.raw", "two.raw"):
        disks.filesystem(directory / name, size_mib=8, programs_mib=1)
    chosen = {name: dice.choice(values) for name, values in CHOICES.items()}
    for _ in range(10):
        yield from check_step(write(directory, *site(chosen)))
        found = sorted(path for path in directory.glob("?/*/*") if path.is_file())
        if found and dice.random() < 0.5:
            path = dice.choice(found)
            dice.choice([path.unlink, lambda path=path: path.write_text("search by.hand\n")])()
        for name in dice.sample(sorted(CHOICES), dice.randint(1, 5)):
            chosen[name] = dice.choice(CHOICES[name])


def test_apply_does_what_plan_said_and_then_the_plan_is_empty(tmp_path, monkeypatch):
    monkeypatch.setattr("socket.create_connection", Mock(side_effect=ConnectionRefusedError))
    met = Counter()
    for seed in range(SEEDS):
        (directory := tmp_path / f"seed-{seed}").mkdir()
        monkeypatch.chdir(directory)
        met.update(edit_ten_times(directory, random.Random(seed)))
    assert {"update", "import", "write", "restart", "ImmutableField"} <= met.keys(), met
    assert {"delete", "overwrite", "move", "leave", "Drifted", "OwnedElsewhere"} <= met.keys(), met


SCENES = {
    PlannedMachine: {
        *("restart containerd.service", "reload web.service", "start job.service", "reboot"),
        *("overwrite", "move"),
    },
    PlannedCluster: {
        *("write", "reload", "restart", "drain", "reboot", "config_path"),
        *("restart systemd-resolved.service", "overwrite", "move", "Drifted"),
    },
    PlannedTalos: {"replaced", "added", "deleted"},
}


@pytest.mark.parametrize("scene", SCENES)
def test_machines_go_through_what_plan_said_and_nothing_else(scene):
    met = Counter()
    # What a seed draws shifts with the order of passes, so more are played until all is met.
    for seed in range(SEEDS + 30):
        if seed >= SEEDS and SCENES[scene] <= met.keys():
            break
        met += plans.play(scene, seed)
    assert SCENES[scene] <= met.keys(), met


async def nothing(*_, **__):
    return None


BUGS = {
    "hosts are planned by their fields alone": (PlannedCluster, HostPlanner, "run", nothing),
    "the dry run misses the actions": (PlannedMachine, forecast, "_actions", lambda *_: []),
    "a Host's status is not read": (
        PlannedCluster,
        *(forecaster, "with_host_facts", lambda general, *_: general),
    ),
    "a new member of a paused pool is missed": (
        PlannedCluster,
        *(InPlaceDriver, "preview_joiners", nothing),
    ),
    "machines beyond the new count are replaced": (PlannedTalos, change, "min", max),
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_makes_a_plan_differ_and_the_seed_is_told(bug, monkeypatch):
    scene, *planted = BUGS[bug]
    monkeypatch.setattr(*planted, raising=planted[1] != "min")
    if "paused" in bug:  # or it takes dozens of seeds to meet one
        monkeypatch.setitem(scene.choices, "paused", (False, True, True, True))
    with pytest.raises(plans.PlanDiffers) as caught:
        for seed in range(50):
            plans.play(scene, seed)
    assert caught.value.__notes__[0].startswith(f"seed {seed}, {scene.__name__}")
