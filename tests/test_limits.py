"""Input far past each stated limit is refused by name, in a process with little memory."""

import asyncio
import json
import multiprocessing
import os
import resource
import subprocess
import tarfile
import zlib
from functools import partial
from itertools import chain, repeat
from pathlib import Path

import pytest
from isal import igzip

from nodesmith.api.reasons import Fault
from nodesmith.api.taloshosts import TalosconfigSource
from nodesmith.explain.unpack import unpack
from nodesmith.formats.checksums import MAX_LIST_SIZE
from nodesmith.formats.oci import ImageAddress
from nodesmith.images.importer import containerdisk
from nodesmith.images.importer.registry import look_up
from nodesmith.images.importer.request import fetch_document
from nodesmith.images.importer.source import RegistryImage, Remote
from nodesmith.images.importer.stream import Damaged, Stream
from nodesmith.manifests.git import read_at
from nodesmith.manifests.problems import ManifestError
from nodesmith.manifests.read import read_valid
from nodesmith.manifests.selection import FileSelection
from nodesmith.manifests.talhelper.read import read_talhelper
from nodesmith.manifests.talm.read import read_talm
from nodesmith.pools.taloshosts.access import talosconfig_from
from nodesmith.store.protocol import BadTarget
from nodesmith.store.reader import Overlay
from nodesmith.talosapi import channel, methods
from tests.harness import nodesmith
from tests.harness import resource as manifest
from tests.lab.imageserver import ImageServer
from tests.lab.talos import TalosCluster
from tests.lab.talos.server import Listener
from tests.talosapi.test_machine import to

MEMORY = 400 << 20
HUGE = None  # in place of a file's text: 2 GiB of zeros
MANY = range(2000)
WINDOW = {"start": "02:00", "duration": "1h"}
TALM = "# talm: nodes=%s\nmachine: {type: worker, env: {A: %s}}"
ALIASES = f"machine: {{kubelet: {{extraConfig: {{a: &a {'a' * 50_000}, b: [{'*a,' * 100}]}}}}}}"

pytestmark = pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="needs Linux")


def refusal(work):
    """Runs `work` in a child that may take only `MEMORY` more, and gives its error's text."""

    def child():
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + MEMORY, used + MEMORY))
        with pytest.raises((ManifestError, Fault, Damaged, BadTarget)) as caught:
            work()
        Path("refusal").write_text(str(caught.value))

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join()
    assert process.exitcode == 0
    return Path("refusal").read_text()


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(files):
    for name, text in files.items():
        (path := Path(name)).parent.mkdir(exist_ok=True)
        path.write_text(text if isinstance(text, str) else json.dumps(text))
        if text is HUGE:
            os.truncate(path, 2 << 30)


def pool(**rollout):
    return manifest("NodePool", "a", {"hosts": {"selector": {}}, "rollout": rollout})


def policy(*stages):
    return manifest("RolloutPolicy", "a", {"stages": stages})


def layer(**spec):
    return manifest("MachineConfig", "a", {"pools": ["a"], **spec})


def catalog(**image):
    return manifest("ImageCatalog", "a", {"images": [{"name": "a", **image}]})


def names():
    return [f"n{number}" for number in range(50_001)]


@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (lambda: policy(*({"name": f"s{n}", "pools": ["a"]} for n in MANY)), "at most 32"),
        (lambda: policy({"name": "a", "pools": names()}), "50,000 values"),
        (lambda: pool(windows=[WINDOW for _ in MANY]), "at most 32"),
        (lambda: pool(historyLimit=10**9), "50"),
        (lambda: layer(trust={"distrust": names()}), "50,000 values"),
        (lambda: layer(sysctls={"a.b": "1" * 10**6}), "at most 1024"),
        (lambda: layer(units=[{"name": "a", "content": "a" * 10**7}]), "1.5 MiB"),
        (lambda: catalog(registry="a" * 10**6), "at most 512"),
        (
            lambda: catalog(talos={"schematic": {"customization": {"extraKernelArgs": names()}}}),
            "50,000 values",
        ),
        (lambda: "${A}" * 10**6, "64 MiB"),
        pytest.param(lambda: "---\n" * 10**7, "200,000 documents", marks=pytest.mark.long),
    ],
)
def test_a_manifest_past_a_limit(make, limit):
    write({"a.yaml": make()})
    selection = FileSelection(("a.yaml",), variables={"A": "a" * 10**5})

    assert limit in refusal(lambda: read_valid(selection, None))


