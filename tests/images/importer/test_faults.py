"""Real faults under the real `nodesmith apply`: nothing half-written is used, and it recovers.

NODESMITH_KILLS sets how many times an import and a clone are killed.
"""

import asyncio
import contextlib
import gzip
import json
import os
import random
import re
import shutil
import signal
import subprocess
import time

import pytest

from nodesmith.api.conditions import condition
from nodesmith.api.kinds import DISK, GOLDEN_IMAGE, Key
from nodesmith.store.sqlite.store import SqliteStore
from tests.harness import DEADLINE, NODESMITH, resource
from tests.lab import disks
from tests.lab.disks import MIB
from tests.lab.parts import missing

KILLS = int(os.environ.get("NODESMITH_KILLS", "2"))


class Site:
    """A state directory, and a manifest for it."""

    def __init__(self, directory, server):
        self.state, self.manifest = directory / "state", directory / "site.json"
        self.server = server
        self.apply_command = [*NODESMITH, "apply", "-f", self.manifest, "--state", self.state]

    def declare(self, content, *, disk=False, image=None, **habits):
        entry = {"name": "os", "url": self.server.add("/os", content, **habits), **(image or {})}
        items = [
            resource("TrustBundle", "lab", {"sources": [{"inline": self.server.ca.pem}]}),
            resource("ImageCatalog", "base", {"trustBundle": "lab", "images": [entry]}),
        ]
        if disk:
            items.append(resource("Disk", "db", {"image": "base.os"}))
        self.manifest.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))

    def apply(self, expect=0, within=()):
        command = [*within, *self.apply_command]
        done = subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE)
        said = done.stdout + done.stderr
        assert done.returncode == expect and "Traceback" not in said, said
        return " ".join(said.split())

    @contextlib.contextmanager
    def applying(self):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen(self.apply_command, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()

    def published(self, area):
        return list(self.state.glob(f"{area}/*/*/*.raw"))

    def partial(self, area):
        """Data in scratch directories, which may vanish while we look."""
        return [
            os.path.join(directory, name)  # noqa: PTH118
            for directory, _, names in os.walk(self.state / area)
            for name in names
            if ".partial-" in directory and name != ".lock"
        ]

    def wait_until_writing(self, area, process, besides=()):
        deadline = time.monotonic() + DEADLINE
        while set(self.partial(area)) <= set(besides) and process.poll() is None:
            assert time.monotonic() < deadline
            time.sleep(0.005)

    def is_ready(self, key):
        with SqliteStore(self.state) as store:
            found = asyncio.run(store.get(key))
        ready = found and condition(found, "Ready")
        return bool(ready) and ready["status"] == "True"


@pytest.fixture
def site(tmp_path, server):
    return Site(tmp_path, server)


@pytest.fixture(scope="module")
def full_disk(tmp_path_factory):
    """Enough data that writing it takes a while."""
    return disks.filesystem(tmp_path_factory.mktemp("full") / "os", size_mib=48, programs_mib=32)


@pytest.fixture
def private_mounts():
    """A command prefix that enters a mount namespace made for this test."""
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", "echo made; read _"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            missing("this user cannot make a mount namespace")
        yield ["nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"]


def run(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@pytest.mark.timeout(300 + 30 * KILLS)
@pytest.mark.parametrize(
    ("area", "key", "compression", "window"),
    [
        ("goldens", Key(GOLDEN_IMAGE, "default", "base.os"), "xz", 0.6),
        ("disks", Key(DISK, "default", "db"), "zstd", 0.1),
    ],
    ids=["import", "clone"],
)
def test_kill_9_never_leaves_a_partial_file_in_use(area, key, compression, window, site, full_disk):
    site.declare(disks.compress(full_disk, compression), disk=area == "disks")
    rng, kills = random.Random(area), 0
    while kills < KILLS:
        leftovers = site.partial(area)
        with site.applying() as process:
            site.wait_until_writing(area, process, besides=leftovers)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(window * rng.random() ** 2)
        assert process.returncode in (0, -signal.SIGKILL)
        assert not set(leftovers) & set(site.partial(area))
        assert all(disks.same_bytes(file, full_disk) for file in site.published(area))
        assert site.published(area) or not site.is_ready(key)
        kills += bool(site.partial(area))  # one that came too late is checked, but not counted

        if site.published(area) or kills == KILLS:
            site.apply()
            assert [disks.same_bytes(file, full_disk) for file in site.published(area)] == [True]
            assert site.partial(area) == []
            shutil.rmtree(site.state)


def test_ctrl_c_ends_an_import_and_leaves_nothing(site, disk, packed):
    site.declare(packed["xz"], hang_at=500_000)
    with site.applying() as process:
        site.wait_until_writing("goldens", process)
        process.send_signal(signal.SIGINT)
        said, _ = process.communicate(timeout=DEADLINE)

    assert process.returncode in (1, 130, -signal.SIGINT) and "Traceback" not in said
    assert site.partial("goldens") == site.published("goldens") == []
    site.declare(packed["xz"])
    site.apply()
    assert disks.same_bytes(*site.published("goldens"), disk)


@pytest.mark.parametrize(
    ("size", "image"), [("16m", "zstd"), ("48m", "qcow2"), ("48m", "zstd")], ids=str
)
def test_a_full_filesystem_is_named_and_more_room_is_enough(
    size, image, site, full_disk, private_mounts
):
    """The download, the conversion or the clone is what does not fit."""
    site.state.mkdir()
    run(*private_mounts, "mount", "-t", "tmpfs", "-o", f"size={size},mode=700", "none", site.state)
    source = disks.qcow2(full_disk) if image == "qcow2" else disks.compress(full_disk, image)
    site.declare(source, disk=True)

    said = site.apply(expect=1, within=private_mounts)
    assert "NoSpace" in said
    (named,) = set(re.findall(r"free\s+space\s+in\s+(\S+);", said))
    assert named.startswith(str(site.state))
    run(*private_mounts, "test", "-d", named)
    assert run(*private_mounts, "find", site.state, "-name", ".partial-*") == ""

    run(*private_mounts, "mount", "-o", "remount,size=128m", site.state)
    site.apply(within=private_mounts)
    run(*private_mounts, "cmp", site.state / "disks/default/db/disk.raw", full_disk)


@pytest.mark.parametrize("area", ["goldens", "disks"])
def test_a_read_only_directory_is_named_and_making_it_writable_is_enough(
    area, site, disk, packed, private_mounts
):
    site.state.mkdir(mode=0o700)
    (site.state / area).mkdir()
    run(*private_mounts, "mount", "--bind", "-o", "ro", site.state / area, site.state / area)
    site.declare(packed["zstd"], disk=True)

    said = site.apply(expect=1, within=private_mounts)

    assert "StorageFailed" in said and "Read-only file system" in said
    site.apply()
    assert disks.same_bytes(*site.published("disks"), disk)


@pytest.mark.parametrize("habit", [{"hang_at": 100_000}, {"trickle": (1, 0.05)}], ids=str)
def test_a_server_that_hangs_or_trickles_stalls_the_image(habit, site, packed):
    site.declare(packed["xz"], image={"stallTimeout": "1s"}, **habit)

    assert "NoProgress" in site.apply(expect=1)
    assert site.partial("goldens") == site.published("goldens") == []


def test_64_gib_of_zeros_stop_at_the_declared_storage(site):
    site.declare(gzip.compress(bytes(16 * MIB)) * 4096, image={"storage": "64Mi"})

    assert "VolumeTooSmall" in site.apply(expect=1)
    assert site.partial("goldens") == site.published("goldens") == []
