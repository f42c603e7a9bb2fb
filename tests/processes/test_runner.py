import json
import subprocess
import sys

from nodesmith.api.conditions import State, health
from nodesmith.api.kinds import Key
from nodesmith.processes.controllers import local_controllers
from nodesmith.processes.runner import LocalRunner
from nodesmith.runtime.runtime import in_background
from tests.harness import DEADLINE, eventually, resource
from tests.lab import disks
from tests.lab.pki import make_ca

OF_POOLS = ("config", "pools", "agent", "api.nodepool", "api.machineconfig", "api.clusterapi")


def bundle():
    return resource("TrustBundle", "corp", {"sources": [{"inline": make_ca("Corp").pem}]})


def modules_of_apply(directory, *objects):
    (directory / "objects.json").write_text(json.dumps(objects))
    return modules_of(directory, "apply", "-f", "objects.json")


def modules_of(directory, *words):
    list_modules = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); "
    program = list_modules + "import runpy; runpy.run_module('nodesmith', run_name='__main__')"
    command = [sys.executable, "-c", program, *words, "--state", "state"]
    done = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=DEADLINE)
    assert done.returncode == 0, done.stderr
    return [name.removeprefix("nodesmith.") for name in done.stdout.splitlines()[-1].split()]


def test_applying_only_a_trust_bundle_loads_nothing_of_images_or_pools(tmp_path):
    modules = modules_of_apply(tmp_path, bundle())
    assert "trust.controller" in modules
    assert [name for name in modules if name.startswith((*OF_POOLS, "images", "api.images"))] == []


def test_get_loads_nothing_of_archives_unless_it_reads_one(tmp_path):
    assert not {"explain.archive", "tarfile"} & {*modules_of(tmp_path, "get", "disks")}


def test_applying_an_imported_image_loads_nothing_of_pools_cdi_or_downloads(tmp_path):
    disk = disks.filesystem(tmp_path / "disk.raw", size_mib=4, programs_mib=0)
    catalog = resource("ImageCatalog", "base", {"images": [{"name": "a", "file": str(disk)}]})
    assert "images.importer.request" in modules_of_apply(tmp_path, catalog)
    unwanted = (*OF_POOLS, "images.cdi", "images.importer.request", "aiohttp")
    assert [name for name in modules_of_apply(tmp_path, catalog) if name.startswith(unwanted)] == []


async def test_a_kind_that_appears_later_gets_its_controllers_and_stops_no_others(local_store):
    runner = LocalRunner(local_store, local_controllers)
    async with in_background(runner.run()):
        await eventually(lambda: bool(runner.idle))
        assert runner.runtimes == []
        for obj in (bundle(), resource("Host", "a", {"root": "/unused"})):
            earlier = list(runner.runtimes)
            await local_store.apply(obj, manager="user")

            async def is_ready(obj=obj):
                return health(await local_store.get(Key.of(obj))).state is State.READY

            await eventually(is_ready)
            assert runner.runtimes[:-1] == earlier