@pytest.mark.parametrize("pipe", [1, 2])
@pytest.mark.parametrize("program", ["git", "kustomize", "sops"])
def test_a_program_that_never_stops_printing(program, pipe, monkeypatch):
    secret = "kind: Secret\ndata: {a: 'ENC[AES256_GCM,a]'}\nsops: {}"
    write({program: f"#!/bin/sh\nexec yes >&{pipe}", "kustomization.yaml": "", "a.yaml": secret})
    Path(program).chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=":")
    work = {
        "git": lambda: read_at("HEAD", FileSelection(("a.yaml",)), "a"),
        "kustomize": lambda: read_valid(FileSelection(kustomizations=(".",)), None),
        "sops": lambda: read_valid(FileSelection(("a.yaml",)), None),
    }

    assert f"{program} prints more than the limit of 64 MiB" in refusal(work[program])


@pytest.mark.parametrize(
    ("size", "levels", "limit"),
    [(1 << 20, 4, "500,000 files or 4 GiB"), (0, 9, "the limit of 64 MiB")],
)
def test_a_commit_past_a_limit(size, levels, limit):
    def git(*words, stdin=""):
        return subprocess.check_output(["git", *words], input=stdin, text=True).strip()

    git("init", "--quiet")
    entry = "100644 blob " + git("hash-object", "-w", "--stdin", stdin="a" * size)
    for _ in range(levels):  # each holds ten times the one below
        tree = git("mktree", stdin="".join(f"{entry}\t{str(n) * 40}\n" for n in range(10)))
        entry = f"040000 tree {tree}"

    commit = git(
        "-c", "user.name=a", "-c", "user.email=a@example.invalid", "commit-tree", "-m.", tree
    )

    assert limit in refusal(lambda: read_at(commit, FileSelection((".",)), "a"))


def talconfig(machines=1, worker=None, **node):
    nodes = [{"hostname": f"n{number}", **node} for number in range(machines)]
    cluster = {"clusterName": "a", "endpoint": "https://a", "talosVersion": "v1.11.1"}
    return {"talconfig.yaml": cluster | {"nodes": nodes, "worker": worker}}


@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (lambda: {"talconfig.yaml": HUGE}, "1 MiB"),
        (lambda: talconfig() | {"talenv.yaml": HUGE}, "1 MiB"),
        (lambda: talconfig(2000), "1,000 machines"),
        (lambda: talconfig(patches=["$A" * 10**4]) | {"talenv.yaml": "A=" + "a" * 10**5}, "16 MiB"),
        (lambda: talconfig(1000, patches=["@p"]) | {"p": ALIASES}, "16 MiB"),
        (
            lambda: talconfig(1000, worker={"nodeLabels": dict.fromkeys(names()[:9000], "a")}),
            "16 MiB",
        ),
        (lambda: {"Chart.yaml": "a: b", "nodes/a.yaml": HUGE}, "1 MiB"),
        (lambda: {"Chart.yaml": "a: b", **{f"nodes/{n}.yaml": "" for n in MANY[:1001]}}, "1,000"),
        (
            lambda: {
                "Chart.yaml": "a: b",
                "nodes/a.yaml": TALM % (json.dumps(names()[:1000]), "a" * 10**6),
            },
            "16 MiB",
        ),
    ],
)
def test_a_project_past_a_limit(make, limit):
    write(files := make())
    read = read_talm if "Chart.yaml" in files else lambda path: read_talhelper(path, {})

    assert f"the limit of {limit}" in refusal(lambda: read(Path()))


@pytest.mark.parametrize(
    ("path", "reply", "limit"),
    [
        ("/SUMS", HUGE, "more than 4 MiB"),
        ("/token", HUGE, "more than 64 KiB"),
        ("/v2/a/manifests/latest", HUGE, "more than 4 MiB"),
        ("/v2/a/manifests/latest", "layers", "at most 128 layers"),
        ("/v2/a/manifests/latest", "manifests", "not an OCI"),
    ],
)
def test_a_reply_past_a_limit(path, reply, limit):
    write({"reply": reply and f'{{"schemaVersion": 2, "{reply}": [{"1," * 2_000_000}1]}}'})
    with ImageServer() as server:
        challenge = {"WWW-Authenticate": f'Bearer realm="{server.url}/token"'}
        server.add("/v2/a/manifests/latest", status=401, headers=challenge)
        remote = Remote(server.add(path, Path("reply")), server.ca.pem)
        image = RegistryImage(
            ImageAddress(f"localhost:{server.port}", "a", "latest"), None, server.ca.pem
        )

        said = refusal(
            lambda: fetch_document(remote, MAX_LIST_SIZE) if path == "/SUMS" else look_up(image)
        )

    assert limit in said


