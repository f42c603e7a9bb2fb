"""The previous release is stopped in the middle of a rollout, and this one finishes it."""

import fcntl
import json

import pytest

from nodesmith.api.agents import HOST_STATE
from tests.compatibility.previous import environment, run
from tests.compatibility.stored import stored_objects
from tests.explain.commands import write
from tests.harness import NODESMITH, resource
from tests.images.manifests import bundle, catalog, disk, image
from tests.lab import disks
from tests.lab.children import Child
from tests.lab.imageserver import ImageServer
from tests.lab.nodes.processes import wait_until
from tests.lab.operator import SOURCE

HOSTS = "abc"


@pytest.fixture
def server():
    with ImageServer() as running:
        yield running


def site(server, domain):
    trust = {"system": ["corp"], "registries": {"registry.corp.example:5000": "corp"}}
    settings = {"trust": trust, "searchDomains": [domain], "sysctls": {"vm.swappiness": "1"}}
    return [
        bundle(server.ca),
        catalog(image("os", f"{server.url}/os.raw.xz"), trustBundle="corp"),
        disk(image="base.os", storage="16Mi"),
        disk("blank", storage="1Mi"),
        resource("MachineConfig", "corp", {"pools": ["*"], **settings}),
        resource("NodePool", "all", {"hosts": {"selector": {}}}),
        *(resource("Host", name, {"root": name}) for name in HOSTS),
    ]


def stamps(directory):
    """When each volume, record and file of a host was last written."""
    paths = (*directory.glob("state/*/*/*/*"), *directory.glob("?/**/*"))
    return {
        str(path.relative_to(directory)): (path.stat().st_ino, path.stat().st_ctime_ns)
        for path in paths
        if path.is_file() and HOST_STATE not in str(path)
    }


def test_a_store_in_mid_rollout_is_finished_with_nothing_done_twice(previous, server, tmp_path):
    old, state = previous / "src", ("--state", tmp_path / "state")
    raw = disks.filesystem(tmp_path / "os.raw", size_mib=8, programs_mib=1)
    server.add("/os.raw.xz", disks.compress(raw, "xz"))

    def updated():
        return [h for h in HOSTS if "new" in (tmp_path / h / "etc/resolv.conf").read_text()]

    def of_kind(kind):
        return [obj for obj in stored_objects(tmp_path) if obj["kind"] == kind]

    run(old, "apply", "-f", write(tmp_path, *site(server, "old.example")), *state)
    files = write(tmp_path, *site(server, "new.example"))
    with (tmp_path / f"b{HOST_STATE}/lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # so the rollout gets no further than this host
        command = [*NODESMITH, "apply", "-f", files, *state]
        applying = Child(command, tmp_path / "apply.log", environment(old))
        try:
            wait_until(
                lambda: (
                    len({host["spec"]["desiredRevision"] for host in of_kind("Host")[:2]}) == 1
                    and updated() == ["a"]
                ),
                "the rollout to reach the second host",
            )
        finally:
            applying.kill()
    before, downloads = stamps(tmp_path), len(server.requests)
    revisions = of_kind("RenderedConfig")

    plan = json.loads(run(SOURCE, "plan", "-f", files, *state, "-o", "json").stdout)
    assert (plan["objects"], plan["volumes"], plan["blocks"]) == ([], [], [])
    run(SOURCE, "apply", "-f", files, *state)

    assert updated() == list(HOSTS)
    written = {path for path, _ in stamps(tmp_path).items() ^ before.items()}
    assert written == {"b/etc/resolv.conf", "c/etc/resolv.conf"}
    assert sum(path.endswith(".raw") for path in before) == 3
    assert len(server.requests) == downloads
    assert [one for one in of_kind("RenderedConfig") if one not in revisions] == []
    run(SOURCE, "plan", "-f", files, *state, "--exit-code")
