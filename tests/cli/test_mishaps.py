"""The state directory is shared, read-only or full, the shell is odd, or Ctrl-C is pressed."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.explain.commands import terminal
from tests.harness import DEADLINE, NODESMITH, nodesmith, resource
from tests.images.importer.test_faults import private_mounts, run  # noqa: F401
from tests.lab.nodes.processes import is_waiting, wait_until
from tests.repository.conftest import Repository

QUICKSTART = Path(__file__).parents[2] / "examples/quickstart"
APPLY = ("apply", "-f", "site")


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    shutil.copytree(QUICKSTART, tmp_path / "site", ignore=shutil.ignore_patterns("nodes"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NODESMITH_STATE", str(tmp_path / "state"))
    return tmp_path / "state"


@pytest.fixture
def within(private_mounts, tmp_path):  # noqa: F811
    return [*private_mounts, "env", "--chdir", tmp_path]


@contextlib.contextmanager
def started(*words, within=()):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([*within, *NODESMITH, *words], text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def finish(process, expect):
    said, _ = process.communicate(timeout=3 * DEADLINE)
    assert process.returncode == expect and "Traceback" not in said, said
    return " ".join(said.split())


def command(*words, within, expect=0):
    with started(*words, within=within) as process:
        return finish(process, expect)


def edit_motd(text):
    files = [{"path": "/etc/motd", "content": text}]
    layer = resource("MachineConfig", "30-motd", {"pools": ["workers"], "files": files})
    Path("site/motd.json").write_text(json.dumps(layer))


def motds():
    return [path.read_text() for path in Path("site/nodes").glob("*/etc/motd")]


def test_commands_at_once_on_a_new_state_directory_all_succeed(state):
    Path("log.json").write_text(json.dumps(resource("Disk", "log", {"storage": "1Mi"})))
    edit_motd("shared")

    with (
        started(*APPLY) as one,
        started(*APPLY) as two,
        started("apply", "-f", "log.json") as three,
    ):
        said = [finish(process, 0) for process in (one, two, three)]

    assert "disk/log" in said[2] and motds() == ["shared"] * 2
    assert sorted(path.parent.name for path in state.glob("disks/*/*/disk.raw")) == ["db", "log"]
    assert list(state.rglob(".partial-*")) == []


def test_a_read_only_state_directory_is_named_and_can_still_be_looked_at(state, within):
    nodesmith(*APPLY)
    before = motds()
    edit_motd("later")
    run(*within, "mount", "--bind", "-o", "ro", state, state)

    said = command(*APPLY, within=within, expect=1)

    assert f"cannot use the state directory {state}" in said and "writable" in said
    assert motds() == before
    assert "base.demo" in command("get", "goldens", within=within)
    assert "writable" in command("delete", "disk/db", within=within, expect=1)
    nodesmith(*APPLY)
    assert motds() == ["later"] * 2


@pytest.mark.parametrize("room", ["0k", "40k", "160k"])
def test_a_full_state_directory_is_named_and_more_room_is_enough(room, state, within):
    """It is full before the store is made, as the manifests are stored, or as status is."""
    state.mkdir()
    run(*within, "mount", "-t", "tmpfs", "-o", "size=16m,mode=700", "none", state)
    ballast = f"{16 * 1024 - int(room[:-1])}k"
    run(*within, "fallocate", "--length", ballast, state / "ballast")
    edit_motd("roomy")

    said = command(*APPLY, within=within, expect=1)

    assert "free space" in said and str(state) in said
    run(*within, "rm", state / "ballast")
    command(*APPLY, within=within)
    assert motds() == ["roomy"] * 2


@pytest.mark.parametrize("room", [0, 32 << 10], ids=["for nothing", "only to read"])
def test_prune_makes_room_in_a_full_state_directory(room, state, within):
    state.mkdir()
    run(*within, "mount", "-t", "tmpfs", "-o", "size=16m,mode=700", "none", state)
    images = [{"name": name, "file": "site/demo.raw.xz"} for name in ("new", "old", "older")]
    for listed in images, images[:1]:
        Path("base.json").write_text(
            json.dumps(resource("ImageCatalog", "base", {"images": listed}))
        )
        command("apply", "-f", "base.json", "--yes", within=within)
    run(*within, "sh", "-c", f"cat /dev/zero >state/ballast; truncate -s -{room} state/ballast")

    assert "nodesmith prune" in command("delete", "imagecatalog/base", within=within, expect=1)
    assert command("prune", "--dry-run", within=within).count("would be pruned") == 2
    assert command("prune", within=within).count("pruned") == 2

    assert "old" not in command("get", "goldens", within=within)
    assert run(*within, "ls", state / "goldens/default").split() == ["base.new"]
    command("wait", within=within)


def test_ctrl_c_during_a_rollout_leaves_whole_hosts_and_the_next_apply_goes_on():
    labels, count = {"role": "worker"}, 40
    hosts = [
        resource("Host", f"h{n}", {"root": f"nodes/h{n}"}, labels=labels) for n in range(count)
    ]
    listed = {"apiVersion": "v1", "kind": "List", "items": hosts}
    Path("site/hosts.json").write_text(json.dumps(listed))
    edit_motd("new")

    with started(*APPLY) as process:
        wait_until(motds, "the first host")
        process.send_signal(signal.SIGINT)
        finish(process, 130)

    assert set(motds()) == {"new"} and len(motds()) < count
    assert list(Path("site/nodes").rglob("journal.json")) == []
    nodesmith(*APPLY)
    assert motds() == ["new"] * (count + 2)


@pytest.mark.parametrize("words", [["render"], ["plan"], ["plan", "--from", "HEAD"]], ids=" ".join)
def test_ctrl_c_stops_a_command_that_only_computes_before_its_next_pool(words):
    pools = [resource("NodePool", name, {"hosts": {"selector": {}}}) for name in ("a", "b")]
    repository = Repository(Path.cwd())
    repository.write("pools.yaml", *pools)
    repository.commit()
    program = """if True:
        import signal
        from nodesmith.cli.main import main
        from nodesmith.pools.driver import Drivers
        def of(self, pool, real=Drivers.of):
            if pool.name == "b":
                print("went on")
            elif "pressed" not in globals():
                globals()["pressed"] = signal.raise_signal(signal.SIGINT)
            return real(self, pool)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        Drivers.of = of
        main()"""
    line = [sys.executable, "-c", program, *words, "-f", "pools.yaml"]
    done = subprocess.run(line, capture_output=True, text=True, timeout=DEADLINE)
    assert (done.returncode, done.stdout) == (130, ""), done.stderr


@pytest.mark.parametrize(
    "words",
    ["apply", "apply -n a --kubeconfig=absent", "render", "plan", "dependencies"],
)
def test_ctrl_c_stops_a_command_that_waits_for_its_input(words):
    os.mkfifo("slow")
    with terminal(*words.split(), "-f", "slow") as screen, Path("slow").open("w"):
        screen.type("\x03")
        assert screen.finish() == 130 and "error" not in screen.text


def shell(script):
    return ["bash", "-c", script, "bash"]


@pytest.mark.parametrize("words", ["apply -f ca.json --no-wait", "get trustbundles"])
def test_the_kubeconfig_may_be_a_pipe(cluster, words):
    bundle = resource("TrustBundle", "ca", {"sources": [{"file": "site/corp-ca.pem"}]})
    Path("ca.json").write_text(json.dumps(bundle))
    command(*words.split(), within=shell(f'exec "$@" --kubeconfig <(cat {cluster.kubeconfig})'))


@pytest.mark.parametrize("closed", ["<&-", ">&-", "2>&-"])
def test_a_closed_standard_stream_does_not_stop_an_apply(closed):
    command(*APPLY, within=shell(f'exec "$@" {closed}'))
    assert len(motds()) == 2


def test_closed_standard_input_holds_no_objects():
    assert "no objects" in command("apply", "-f", "-", within=shell('exec "$@" <&-'), expect=2)


def test_a_program_that_fails_is_noticed_even_if_the_parent_ignored_its_children():
    Path("site/kustomization.yaml").write_text("resources: [absent.yaml]")
    Path("kustomize").write_text("#!/bin/sh\necho no absent.yaml >&2; exit 1")
    Path("kustomize").chmod(0o755)
    careless = shell('trap "" CHLD; PATH="$PWD:$PATH" exec "$@"')
    assert "no absent.yaml" in command("apply", "-k", "site", within=careless, expect=2)


def test_a_flag_before_the_command_is_told_where_it_goes():
    assert "flags go after it" in nodesmith("-n", "default", "status", expect=2).stderr
    assert "Did you mean '--version'?" in nodesmith("--verison", expect=2).stderr


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGHUP])
def test_a_cancelled_plan_ends_its_program_and_removes_its_checkout(how):
    repository = Repository(Path.cwd())
    Path("site/kustomization.yaml").write_text("resources: []")
    repository.commit()
    Path("temporary").mkdir()
    Path("kustomize").write_text(
        '#!/bin/sh\ncase "$2" in */temporary/*) echo $$ >pid; exec sleep 600;; esac'
    )
    Path("kustomize").chmod(0o755)
    job = ["env", "--default-signal", *shell('TMPDIR="$PWD/temporary" PATH="$PWD:$PATH" exec "$@"')]

    with started("plan", "-k", "site", "--from", "HEAD", within=job) as process:
        pid = int(wait_until(lambda: Path("pid").exists() and Path("pid").read_text(), "kustomize"))
        wait_until(lambda: is_waiting(process.pid), "the command to wait")
        process.send_signal(how)
        assert finish(process, -how) == ""

    with pytest.raises(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
    assert list(Path("temporary").iterdir()) == []


SIGNALLED = """if True:
    import asyncio, signal, sys, threading, click
    from nodesmith.cli import main, signals
    def send(name):
        signal.raise_signal(signal.Signals[name])
    async def work(first, second, stuck):
        async def other():
            send(first)
            await asyncio.Event().wait()
        try:
            await asyncio.create_task(other())
        finally:
            send(second)
            await asyncio.sleep(0)
            if stuck:
                threading.Event().wait()
            print("cleaned up", flush=True)
    first, second, ignored, stuck = sys.argv[1:]
    signals._GRACE_SECONDS = 1 if stuck else 600
    for name in "SIGINT", "SIGHUP":
        signal.signal(signal.Signals[name], signal.SIG_IGN if name == ignored else signal.SIG_DFL)
    main.cli = click.Command("work", callback=lambda: signals.run_async(work(first, second, stuck)))
    del sys.argv[1:]
    main.main()"""


@pytest.mark.parametrize("stuck", ["", "stuck"])
@pytest.mark.parametrize(
    ("first", "second", "ignored", "code"),
    [
        ("SIGINT", "SIGINT", "", 130),
        ("SIGINT", "SIGTERM", "", -signal.SIGTERM),
        ("SIGHUP", "SIGHUP", "", -signal.SIGHUP),
        ("SIGTERM", "SIGINT", "SIGINT", -signal.SIGTERM),
        ("SIGTERM", "SIGHUP", "SIGHUP", -signal.SIGTERM),
    ],
)
def test_a_second_signal_ends_only_a_cleanup_that_is_stuck(first, second, ignored, code, stuck):
    line = [sys.executable, "-c", SIGNALLED, first, second, ignored, stuck]
    done = subprocess.run(line, capture_output=True, text=True, timeout=DEADLINE)
    assert (done.returncode, done.stderr.strip()) == (code, "")
    assert done.stdout == ("" if stuck else "cleaned up\n")