SPARSE = tarfile.TarInfo("a")
SPARSE.pax_headers = {"GNU.sparse.map": "a,b"}


def header(kind, size=0):
    member = tarfile.TarInfo("a")
    member.type, member.size = kind, size
    return member.tobuf(tarfile.GNU_FORMAT)


@pytest.mark.parametrize(
    ("first", "again", "limit"),
    [
        (b"", header(tarfile.REGTYPE), "over 2,000 files"),
        (header(tarfile.REGTYPE, 1 << 40), bytes(1 << 20), "1 GiB of other files"),
        (header(tarfile.REGTYPE), bytes(1 << 20), "1 GiB of other files"),
        (header(tarfile.XHDTYPE, 1 << 40), bytes(1 << 20), "too long"),
        (b"", header(tarfile.GNUTYPE_LONGNAME), "a header is damaged"),
        (SPARSE.tobuf(), bytes(512), "a header is damaged"),
    ],
    ids=["files", "one file", "padding", "one header", "chained headers", "sparse map"],
)
def test_a_layer_without_end(first, again, limit, monkeypatch):
    # The real limits would only take longer to reach.
    monkeypatch.setattr(containerdisk, "MAX_MEMBERS", 2000)
    monkeypatch.setattr(containerdisk, "MAX_OTHER_FILES", 1 << 30)
    layer = Stream(chain([first], repeat(again)))

    assert limit in refusal(lambda: list(containerdisk.disk_in(layer)))


def test_a_talosconfig_past_the_limit():
    write({"talosconfig": HUGE})
    source = TalosconfigSource(file=str(Path("talosconfig").absolute()))

    assert "limit of 1 MiB" in refusal(
        lambda: asyncio.run(talosconfig_from(Overlay([]), "a", source))
    )


def endless_header():
    packer = zlib.compressobj(wbits=31)
    start, again = (
        packer.compress(data) + packer.flush(zlib.Z_FULL_FLUSH)
        for data in (header(tarfile.XHDTYPE, 1 << 30), bytes(1 << 20))
    )
    return start + again * 2000


@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (lambda: repeat({2: bytes(1 << 20)}, 1000), "the limit of 16 MiB"),
        (lambda: repeat({}, 10_000), "the limit of 2,000 messages"),
        (lambda: [{2: endless_header()}], "a form that nodesmith cannot read"),
    ],
    ids=["bytes", "messages", "packed"],
)
def test_a_talos_machines_reply_past_a_limit(make, limit, monkeypatch):
    usual = Listener.reply

    async def reply(self, path, *rest):
        return make() if path == methods.KUBECONFIG.path else await usual(self, path, *rest)

    async def ask():
        async with to(lab) as machine:
            await machine.kubeconfig()

    monkeypatch.setattr(Listener, "reply", reply)
    monkeypatch.setattr(channel, "MAX_MESSAGES", 2000)  # the real one only takes longer to reach
    with TalosCluster() as talos:
        lab = talos.add("cp-1", "controlplane")

        assert limit in refusal(lambda: asyncio.run(ask()))


@pytest.mark.parametrize(
    ("kind", "pieces", "members", "said"),
    [
        (tarfile.REGTYPE, 0, 90_000, "more than 10,000 files"),
        (tarfile.REGTYPE, 40, 1, "more than 20,000,000 values"),
        (tarfile.REGTYPE, 200, 1, "more than 512 MiB"),
        (tarfile.XHDTYPE, 200, 1, "not a whole archive"),
    ],
)
def test_an_archive_past_a_limit_is_refused(kind, pieces, members, said):
    piece, header = b"{}," * 2**20, tarfile.TarInfo("index.json" if pieces else "empty.log")
    header.type, header.size = kind, pieces * 3 * 2**20
    with igzip.open("case.tar.gz", "wb") as archive:
        archive.write(header.tobuf(tarfile.USTAR_FORMAT) * members)
        archive.writelines(repeat(piece, pieces))

    assert said in refusal(lambda: unpack(Path("case.tar.gz")))


def test_a_command_that_runs_out_of_memory_says_so():
    Path("index.json").write_text(f"[{'{},' * 9_000_000}0]")
    with tarfile.open("case.tar", "w") as archive:
        archive.add("index.json")
    cap = partial(resource.setrlimit, resource.RLIMIT_AS, (MEMORY, MEMORY))

    done = nodesmith("status", "--archive", "case.tar", expect=1, preexec_fn=cap)

    assert "not enough memory" in done.stderr
